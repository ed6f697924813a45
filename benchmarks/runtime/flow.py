"""Messages through a colony.db with its default durability. Each figure includes the last commit."""

import tempfile
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from colony import Cell, Colony, Context, Message, State, handler, open_colony

CELLS = IN_FLIGHT = 100


class Token(Message):
    left: int


class Count(State):
    hops: int = 0


class Link(Cell):
    emits = (Token,)

    @handler
    async def take(self, token: Token, ctx: Context[Count]) -> int:
        ctx.state.hops += 1
        if token.left > 1:
            ctx.emit(Token(token.left - 1))
        return ctx.state.hops


def scratch() -> "tempfile.TemporaryDirectory[str]":
    """A folder on the checkout's disk, since /tmp may be in memory."""
    Path("build").mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir="build")


def links(count: int, edges: Iterable[tuple[int, int]]) -> dict[str, object]:
    nodes = [{"name": f"c{n}", "template": "Link"} for n in range(count)]
    return {"diff": {"add_nodes": nodes, "add_edges": [{"from": f"c{a}", "to": f"c{b}"} for a, b in edges]}}


def ring_of(count: int) -> dict[str, object]:
    return links(count, ((n, (n + 1) % count) for n in range(count)))


@asynccontextmanager
async def colony_of(mutation: dict[str, object]) -> AsyncIterator[Colony]:
    with scratch() as folder:
        async with open_colony(Path(folder, "colony.db"), cells=[Link], ttl=1 << 40) as colony:
            await colony.apply(mutation)
            yield colony


async def _circulate(colony: Colony, hops: int) -> tuple[float, int]:
    began = time.perf_counter()
    traces = [await colony.tell(f"c{n}", Token(hops // IN_FLIGHT)) for n in range(IN_FLIGHT)]
    await colony.wait_idle()
    await colony.flush()
    return hops / (time.perf_counter() - began), traces[0]


async def _counted(colony: Colony, cells: int) -> int:
    return sum([await colony.ref(f"c{n}", Link).ask(Link.take, Token(0)) - 1 for n in range(cells)])


def ring(hops: int, backend: str = "asyncio", earlier: int = 0) -> float:
    """Return hops a second, on a ledger that holds `earlier` hops already."""

    async def main() -> float:
        async with colony_of(ring_of(CELLS)) as colony:
            if earlier:
                await _circulate(colony, earlier)
            rate, trace = await _circulate(colony, hops)
            assert await _counted(colony, CELLS) == hops + earlier
            on_record = await colony.ledger.trace(trace, limit=hops)
            assert [hop.outcome for hop in on_record] == ["handled"] * (hops // IN_FLIGHT)
            return rate

    return anyio.run(main, backend=backend)


def fan_out(deliveries: int) -> float:
    """Return deliveries a second from one cell to a hundred."""

    async def main() -> float:
        async with colony_of(links(CELLS + 1, ((CELLS, n) for n in range(CELLS)))) as colony:
            hub, began = colony.ref(f"c{CELLS}", Link), time.perf_counter()
            for _ in range(deliveries // CELLS):
                await hub.tell(Link.take, Token(2))
            await colony.wait_idle()
            await colony.flush()
            seconds = time.perf_counter() - began
            assert await _counted(colony, CELLS) == deliveries
            return deliveries / seconds

    return anyio.run(main)


def percentiles(seconds: list[float]) -> tuple[float, float]:
    seconds = sorted(seconds)
    return seconds[len(seconds) // 2], seconds[len(seconds) * 99 // 100]


def ask_latency(asks: int, busy: bool) -> tuple[float, float]:
    """Return p50 and p99 of an outside ask, which waits for the disk. `busy` runs the ring beside it."""

    async def main() -> tuple[float, float]:
        async with colony_of(ring_of(CELLS)) as colony:
            asked, seconds = await colony.spawn("/asked", Link()), []
            for n in range(IN_FLIGHT if busy else 0):
                await colony.tell(f"c{n}", Token(1 << 30))
            for _ in range(asks):
                began = time.perf_counter()
                await asked.ask(Link.take, Token(0))
                seconds.append(time.perf_counter() - began)
            return percentiles(seconds)

    return anyio.run(main)
