"""A council, and one member alone, against the peers. Contenders take turns, and the median counts."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager
from statistics import median

from benchmarks.llm.contenders import Setup, colony, server, stock
from benchmarks.llm.harness import Bench, apart, at_least, verdict
from benchmarks.llm.workload import MEMBERS, REPLY_TOKENS, Chat, Council, Sitting, Writer, sit

Contender = tuple[Callable[..., AbstractAsyncContextManager[Chat]], *tuple[object, ...]]

_SERVERS = {"llama-server": "--no-kv-unified", "llama-server, unified KV": "--kv-unified"}


def council(bench: Bench) -> Iterator[bool]:
    contenders: dict[str, Contender] = {"colony": (colony,), "stock Llama": (stock,)}
    if bench.server:
        contenders |= {name: (server, bench.server, flag) for name, flag in _SERVERS.items()}
    seconds = yield from _race(bench, MEMBERS, contenders)
    ours = seconds["colony"]
    yield at_least("against stock Llama", seconds["stock Llama"] / ours, 4 if bench.on_gpu else 1.7)
    if bench.server:
        yield at_least("against the faster llama-server", min(seconds[name] for name in _SERVERS) / ours, 1.5)
    else:
        print("  not run: llama-server; build it with `python -m benchmarks.llm.build_server`")


def alone(bench: Bench) -> Iterator[bool]:
    seconds = yield from _race(bench, 1, {"colony": (colony,), "stock Llama": (stock,)})
    yield at_least("against stock Llama", seconds["stock Llama"] / seconds["colony"], 0.95)


def _race(
    bench: Bench, members: int, contenders: dict[str, Contender]
) -> Generator[bool, None, dict[str, float]]:
    work, setup = Council.write(Writer(bench.path), members), Setup(bench.path, bench.threads, members)
    sittings: dict[str, list[Sitting]] = {name: [] for name in contenders}
    for _ in range(bench.repeats):
        for name, contender in contenders.items():
            sittings[name].append(apart(_sit, work, setup, contender))
    generated = {}
    for name, runs in sittings.items():
        replies = runs[0].replies
        generated[name] = sum(said.generated for said in replies) / (len(replies) * REPLY_TOKENS)
        print(
            f"  {name}: {' '.join(f'{run.seconds:.2f}' for run in runs)} s; "
            f"{sum(said.evaluated for said in replies):,} prompt tokens evaluated, "
            f"{sum(said.generated for said in replies):,} generated"
        )
    # A contender whose replies end early has done less work.
    least = min(generated.values())
    yield verdict("replies ran to their limit", f"{least:.0%} of it or more", "95%", least >= 0.95)
    return {name: median(run.seconds for run in runs) for name, runs in sittings.items()}


async def _sit(work: Council, setup: Setup, contender: Contender) -> Sitting:
    start, *arguments = contender
    async with start(setup, *arguments) as chat:
        return await sit(work, chat)
