"""What size costs: many cells, a long backlog, and starting up."""

import gc
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import anyio
import psutil

from benchmarks.runtime.flow import Link, Token, colony_of, links, ring_of, scratch
from colony import open_colony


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


def backlog(messages: int) -> int:
    """Return the peak resident bytes to queue so many messages for a dormant cell, and then work them off."""

    async def main(path: Path) -> None:
        async with open_colony(path, cells=[Link]) as colony:
            await colony.apply(links(1, ()))
            relays = [{"name": name, "template": "relay"} for name in ("in", "on")]
            wires = [
                {"from": "in", "to": "on"},
                {"from": "on", "to": "c0"},
            ]  # Too far off to hold the sender back.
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
