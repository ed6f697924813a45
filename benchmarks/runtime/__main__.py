"""`python -m benchmarks.runtime [SECTION...]`. Exits 1 if a target is missed.

Every measurement has a fresh process. Contenders take turns, and each figure is the median of the rounds.
"""

import multiprocessing
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks.runtime import dbos_steps, flow, keys, limits, other_runtimes, restate_steps, scaling, steps

T = TypeVar("T")

ROUNDS = 5
HOPS = 300_000
missed: list[str] = []


def in_new_process(measure: Callable[[], T]) -> T:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure)


def compare(unit: str, contenders: dict[str, Callable[[], float]], scale: float = 1) -> list[float]:
    rounds = [[in_new_process(measure) * scale for measure in contenders.values()] for _ in range(ROUNDS)]
    columns = list(zip(*rounds, strict=True))
    for name, figures in zip(contenders, columns, strict=True):
        low, middle, high = (
            f"{x:,.0f}" if x > 100 else f"{x:.2f}"
            for x in (min(figures), statistics.median(figures), max(figures))
        )
        print(f"  {name:42} {middle:>10} {unit}  ({low} to {high})", flush=True)
    return [statistics.median(figures) for figures in columns]


def target(what: str, value: float, *, least: float = 0, most: float | None = None) -> None:
    met = value >= least and (most is None or value <= most)
    bound = f"at least {least:g}" if most is None else f"at most {most:g}"
    print(f"  {what:42} {value:10.2f}  target {bound}: {'met' if met else 'MISSED'}", flush=True)
    if not met:
        missed.append(what)


def ring() -> None:
    bare, ours, _, awaiting, rows, pykka, autogen, langgraph = compare(
        "hops/s",
        {
            "bare asyncio.Queue": partial(other_runtimes.queue_ring, 5 * HOPS),
            "colony on asyncio": partial(flow.ring, HOPS),
            "colony on trio": partial(flow.ring, HOPS, "trio"),
            "colony, awaiting once a hop": partial(flow.ring, HOPS // 3, cell=flow.AwaitingLink),
            "colony, reading and writing a row": partial(flow.ring, HOPS // 3, cell=flow.RowLink),
            "Pykka": partial(other_runtimes.pykka, HOPS),
            "autogen-core": partial(other_runtimes.autogen_ring, 10_000),
            "LangGraph with SQLite": partial(other_runtimes.langgraph_ring, 2000),
        },
    )
    target("colony / bare asyncio.Queue", ours / bare, least=0.15)
    target("colony / Pykka", ours / pykka, least=0.5)
    target("colony / autogen-core", ours / autogen, least=15)
    target("colony / LangGraph", ours / langgraph, least=200)
    target("awaiting once / plain", awaiting / ours, least=0.45)
    target("reading and writing a row / plain", rows / ours, least=0.25)
    compare(
        "hops/s",
        {
            "one in flight: bare asyncio.Queue": partial(other_runtimes.queue_ring, HOPS // 6, in_flight=1),
            "one in flight: colony": partial(flow.ring, HOPS // 10, in_flight=1),
            "one in flight: Pykka": partial(other_runtimes.pykka, HOPS // 10, in_flight=1),
        },
    )


def durable() -> None:
    contenders: dict[str, Callable[[int, int], float]] = {
        "colony": steps.in_one_turn,
        "DBOS on SQLite": dbos_steps.run,
        "colony, a turn a step": steps.in_chained_turns,
    }
    if why := restate_steps.why_skipped():
        print(f"  Restate is skipped: {why}", flush=True)
    else:
        contenders["Restate"] = restate_steps.run
    for what, workflows, length, least in ("serial", 1, 500, 2), ("100 in flight", 100, 20, 20):
        ours, dbos, *_ = compare(
            "steps/s",
            {f"{what}: {name}": partial(run, workflows, length) for name, run in contenders.items()},
        )
        target(f"{what}: colony / DBOS", ours / dbos, least=least)


def fan_out() -> None:
    compare(
        "deliveries/s",
        {"colony": partial(flow.fan_out, HOPS), "Pykka": partial(other_runtimes.pykka, HOPS, True)},
    )


def asks() -> None:
    for name, measure in {
        "one fsync": partial(other_runtimes.fsync_latency, 1000),
        "an ask of an idle colony": partial(flow.ask_latency, 1000, False),
        "an ask beside the ring at full speed": partial(flow.ask_latency, 300, True),
    }.items():
        p50, p99 = in_new_process(measure)
        print(f"  {name:42} p50 {p50 * 1000:.2f} ms, p99 {p99 * 1000:.2f} ms", flush=True)


def volume() -> None:
    tenth = HOPS // 2
    few, many, late = compare(
        "hops/s",
        {
            f"{tenth:,} hops after as many": partial(flow.ring, tenth, earlier=tenth),
            "ten times the hops": partial(flow.ring, 10 * tenth, earlier=tenth),
            "ten times the ledger": partial(flow.ring, tenth, earlier=10 * tenth),
        },
    )
    # Rounds of one measurement differ by more than this on a shared machine.
    target("cost of a hop, ten times the hops", few / many, most=1.1)
    target("cost of a hop, ten times the ledger", few / late, most=1.1)
    small, large = (in_new_process(partial(scaling.backlog, count)) / 2**20 for count in (100_000, 1_000_000))
    print(f"  {'peak memory, backlog of 100,000':42} {small:10.1f} MiB")
    target("the same for 1,000,000, as a ratio", large / small, most=1.2)


def cells() -> None:
    with flow.scratch() as folder:
        for count in 100, 10_100:
            in_new_process(partial(scaling.write_ring, Path(folder, f"{count}.db"), count))
        (_, few), (seconds, many) = (
            in_new_process(partial(scaling.boot, Path(folder, f"{n}.db"))) for n in (100, 10_100)
        )
    target("KB for an idle cell and its edge", (many - few) / 10_000 / 1000, most=5)
    target("seconds to boot 10,000", seconds, most=2)
    sizes = {f"one mutation among {n:,} cells": partial(scaling.mutation, n) for n in (1000, 10_000)}
    small, large = compare("ms", dict(sizes), scale=1000)
    target("10,000 / 1,000", large / small, most=3)
    target("ms for a miss among 99,000 cells", in_new_process(partial(scaling.miss, 99_000)) * 1000, most=5)
    sizes = {f"a sweep that deletes {n:,} rows": partial(scaling.sweep, n) for n in (10_000, 100_000)}
    small, large = compare("µs a row", dict(sizes), scale=1e6)
    target("cost of a row, 100,000 / 10,000", large / small, most=2)


def keyed() -> None:
    plain, of_keys = compare(
        "hops/s", {"a ring of cells": partial(flow.ring, HOPS), "a ring of keys": partial(keys.ring, HOPS)}
    )
    target("a loaded key / an ordinary cell", of_keys / plain, least=0.7)
    with flow.scratch() as folder:
        (_, few), (rate, many) = (
            in_new_process(partial(keys.fill, Path(folder, f"{n}.db"), n)) for n in (100_000, 1_000_000)
        )
        print(f"  {'new keys, each with state and a timer':42} {rate:10,.0f} a second")
        print(f"  {'peak memory, 100,000 keys':42} {few / 2**20:10.1f} MiB")
        target("the same for 1,000,000, as a ratio", many / few, most=1.2)
        target(
            "seconds to boot 1,000,000",
            in_new_process(partial(keys.boot, Path(folder, "1000000.db"))),
            most=2,
        )


def waits() -> None:
    answered = in_new_process(keys.lookups)
    target("of 20 half-second lookups, done in 2 s", answered, least=20)
    cost = in_new_process(partial(keys.waiting, 10_000))
    print(f"  {'10,000 keys begin to wait':42} {cost.seconds_to_begin:10.2f} s")
    print(f"  {'and all get their decision':42} {cost.seconds_to_end:10.2f} s")
    target("KB for a waiting key", cost.bytes / 10_000 / 1000, most=2)
    target("% of a core while they wait", 100 * cost.share_of_a_core, most=1)


def start_up() -> None:
    for name, arguments in {"bare Python": ("-c", "pass"), "import colony": ("-c", "import colony")}.items():
        print(f"  {name:42} {scaling.start_up(*arguments):10.2f} s")
    target("seconds for colony --help", scaling.start_up("-m", "colony.cli", "--help"), most=0.3)
    for what, seconds in in_new_process(limits.refusals).items():
        target(f"seconds to refuse: {what}", seconds, most=1)


SECTIONS = {
    each.__name__.replace("_", "-"): each
    for each in (ring, durable, fan_out, asks, volume, cells, keyed, waits, start_up)
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= SECTIONS.keys():
        sys.exit(f"the sections are {', '.join(SECTIONS)}")
    for section in sys.argv[1:] or SECTIONS:
        print(section, flush=True)
        SECTIONS[section]()
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)
