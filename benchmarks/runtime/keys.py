"""Keyed cells, concurrent turns and waits, on a colony.db with its default durability."""

import gc
import resource
import time
from pathlib import Path
from typing import NamedTuple

import anyio
import psutil

from benchmarks.runtime.flow import CELLS, IN_FLIGHT, TTL, Count, scratch
from colony import Cell, Context, Message, handler, open_colony

_DAY = 86400


class Token(Message):
    key: int
    left: int


class KeyedLink(Cell):
    keyed_by = "key"
    emits = (Token,)

    @handler
    async def take(self, token: Token, ctx: Context[Count]) -> int:
        ctx.state.hops += 1
        if token.left > 1:
            ctx.emit(Token(token.key, token.left - 1))
        return ctx.state.hops


def ring(hops: int) -> float:
    """As `flow.ring`, with ten keyed cells of ten keys in place of its hundred cells."""
    count = CELLS // 10
    instances = [divmod(number, 10) for number in range(CELLS)]
    nodes = [{"name": f"c{n}", "template": "KeyedLink"} for n in range(count)]
    edges = [{"from": f"c{n}", "to": f"c{(n + 1) % count}"} for n in range(count)]

    async def main(path: Path) -> float:
        async with open_colony(path, cells=[KeyedLink], ttl=TTL) as colony:
            await colony.apply({"diff": {"add_nodes": nodes, "add_edges": edges}})
            began = time.perf_counter()
            for n, key in instances:
                await colony.tell(f"c{n}", Token(key, hops // IN_FLIGHT))
            await colony.wait_idle()
            await colony.flush()
            seconds = time.perf_counter() - began
            views = [await colony.ledger.key(f"c{n}", key) for n, key in instances]
            assert sum(view.state["hops"] for view in views if view) == hops
            return hops / seconds

    with scratch() as folder:
        return anyio.run(main, Path(folder, "colony.db"))


class Expired(Message):
    pass


class Session(Cell):
    keyed_by = "key"

    @handler
    async def visit(self, _: Token, ctx: Context[Count]) -> int:
        ctx.state.hops += 1
        ctx.schedule(Expired(), after=30 * _DAY, key="expiry")
        return ctx.state.hops

    @handler
    async def _expire(self, _: Expired, ctx: Context[Count]) -> None:
        ctx.forget()


def fill(path: Path, keys: int) -> tuple[float, int]:
    """Return new keys a second, and the peak of resident bytes."""

    async def main() -> float:
        async with open_colony(path) as colony:
            sessions, began = await colony.spawn("/sessions", Session()), time.perf_counter()
            for key in range(keys):
                await sessions.tell(Session.visit, Token(key, 0))
            await colony.wait_idle()
            await colony.flush()
            return keys / (time.perf_counter() - began)

    return anyio.run(main), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def boot(path: Path) -> float:
    """Return the seconds until a key that `fill` made has answered."""

    async def main() -> float:
        began = time.perf_counter()
        async with open_colony(path, cells=[Session]) as colony:
            await colony.wait_idle()
            assert await colony.ref("/sessions", Session).ask(Session.visit, Token(54321, 0)) == 2
            return time.perf_counter() - began

    return anyio.run(main)


class Lookup(Cell):
    concurrency = 16

    @handler
    async def look_up(self, token: Token) -> int:
        await anyio.sleep(0.5)
        return token.key


def lookups() -> int:
    """Return how many of 20 callers have their answer within 2 seconds."""

    async def main(path: Path) -> int:
        answers = set()
        async with open_colony(path) as colony:
            lookup = await colony.spawn("/lookup", Lookup())

            async def ask(key: int) -> None:
                answers.add(await lookup.ask(Lookup.look_up, Token(key, 0)))

            with anyio.move_on_after(2):
                async with anyio.create_task_group() as callers:
                    for key in range(20):
                        callers.start_soon(ask, key)
        return len(answers)

    with scratch() as folder:
        return anyio.run(main, Path(folder, "colony.db"))


class Decision(Message):
    key: int


class Desk(Cell):
    keyed_by = "key"
    awaits = (Decision,)

    @handler
    async def decide(self, _: Token, ctx: Context[Count]) -> None:
        await ctx.wait_for(Decision, timeout=7 * _DAY)
        ctx.state.hops += 1


class Waiting(NamedTuple):
    seconds_to_begin: float
    seconds_to_end: float
    bytes: int
    share_of_a_core: float


def waiting(keys: int) -> Waiting:
    """Memory is what the process has grown by once all of them wait."""

    async def main(path: Path) -> Waiting:
        async with open_colony(path) as colony:
            await colony.spawn("/desk", Desk())

            async def send(messages: list[Message]) -> float:
                began = time.perf_counter()
                for message in messages:
                    await colony.tell("/desk", message)
                await colony.wait_idle()
                await colony.flush()
                return time.perf_counter() - began

            def resident() -> int:
                gc.collect()
                return int(psutil.Process().memory_info().rss)

            before = resident()
            to_begin = await send([Token(key, 0) for key in range(keys)])
            grown, busy = resident() - before, time.process_time()
            await anyio.sleep(5)
            share = (time.process_time() - busy) / 5
            assert len(await colony.ledger.waits(limit=keys + 1)) == keys
            to_end = await send([Decision(key) for key in range(keys)])
            assert (await colony.ledger.totals()).waiting == 0 == len(await colony.ledger.dead_letters())
            return Waiting(to_begin, to_end, grown, share)

    with scratch() as folder:
        return anyio.run(main, Path(folder, "colony.db"))
