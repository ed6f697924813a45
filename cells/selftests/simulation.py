"""Simulate a colony on a virtual clock, with its real edges, sentinels and gates, and stubs for the rest."""

import inspect
import time
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import msgspec

from cells.agent.messages import Remembered, TurnEnded
from cells.agent.telegram.cell import Telegram
from cells.alerts.gate.cell import Gate
from cells.alerts.gate.policy import after_quiet_hours
from cells.alerts.messages import Alert
from cells.alerts.sinks.console import Console
from cells.alerts.sinks.push import Push
from cells.basic.relay import Relay
from cells.selftests.clock import Clock
from cells.watch.sentinel.cell import Sentinel
from colony import Cell, Colony, Context, Message, Tune, handler, open_colony
from colony.paths import seen_from
from colony.views import EdgeView

HORIZON = 60 * 86400.0


class ColonyDesign(NamedTuple):
    cells: dict[str, Cell]
    edges: list[EdgeView]


class Cue(Message):
    """Tells a stub to emit a message."""

    route: str
    fields: dict[str, Any]


class SelftestSimulation:
    def __init__(
        self, design: ColonyDesign, colony: Colony, clock: Clock, received: list[tuple[str, str, Message]]
    ) -> None:
        self.colony, self.clock, self.began = colony, clock, clock.now
        self.received = received
        """What the stubs received: the stub's path, the sender, and the message."""
        self._design = design

    async def emit_from_all(self, kind: type[TurnEnded | Remembered]) -> None:
        for path, cell in self._design.cells.items():
            if kind in cell.emits:
                await self.emit(path, kind())

    async def emit(self, path: str, message: Message) -> None:
        await self.colony.tell(path, Cue(type(message).__name__, msgspec.to_builtins(message)))

    async def until_alert(
        self, words: str, failure: Callable[[], Awaitable[object]] | None = None
    ) -> str | None:
        """Repeat `failure` until an alert with these words reaches a working sink. Return that sink."""
        while (elapsed := self.clock.now - self.began) < HORIZON:
            if failure:
                await failure()
            await self.colony.wait_idle()
            for path, sender, alert in self.received:
                matches = isinstance(alert, Alert) and words in alert.teaser + alert.text
                if matches and _delivers(path, self._design.cells[path], sender):
                    return path
            soonest = self.colony.next_due or self.clock.now + max(elapsed, 3600)
            # Jump further each time, or simulating two months of checks would take minutes.
            jump = self.clock.now + 1 + elapsed / 25 * (elapsed > 3600)
            self.clock.now = max(soonest, min([jump, *self._ends_of_quiet_hours()]))
        return None

    def _ends_of_quiet_hours(self) -> Iterator[float]:
        """A time jump must not skip the short period in which a gate may send."""
        for cell in self._design.cells.values():
            if (
                isinstance(cell, Gate)
                and (end := after_quiet_hours(cell.policy(), self.clock.now)) > self.clock.now
            ):
                yield end


def _delivers(path: str, sink: Cell, sender: str) -> bool:
    match sink:
        case Console():
            return sink.enabled and sender == seen_from(path, sink.gate)
        case Push():
            return bool(sink.urls) and sender == seen_from(path, sink.gate)
        case Telegram():
            return bool(sink.audience()) and sender == seen_from(path, sink.gate)
    return True


@asynccontextmanager
async def open_simulation(
    design: ColonyDesign, replacements: dict[str, Cell]
) -> AsyncIterator[SelftestSimulation]:
    """Run a simulation in which `replacements` replace the cells at their paths."""
    received: list[tuple[str, str, Message]] = []
    kinds = dict.fromkeys(map(type, design.cells.values()))
    stubs = {kind: _stub(kind, place, received) for place, kind in enumerate(kinds)}
    clock = Clock(time.time())
    async with open_colony(clock=clock) as colony:
        for path, cell in design.cells.items():
            real = isinstance(cell, Gate | Relay | Sentinel)
            await colony.spawn(path, replacements.get(path) or (cell if real else stubs[type(cell)]()))
        edges = [
            msgspec.to_builtins(edge) | {"from": edge.source[1:], "to": edge.target[1:]}
            for edge in design.edges
            if not edge.target.startswith("/colony/")
        ]
        if edges:
            await colony.apply({"diff": {"add_edges": edges}})
        yield SelftestSimulation(design, colony, clock, received)


def _stub(kind: type[Cell], place: int, received: list[tuple[str, str, Message]]) -> type[Cell]:
    """It handles and emits what the original does, so that every edge carries the same."""

    def listener(message_type: type[Message]) -> Any:
        async def listen(self: Cell, message: Message, ctx: Context[None]) -> None:
            received.append((ctx.path, ctx.sender or "", message))

        listen.__annotations__["message"] = message_type
        return handler(listen)

    @handler
    async def cue(self: Cell, order: Cue, ctx: Context[None]) -> None:
        ctx.emit_plain(order.route, order.fields)

    members = {f"hear_{message.__name__}": listener(message) for message in _handled_by(kind)}
    return type(f"StandIn{place}", (Cell,), members | {"cue": cue, "emits": kind.emits})


def _handled_by(kind: type[Cell]) -> Iterator[type[Message]]:
    if kind.tunable:
        yield Tune
    for name, method in inspect.getmembers(kind, inspect.iscoroutinefunction):
        if not name.startswith("_") and (names := list(inspect.signature(method).parameters)[1:]):
            taken = typing.get_type_hints(method).get(names[0])
            if isinstance(taken, type) and issubclass(taken, Message):
                yield taken
