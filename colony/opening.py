"""Booting a colony, and shutting it down."""

import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from colony.cell import Cell
from colony.colony import Colony
from colony.door.celltypes import CellTypes
from colony.door.entrance import Door
from colony.door.root import RootTarget, read_root
from colony.door.strays import strays
from colony.ledger import drivers
from colony.ledger.database import own_database
from colony.ledger.retention import DEFAULT_QUOTA, MIN_QUOTA
from colony.ledger.snapshot import read_snapshot
from colony.llm.budget import why_over_budget
from colony.llm.files import why_unusable
from colony.llm.load import open_backend
from colony.local.listener import listen
from colony.runtime.engine import Runtime, Settings

logger = logging.getLogger("colony")

DEFAULT_TTL = 64
_MAX_TTL = 1 << 62


@asynccontextmanager
async def open_colony(
    path: str | os.PathLike[str] | None = None,
    *,
    root: RootTarget | None = None,
    cells: Iterable[type[Cell]] = (),
    ttl: int = DEFAULT_TTL,
    quota: int = DEFAULT_QUOTA,
    clock: Callable[[], float] = time.time,
) -> AsyncIterator[Colony]:
    """Run the colony in the file `path` for the length of the block. With no path it lives in memory.

    `root` is a root document: a colony.toml, a template's folder, a shipped template's name or a dict. What
    has changed in it since the last one is applied. `cells` are classes that stored nodes and documents may
    name. `ttl` is the hops that a trace may make. `quota` is the bytes that the file and its
    write-ahead log may take; the oldest of the record gives way.

    Leaving the block gives the turns under way 5 seconds, cancels the rest and commits. Cancellation skips
    the 5 seconds, but not the commit. Mail that was not handled is delivered when the file is next opened.
    """
    async with boot(path, root, cells, real_settings(clock, ttl, quota)) as colony:
        yield colony


def real_settings(
    clock: Callable[[], float] = time.time,
    ttl: int = DEFAULT_TTL,
    quota: int | None = None,
    *,
    runs_cells: bool = True,
) -> Settings:
    if not isinstance(ttl, int) or not 0 < ttl <= _MAX_TTL:
        raise ValueError(f"ttl is a whole number of hops from 1 to 2**62, not {ttl!r}")
    if quota is not None and (not isinstance(quota, int) or quota < MIN_QUOTA):
        raise ValueError(f"quota is a whole number of bytes, at least {MIN_QUOTA:,}; not {quota!r}")
    return Settings(clock, ttl, quota, open_backend, why_unusable, why_over_budget, runs_cells)


@asynccontextmanager
async def boot(
    path: str | os.PathLike[str] | None,
    root: RootTarget | None,
    cells: Iterable[type[Cell]],
    settings: Settings,
    connect: drivers.Connect = drivers.connect,
) -> AsyncIterator[Colony]:
    file = None if path is None else Path(path)
    types, document = CellTypes(cells), None if root is None else read_root(root)
    async with own_database(file, connect) as database:
        stored = await read_snapshot(database)
        raised: Exception | None = None
        runtime: Runtime | None = None
        consistent = True
        try:
            async with anyio.create_task_group() as tasks:
                runtime = Runtime(tasks, database, stored, settings)
                runtime.door = door = Door(runtime, stored, types)
                try:
                    if document:
                        await door.apply_root(document)
                    door.residents.start_all()
                    if document:
                        living = ((x.path, x.cell) for x in runtime.actors.values() if x.cell)
                        for stray in strays(living, runtime.graph.nodes):
                            logger.warning("%s", stray)
                    runtime.start()
                    if file and settings.runs_cells and settings.listens:
                        await tasks.start(listen, file, runtime, door)
                    yield Colony(runtime, door)
                except Exception as error:  # The caller's own, which must not come back inside a group.
                    raised = error
                finally:
                    runtime.refuse_new_work()
                await runtime.drain()
                tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            # An interrupt may have come halfway through a turn's bookkeeping: treat it as a crash.
            consistent = False
            raised_alone = group.exceptions[0] if len(group.exceptions) == 1 else group
            raise raised_alone from raised_alone.__cause__
        finally:
            if runtime:
                with anyio.CancelScope(shield=True):
                    await runtime.close(commit=consistent)
        if raised:
            raise raised
