"""The speed of a council and of one lane, against other engines. Runs alternate, and the median counts."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager
from statistics import median

from benchmarks.llm.contenders import Setup, colony, server, stock
from benchmarks.llm.harness import Bench, NotRun, at_least, planned, run_in_subprocess, verdict
from benchmarks.llm.workload import (
    LANE_TOKENS,
    MEMBERS,
    Chat,
    Council,
    CouncilTiming,
    TextGenerator,
    time_council,
)
from colony.llm import ChatMessage, ModelSpec

Contender = tuple[Callable[..., AbstractAsyncContextManager[Chat]], *tuple[object, ...]]

LONG_REPLY_TOKENS = 256

_SERVERS = {"llama-server": "--no-kv-unified", "llama-server, unified KV": "--kv-unified"}


def council(bench: Bench) -> Iterator[bool]:
    peers = _servers(bench) | ({} if bench.on_gpu else {"stock Llama": (stock,)})
    speedup = yield from _compare(bench, Council.write(TextGenerator(bench.path), MEMBERS), peers)
    if not bench.on_gpu:
        yield at_least("against stock Llama", speedup["stock Llama"], 1.7)
    yield at_least(
        "against the faster llama-server", min(map(speedup.__getitem__, _SERVERS)), 2 if bench.on_gpu else 1.5
    )


def unshared(bench: Bench) -> Iterator[bool]:
    speedup = yield from _compare(
        bench, Council.write(TextGenerator(bench.path), MEMBERS, shared=False), _servers(bench)
    )
    yield at_least("against the faster llama-server", min(speedup.values()), 1.0)


def alone(bench: Bench) -> Iterator[bool]:
    if bench.on_gpu:
        raise NotRun("stock Llama is a peer on the CPU; on a GPU, see `decoding`")
    speedup = yield from _compare(
        bench, Council.write(TextGenerator(bench.path), 1), {"stock Llama": (stock,)}
    )
    yield at_least("against stock Llama", speedup["stock Llama"], 0.95)


def decoding(bench: Bench) -> Iterator[bool]:
    """One lane writes one long reply to a short prompt."""
    system = ChatMessage("system", "You write very long reports.")
    work = Council([system], [TextGenerator(bench.path).question()], LONG_REPLY_TOKENS)
    speedup = yield from _compare(bench, work, {"llama-server": (server, bench.server())})
    yield at_least("tokens a second, against llama-server", speedup["llama-server"], 0.95)


def _servers(bench: Bench) -> dict[str, Contender]:
    return {name: (server, bench.server(), flag) for name, flag in _SERVERS.items()}


def _compare(
    bench: Bench, work: Council, peers: dict[str, Contender]
) -> Generator[bool, None, dict[str, float]]:
    """Return how many times as fast colony is as each peer."""
    spec = ModelSpec(str(bench.path), len(work.systems), LANE_TOKENS, bench.threads)
    (model,) = planned(spec).models
    print(f"  {bench.model}: {model.placement}")
    setup = Setup(spec, model.gpu_layers, model.experts_in_ram, bench.rpc.address if bench.rpc else None)
    contenders: dict[str, Contender] = {"colony": (colony,), **peers}
    results: dict[str, list[CouncilTiming]] = {name: [] for name in contenders}
    for _ in range(bench.repeats):
        for name, contender in contenders.items():
            results[name].append(run_in_subprocess(_run_contender, work, setup, contender, bench.on_gpu))
    seconds = {name: median(run.seconds for run in runs) for name, runs in results.items()}
    generated = {name: sum(said.generated for said in runs[0].replies) for name, runs in results.items()}
    for name, runs in results.items():
        print(
            f"  {name}: {' '.join(f'{run.seconds:.2f}' for run in runs)} s; "
            f"{sum(said.evaluated for said in runs[0].replies):,} prompt tokens evaluated, "
            f"{generated[name]:,} generated, {generated[name] / seconds[name]:,.1f} a second"
        )
    # A contender whose replies end early has done less work.
    least = min(generated.values()) / (len(work.systems) * len(work.questions) * work.reply_tokens)
    yield verdict("replies ran to their limit", f"{least:.0%} of it or more", "95%", least >= 0.95)
    return {name: seconds[name] / seconds["colony"] for name in peers}


async def _run_contender(work: Council, setup: Setup, contender: Contender, on_gpu: bool) -> CouncilTiming:
    start, *arguments = contender
    async with start(setup, *arguments) as chat:
        if on_gpu:  # A GPU loads each kernel when it is first used.
            await time_council(work.for_practice(), chat)
        return await time_council(work, chat)
