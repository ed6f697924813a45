"""Messages through a colony.db with its default durability. Each figure includes the last commit."""

import tempfile
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from msgspec import Struct

from colony import Cell, Colony, Context, Message, State, Table, handler, open_colony

CELLS = IN_FLIGHT = 100
ROWS_A_CELL = 16
TTL = 1 << 40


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


class AwaitingLink(Cell):
    emits = (Token,)

    @handler
    async def take(self, token: Token, ctx: Context[Count]) -> int:
        await anyio.sleep(0)  # noqa: ASYNC115 (what a user would write)
        ctx.state.hops += 1
        if token.left > 1:
            ctx.emit(Token(token.left - 1))
        return ctx.state.hops


class Row(Struct):
    key: int
    hops: int


ROWS = Table("rows", Row, key="key")


class RowLink(Cell):
    emits = (Token,)

    @handler
    async def take(self, token: Token, ctx: Context[Count]) -> int:
        rows, key = ctx.table(ROWS), token.left % ROWS_A_CELL
        row = await rows.get(key)
        rows.put(Row(key, row.hops + 1 if row else 1))
        ctx.state.hops += 1
        if token.left > 1:
            ctx.emit(Token(token.left - 1))
        return ctx.state.hops


def scratch() -> "tempfile.TemporaryDirectory[str]":
    """A folder on the checkout's disk, since /tmp may be in memory."""
    Path("build").mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir="build")


def links(count: int, edges: Iterable[tuple[int, int]], cell: type[Cell] = Link) -> dict[str, object]:
    nodes = [{"name": f"c{n}", "template": cell.__name__} for n in range(count)]
    return {"diff": {"add_nodes": nodes, "add_edges": [{"from": f"c{a}", "to": f"c{b}"} for a, b in edges]}}


def ring_of(count: int, cell: type[Cell] = Link) -> dict[str, object]:
    return links(count, ((n, (n + 1) % count) for n in range(count)), cell)


@asynccontextmanager
async def colony_of(mutation: dict[str, object], cell: type[Cell] = Link) -> AsyncIterator[Colony]:
    with scratch() as folder:
        async with open_colony(Path(folder, "colony.db"), cells=[cell], ttl=TTL) as colony:
            await colony.apply(mutation)
            yield colony


async def _circulate(colony: Colony, hops: int, in_flight: int) -> tuple[float, int]:
    began = time.perf_counter()
    traces = [await colony.tell(f"c{n}", Token(hops // in_flight)) for n in range(in_flight)]
    await colony.wait_idle()
    await colony.flush()
    return hops / (time.perf_counter() - began), traces[0]


async def _counted(colony: Colony, cells: int, cell: Any = Link) -> int:
    return sum([await colony.ref(f"c{n}", cell).ask(cell.take, Token(0)) - 1 for n in range(cells)])


def ring(
    hops: int, backend: str = "asyncio", earlier: int = 0, cell: type[Cell] = Link, in_flight: int = IN_FLIGHT
) -> float:
    """Return hops a second, on a ledger that holds `earlier` hops already."""

    async def main(path: Path) -> float:
        async with open_colony(path, cells=[cell], ttl=TTL) as colony:
            await colony.apply(ring_of(CELLS, cell))
            if earlier:
                await _circulate(colony, earlier, in_flight)
            rate, trace = await _circulate(colony, hops, in_flight)
            # The ledger shows only what is committed.
            on_record = await colony.ledger.trace(trace, limit=hops)
            assert [hop.outcome for hop in on_record] == ["handled"] * (hops // in_flight)
            if cell is RowLink:
                tables = [await colony.ledger.scan(f"/c{n}", ROWS) for n in range(CELLS)]
                assert sum(row.hops for rows in tables for row in rows) == hops + earlier
        async with open_colony(path, cells=[cell]) as colony:
            assert await _counted(colony, CELLS, cell) == hops + earlier
        return rate

    with scratch() as folder:
        return anyio.run(main, Path(folder, "colony.db"), backend=backend)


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
