"""A colony on a virtual clock, with a scripted model and crashes on demand. For tests and simulations."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import msgspec

from colony.cell import Cell
from colony.colony import Colony
from colony.door.offline_check import plan_offline
from colony.door.root_document import RootTarget, read_root
from colony.errors import Crash
from colony.ledger.drivers import Driver, InlineDriver, Row, Statement
from colony.ledger.retention import DEFAULT_QUOTA
from colony.ledger.views import EdgeView
from colony.llm import ModelError, ModelSpec
from colony.llm.request import ModelBackend
from colony.opening import DEFAULT_TTL, boot, real_settings
from colony.receipts import MutationRejected, Receipt
from colony.runtime.trace_budget import DEFAULT_TRACE_BUDGET
from colony.scripted_model import ScriptedModel, Thought

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

__all__ = ["EPOCH", "Crash", "ScriptedModel", "Thought", "expand", "run", "simulate"]

T = TypeVar("T")

EPOCH = 1_767_225_600.0
"""Where a virtual clock begins: 2026-01-01, 00:00 UTC."""


class _CrashingDriver(InlineDriver):
    def __init__(self, uri: str, commits: int | None) -> None:
        super().__init__(uri)
        self._commits = commits

    async def run(self, statements: Sequence[Statement]) -> list[Row]:
        if self._commits is not None and statements[-1][0] == "COMMIT":
            if self._commits <= 0:
                raise Crash
            self._commits -= 1
        return await super().run(statements)


@asynccontextmanager
async def simulate(
    path: str | os.PathLike[str] | None = None,
    *,
    root: RootTarget | None = None,
    cells: Iterable[type[Cell]] = (),
    ttl: int = DEFAULT_TTL,
    trace_budget: int = DEFAULT_TRACE_BUDGET,
    quota: int = DEFAULT_QUOTA,
    keep_prompts: bool = True,
    model: ScriptedModel | None = None,
    crash_after: int | None = None,
    tracer_provider: "TracerProvider | None" = None,
) -> AsyncIterator[Colony]:
    """Like `open_colony`, with no thread and no socket, and with the event loop's clock as the colony's.

    Under `run`, or pytest-trio's `autojump_clock`, sleeping then takes no real time. With no `model` every
    model fails to load. `crash_after` is the number of commits that succeed before `Crash` is raised.
    """

    @asynccontextmanager
    async def open_backend(spec: ModelSpec) -> AsyncIterator[ModelBackend]:
        if model is None:
            raise ModelError(f"this simulation has no model to stand in for {spec.name}")
        model.loads += 1
        yield model.backend(spec)

    async def connect(uri: str) -> Driver:
        return _CrashingDriver(uri, crash_after)

    async def fits(*_: Collection[ModelSpec]) -> None:
        return None

    settings = msgspec.structs.replace(
        real_settings(
            lambda: EPOCH + anyio.current_time(), ttl, quota, trace_budget, tracer_provider=tracer_provider
        ),
        open_backend=open_backend,
        why_unusable=lambda _: None,
        why_refused=fits,
        simulated=True,
        keep_prompts=keep_prompts,
    )
    try:
        async with boot(path, root, cells, settings, connect) as colony:
            yield colony
    except BaseExceptionGroup as group:
        if group.split(Crash)[1]:
            raise
        raise Crash from None  # Several tasks crashed at once.


def expand(root: RootTarget, *, cells: Iterable[type[Cell]] = ()) -> tuple[dict[str, Cell], list[EdgeView]]:
    """Return the cells, by path, and the edges that a root document stands for. Nothing is started.

    Raises `MutationRejected` as the door would.
    """
    plan = plan_offline(read_root(root), cells, {}, lambda _: None)
    if faults := plan.faults.ranked():
        raise MutationRejected(Receipt(None, "rejected", 0, "", faults))
    changes = plan.changes()
    built = {node.path: plan.cells[node.id] for _, node in changes.nodes if node and not node.is_hive}
    return built, [EdgeView.of(edge) for edge in changes.drawn]


def run(main: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Run an async function on trio, with a clock that jumps ahead whenever every task is waiting."""
    import trio.testing

    return trio.run(main, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))
