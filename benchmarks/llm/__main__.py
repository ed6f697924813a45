"""Run the engine's benchmarks. The exit status is 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import anyio

from benchmarks.llm.abilities import abilities
from benchmarks.llm.abort import abort
from benchmarks.llm.harness import Bench, NotRun
from benchmarks.llm.kit.install import DEFAULT_FOLDER, Folder
from benchmarks.llm.memory import memory, shapes
from benchmarks.llm.preemption import preemption
from benchmarks.llm.reuse import reuse
from benchmarks.llm.rpc import RpcServer
from benchmarks.llm.speed import alone, council, decoding, unshared
from benchmarks.llm.warmth import warmth
from colony.llm import ModelError
from colony.llm.capacity.kv_report import describe_build
from colony.llm.child_process import in_child
from colony.llm.llama.context_params import default_threads

_SPEED = council, unshared, alone, decoding, warmth, preemption
PARTS = {part.__name__: part for part in (*_SPEED, reuse, memory, shapes, abort, abilities)}


def main() -> int:
    given, kit = _arguments()
    os.environ["COLONY_LANE_QUOTA"] = "0"  # Or a later run would start from an earlier one's lanes.
    with ExitStack() as resources:
        rpc = None
        if given.rpc:
            log = Path(resources.enter_context(tempfile.TemporaryDirectory()), "rpc.log")
            rpc = resources.enter_context(closing(RpcServer(kit.rpc_server, given.threads, log)))
            os.environ["COLONY_RPC_SERVER"] = rpc.address
        build = anyio.run(in_child, describe_build)
        device = "an RPC server on the CPU" if rpc else build.device.name
        print(f"{device}, {given.threads} threads, llama-cpp-python {build.version}")
        if given.need_gpu and not build.device.is_gpu:
            sys.exit("llama.cpp sees no GPU; `colony doctor` says why")
        sizes = given.threads, given.repeats, given.lanes
        server = given.server or kit.llama_server
        return run(
            given.parts or list(PARTS),
            Bench(given.model, *sizes, build.device.is_gpu, server, kit.templates, rpc),
        )


def run(parts: list[str], bench: Bench) -> int:
    met: list[bool] = []
    for name in parts:
        print(f"\n{name}", flush=True)
        try:
            met.extend(PARTS[name](bench))
        except NotRun as reason:
            print(f"  not run: {reason}")
    print(f"\n{sum(met)} of {len(met)} targets met")
    return 0 if all(met) else 1


def _arguments() -> tuple[argparse.Namespace, Folder]:
    parser = argparse.ArgumentParser("python -m benchmarks.llm", description=__doc__)
    option = parser.add_argument
    option("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    option(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a GGUF file or a Hugging Face name"
    )
    option("--threads", type=int, default=default_threads())
    option("--repeats", type=int, default=3)
    option("--lanes", type=int, default=16, help="how many `memory` fills")
    option("--kit", type=Path, default=DEFAULT_FOLDER, help="where llama.cpp's servers and templates are")
    option("--server", type=Path, help="another llama-server than the kit's")
    option("--rpc", action="store_true", help="use an RPC server as the GPU; the library needs GGML_RPC=ON")
    option("--need-gpu", action="store_true", help="fail rather than run on the CPU")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)!r}; name some of {', '.join(PARTS)}")
    if min(given.repeats, given.threads, given.lanes) < 1:
        parser.error("--repeats, --threads and --lanes must be at least 1")
    kit = Folder(given.kit)
    if given.rpc and not kit.rpc_server.is_file():
        parser.error(f"--rpc needs {kit.rpc_server}; run `make llama-server`, or pass --kit")
    return given, kit


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ModelError as error:
        sys.exit(str(error))
