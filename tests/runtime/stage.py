"""A cell whose handler the test supplies, for tests of what a turn's next attempt finds."""

from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from colony import Cell, Context, Supervision, handler
from colony.testing import Crash, simulate
from tests.specimens import Counter, Note


def cell_that(body, name="Actor", **supervision):
    """Return a class whose `note` handler awaits `body(ctx)`."""

    async def note(self, _: Note, ctx: Context[None]) -> Any:
        return await body(ctx)

    note.__qualname__ = f"{name}.note"
    members = {"note": handler(note), "supervision": Supervision(**supervision), "__module__": __name__}
    return type(Cell)(name, (Cell,), members)


@asynccontextmanager
async def acting(body, *, model=None, others=None, **supervision):
    """A colony in which /actor has been told one note. `others` is more cells, by path."""
    async with simulate(model=model) as colony:
        for path, cell in {"/counter": Counter(), **(others or {})}.items():
            await colony.spawn(path, cell)
        await colony.spawn("/actor", cell_that(body, **supervision)())
        await colony.tell("/actor", Note())
        yield colony


async def run_twice(path, body, ending, *, model=None):
    """Run `body(ctx)` in two attempts at one message. Return the results, and the dead letters' codes."""
    results = []

    async def attempt(ctx):
        results.append(await body(ctx))
        if len(results) == 1:
            await anyio.sleep(1)
            raise Crash if ending == "crash" else OSError

    actor = cell_that(attempt, attempts=1 if ending == "dead letter" else 2)
    with suppress(Crash):
        async with simulate(path, model=model) as colony:
            await colony.spawn("/counter", Counter())
            await colony.spawn("/actor", actor())
            await colony.tell("/actor", Note())
            await colony.wait_idle()
    async with simulate(path, cells=[actor, Counter], model=model) as colony:
        if ending == "dead letter":
            await colony.retry("all")
        await colony.wait_idle()
        await colony.flush()
        return results, [letter.code for letter in await colony.ledger.dead_letters()]


ENDINGS = "failure", "crash", "dead letter"
