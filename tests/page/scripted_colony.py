"""A served colony with a scripted model, on a file that a simulation may have filled."""

from contextlib import asynccontextmanager
from unittest import mock

import anyio
from msgspec.structs import replace

from colony import opening
from colony.page import Record
from colony.testing import EPOCH, ScriptedModel, run
from tests.server.rig import served


@asynccontextmanager
async def served_scripted(db, model=None, **options):
    model, real_settings = model or ScriptedModel([]), opening.real_settings

    @asynccontextmanager
    async def open_backend(spec):
        yield model.backend(spec)

    async def fits(*_):
        return None

    def settings(*arguments, **more):
        real = real_settings(*arguments, **more)
        return replace(real, open_backend=open_backend, why_unusable=lambda _: None, why_refused=fits)

    with mock.patch.object(opening, "real_settings", settings):
        async with served(db, **options) as both:
            yield both


async def simulated(main):
    """Run a simulation, and return a clock stopped at its end, so that no timer fires afterwards."""

    async def until_its_end():
        await main()
        return EPOCH + anyio.current_time()

    end = await anyio.to_thread.run_sync(run, until_its_end)
    return lambda: end


async def record_of(colony, **more):
    await colony.flush()
    return Record(colony.ledger, await colony.ledger.graph(), EPOCH + anyio.current_time(), **more)
