"""What the benchmarks share: a process for each measurement, and a line for each target."""

import multiprocessing
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import anyio

from benchmarks.llm.rpc import RpcServer
from colony.llm import ModelSpec
from colony.llm.capacity.kv_report import MemoryPlan, plan
from colony.llm.child_process import in_child
from colony.llm.load import model_file

R = TypeVar("R")
Ts = TypeVarTuple("Ts")


class NotRun(Exception):
    """This machine lacks something that a part needs."""


@dataclass(frozen=True)
class Bench:
    model: str
    threads: int
    repeats: int
    lanes: int
    on_gpu: bool
    """An RPC server counts as one."""
    llama_server: Path
    templates: Path
    rpc: RpcServer | None

    @property
    def path(self) -> Path:
        return anyio.run(model_file, self.model)

    def server(self) -> Path:
        if not self.llama_server.is_file():
            raise NotRun(f"there is no {self.llama_server}; run `make llama-server`, or pass --server")
        return self.llama_server

    def template(self, name: str) -> str:
        if not (path := self.templates / f"{name}.jinja").is_file():
            raise NotRun(f"there is no {path}; run `make llama-server`, or pass --kit")
        return path.read_text()


def run_in_subprocess(function: Callable[[*Ts], Awaitable[R]], *arguments: *Ts) -> R:
    """Run it in a new process, which has no other contender's thread pool or freed memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(anyio.run, function, *arguments).result()  # type: ignore[arg-type]


def planned(spec: ModelSpec) -> MemoryPlan:
    """Return `colony kv`'s plan for this machine."""
    found = anyio.run(lambda: in_child(plan, spec, None, None, with_table=False))
    if not found.fits:
        raise NotRun(f"the model does not fit this machine with {spec.lanes} lanes; see `colony kv`")
    return found


def verdict(what: str, figure: str, target: str, met: bool) -> bool:
    print(f"  {'met   ' if met else 'MISSED'} {what}: {figure} (target: {target})", flush=True)
    return met


def at_least(what: str, ratio: float, least: float) -> bool:
    return verdict(what, f"{ratio:.2f} times", f"at least {least:g}", ratio >= least)


def at_most(what: str, ratio: float, most: float) -> bool:
    return verdict(what, f"{ratio:.2f} times", f"at most {most:g}", ratio <= most)


def within(what: str, found: int, planned: int, share: float) -> bool:
    error = found / planned - 1
    figure = f"{found / 2**20:,.1f} MiB against a plan of {planned / 2**20:,.1f}, {error:+.2%}"
    return verdict(what, figure, f"within {share:.0%}", abs(error) <= share)
