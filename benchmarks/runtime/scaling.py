"""How costs grow with size: many cells, many rows, a long backlog, and starting up."""

import gc
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import anyio
import psutil

from benchmarks.runtime.flow import ROWS, Link, Row, Token, colony_of, links, ring_of, scratch
from colony import Cell, ColonyError, Context, Message, handler, open_colony


class Fill(Message):
    start: int
    stop: int


class Sweep(Message):
    pass


class Store(Cell):
    @handler
    async def fill(self, fill: Fill, ctx: Context[None]) -> None:
        table = ctx.table(ROWS)
        for key in range(fill.start, fill.stop):
            table.put(Row(key, 0))

    @handler
    async def sweep(self, sweep: Sweep, ctx: Context[None]) -> int:
        table, deleted = ctx.table(ROWS), 0
        async for row in table:
            table.delete(row.key)
            deleted += 1
        return deleted


def write_ring(path: Path, cells: int) -> None:
    async def main() -> None:
        async with open_colony(path, cells=[Link]) as colony:
            await colony.apply(ring_of(cells))
            for n in range(cells):
                await colony.tell(f"c{n}", Token(1))
            await colony.wait_idle()

    anyio.run(main)


def boot(path: Path) -> tuple[float, int]:
    """Return the seconds to open a colony, and the process's resident bytes while it idles."""

    async def main() -> tuple[float, int]:
        began = time.perf_counter()
        async with open_colony(path, cells=[Link]) as colony:
            await colony.wait_idle()
            seconds = time.perf_counter() - began
            gc.collect()
            return seconds, psutil.Process().memory_info().rss

    return anyio.run(main)


def mutation(cells: int) -> float:
    """Return the median seconds to add one cell to a ring and wire it, with the commit."""

    async def main() -> float:
        seconds = []
        async with colony_of(ring_of(cells)) as colony:
            for n in range(200):
                diff = {
                    "add_nodes": [{"name": f"new{n}", "template": "Link"}],
                    "add_edges": [{"from": f"c{n}", "to": f"new{n}"}],
                }
                began = time.perf_counter()
                await colony.apply({"diff": diff})
                seconds.append(time.perf_counter() - began)
        return statistics.median(seconds)

    return anyio.run(main)


def miss(cells: int) -> float:
    """Return the median seconds to be told that a path has no cell, among so many cells of one hive."""

    async def main() -> float:
        seconds = []
        async with colony_of(links(cells, ())) as colony:
            # Each is a typo of a real name, which is the most work for a "did you mean". None comes twice.
            for path in (f"/c{n}x" for n in range(0, cells, cells // 20)):
                began = time.perf_counter()
                try:
                    colony.ref(path, Link)
                except ColonyError as error:
                    seconds.append(time.perf_counter() - began)
                    assert path in str(error)
                else:
                    raise AssertionError(f"found a cell at {path}")
            colony.ref(f"/c{cells - 1}", Link)
        return statistics.median(seconds)

    return anyio.run(main)


def sweep(rows: int) -> float:
    """Return the seconds a row for one turn that deletes each row as it reads it, with the commit."""

    async def main(path: Path) -> float:
        async with open_colony(path) as colony:
            store = await colony.spawn("/store", Store())
            for start in range(0, rows, 10_000):
                await store.ask(Store.fill, Fill(start, min(start + 10_000, rows)))
        # Boot again, or the smaller table might be read from a cache that the larger one overflows.
        async with open_colony(path, cells=[Store]) as colony:
            store, began = colony.ref("/store", Store), time.perf_counter()
            deleted = await store.ask(Store.sweep, Sweep())
            seconds = time.perf_counter() - began
            assert deleted == rows and not await colony.ledger.scan("/store", ROWS)
        return seconds / rows

    with scratch() as folder:
        return anyio.run(main, Path(folder, "colony.db"))


def backlog(messages: int) -> int:
    """Return the peak resident bytes to queue so many messages for a dormant cell, and then work them off."""

    async def main(path: Path) -> None:
        async with open_colony(path, cells=[Link]) as colony:
            await colony.apply(links(1, ()))
            relays = [{"name": name, "template": "relay"} for name in ("in", "on")]
            wires = [
                {"from": "in", "to": "on"},
                {"from": "on", "to": "c0"},
            ]  # Two hops away, so that backpressure does not slow the sender.
            await colony.apply({"diff": {"add_nodes": relays, "add_edges": wires}})
        async with open_colony(path) as colony:
            for _ in range(messages):
                await colony.tell("/in", Token(1))
            await colony.wait_idle()
            await colony.flush()
            assert (await colony.ledger.totals()).waiting == messages
        async with open_colony(path, cells=[Link]) as colony:
            assert await colony.ref("/c0", Link).ask(Link.take, Token(0)) == messages + 1

    with scratch() as folder:
        anyio.run(main, Path(folder, "colony.db"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def start_up(*arguments: str) -> float:
    """Return the median seconds that Python takes with these arguments."""
    seconds = []
    for _ in range(9):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)
