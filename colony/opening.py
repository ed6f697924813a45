"""`open_colony`: starting a colony, and shutting it down."""

import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from colony.cell import Cell
from colony.colony import Colony, admin_of
from colony.door.cell_types import CellTypes
from colony.door.dangling_refs import dangling_refs
from colony.door.door import Door
from colony.door.root_document import RootDocument, RootTarget, read_root
from colony.ledger import drivers
from colony.ledger.boot_snapshot import read_snapshot
from colony.ledger.database import Database, own_database
from colony.ledger.retention import DEFAULT_QUOTA, MIN_QUOTA
from colony.llm.capacity.budget import expecting, why_refused
from colony.llm.load import open_backend
from colony.llm.model_files import why_unusable
from colony.local.listener import listen
from colony.runtime.handler_errors import SHUTDOWN_TASK
from colony.runtime.runtime import Runtime, Settings
from colony.runtime.trace_budget import DEFAULT_TRACE_BUDGET
from colony.shutdown import Shutdown

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

logger = logging.getLogger("colony")

DEFAULT_TTL = 10_000
_MAX_TTL = 1 << 62


@asynccontextmanager
async def open_colony(
    path: str | os.PathLike[str] | None = None,
    *,
    root: RootTarget | None = None,
    cells: Iterable[type[Cell]] = (),
    ttl: int = DEFAULT_TTL,
    trace_budget: int = DEFAULT_TRACE_BUDGET,
    quota: int = DEFAULT_QUOTA,
    keep_prompts: bool = True,
    clock: Callable[[], float] = time.time,
    tracer_provider: "TracerProvider | None" = None,
) -> AsyncIterator[Colony]:
    """Run the colony in the file `path` for the length of the block. With no path it lives in memory.

    `root` is a root document: a colony.toml, a template's folder, a shipped template's name or a dict. What
    has changed in it since the last one is applied. `cells` are classes that stored nodes and documents may
    name. `ttl` is the hops that a trace may make, and `trace_budget` the messages that it may add by
    branching in a loop. `quota` is the bytes that the file and its write-ahead log may take; the oldest
    history is deleted to stay within it. `keep_prompts=False` does not store the prompts and replies of model
    calls. With a `tracer_provider`, each turn, step and model call is an OpenTelemetry span.

    Leaving the block gives the turns under way 5 seconds, cancels the rest and commits. Cancellation skips
    the 5 seconds, but not the commit. Mail that was not handled is delivered when the file is next opened.
    """
    settings = real_settings(clock, ttl, quota, trace_budget, tracer_provider=tracer_provider)
    async with boot(path, root, cells, replace(settings, keep_prompts=keep_prompts)) as colony:
        yield colony


def real_settings(
    clock: Callable[[], float] = time.time,
    ttl: int = DEFAULT_TTL,
    quota: int | None = None,
    trace_budget: int = DEFAULT_TRACE_BUDGET,
    *,
    runs_cells: bool = True,
    tracer_provider: "TracerProvider | None" = None,
) -> Settings:
    if not isinstance(ttl, int) or not 0 < ttl <= _MAX_TTL:
        raise ValueError(f"ttl is a whole number of hops from 1 to 2**62, not {ttl!r}")
    if not isinstance(trace_budget, int) or not 0 < trace_budget <= _MAX_TTL:
        raise ValueError(f"trace_budget is a whole number of messages from 1 to 2**62, not {trace_budget!r}")
    if quota is not None and (not isinstance(quota, int) or quota < MIN_QUOTA):
        raise ValueError(f"quota is a whole number of bytes, at least {MIN_QUOTA:,}; not {quota!r}")
    settings = Settings(clock, ttl, trace_budget, quota, open_backend, why_unusable, why_refused, runs_cells)
    if tracer_provider is None:
        return settings
    from colony.runtime.tracing import Tracing

    return replace(settings, tracing=Tracing(tracer_provider))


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
        shutdown, consistent = Shutdown(), True
        raised: Exception | None = None
        try:
            async with anyio.create_task_group() as watching:
                watching.start_soon(shutdown.watch, name=SHUTDOWN_TASK)
                try:
                    async with anyio.create_task_group() as tasks:
                        try:
                            runtime, door = await _assemble(tasks, database, settings, types, shutdown)
                            expected = expecting(door.models, runtime.models.idle)
                            with nullcontext() if settings.simulated else expected:
                                yield await _start(runtime, door, document)
                        except Exception as error:
                            # The caller's own exception must not be wrapped in an exception group.
                            raised = error
                        finally:
                            shutdown.begin()
                        if shutdown.runtime:
                            await shutdown.runtime.drain()
                        watching.cancel_scope.cancel()
                finally:
                    shutdown.tasks_ended.set()
        except BaseExceptionGroup as group:
            # An interrupt may have come halfway through a turn's bookkeeping: treat it as a crash.
            consistent = False
            alone: BaseException = group
            while isinstance(alone, BaseExceptionGroup) and len(alone.exceptions) == 1:
                alone = alone.exceptions[0]
            raise alone from alone.__cause__
        finally:
            await shutdown.close(commit=consistent)
        if raised:
            raise raised


async def _assemble(
    tasks: TaskGroup, database: Database, settings: Settings, types: CellTypes, shutdown: Shutdown
) -> tuple[Runtime, Door]:
    stored = await read_snapshot(database)
    shutdown.runtime = runtime = Runtime(tasks, database, stored, settings, lambda: door)
    door: Door = Door(runtime, stored, types)
    return runtime, door


async def _start(runtime: Runtime, door: Door, document: RootDocument | None) -> Colony:
    if document:
        await door.apply_root(document)
    door.loader.start_all()
    if document:
        running = ((x.path, x.cell) for x in runtime.directory.cells.values() if x.cell)
        for warning in dangling_refs(running, runtime.graph.nodes):
            logger.warning("%s", warning)
    for warning in await door.model_warnings() if runtime.runs_cells else ():
        logger.warning("%s", warning)
    await runtime.start()
    colony, file = Colony(runtime, door), runtime.database.path
    if file and runtime.runs_cells and not runtime.settings.simulated:
        await runtime.tasks.start(listen, file, admin_of(colony))
    return colony
