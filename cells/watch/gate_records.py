"""Read incidents, pushes and mutes from a watch's colony.db, whether or not it is running."""

from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, field, structs

from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.mute_patterns import Ignored
from cells.alerts.gate.store import CURRENT, IGNORED, INCIDENTS, MUTES, SENT
from cells.alerts.messages import Alert
from cells.alerts.outbox import OutboxItem
from cells.alerts.sinks.push import OUTBOX, PushItem
from cells.alerts.source_status import SourceStatus
from cells.watch.config_file import NoWatch
from cells.watch.gate_wiring import Sinks, sends_for, sinks_of_gate
from cells.watch.sentinel.cell import MAX_SOURCES, SENSES
from colony import ColonyError, Ledger, Table, open_ledger
from colony.views import GraphView

RowT = TypeVar("RowT")

_ROWS_PER_READ = 100
"""Kept small, because the rows of one read are decoded on the event loop."""


class Records(Struct):
    """The stored data of one gate and its sinks."""

    gate: str = ""
    sinks: Sinks = field(default_factory=Sinks)
    incidents: list[Incident] = []
    pushes: list[PushItem] = []
    mutes: dict[str, float] = {}
    ignored: list[Ignored] = []
    senses: list[SourceStatus] = []
    alerts: list[Alert] = []


class _ChatItem(OutboxItem, kw_only=True):
    """A row of a telegram cell's outbox. The watch may not import the agent's cells."""

    to: dict[str, Any]
    text: str
    severity: Any = "reply"
    keys: list[str] | None = None
    at: float | None = None

    def as_push(self, at: float) -> PushItem:
        alert = Alert(0, at, self.severity, self.text.partition("\n")[0], self.text, keys=self.keys or [])
        progress = {x.name: getattr(self, x.name) for x in structs.fields(OutboxItem)}
        return PushItem(f"chat {self.to['chat']}", alert, **progress)


_CHAT_OUTBOX = Table("outbox", _ChatItem, key="serial")


def path_in(graph: GraphView, kind: str, wanted: str | None = None) -> str:
    """Return the path of the colony's one cell of this type, or check the one that is `wanted`."""
    paths = [node.path for node in graph.nodes if node.type == kind]
    if not paths:
        raise NoWatch(f"this colony has no {kind}; `colony run watch` starts a watch")
    if wanted is not None:
        if (path := f"/{wanted.strip('/')}") not in paths:
            raise ColonyError(f"there is no {kind} at {wanted!r:.200}, only at {' and '.join(paths)}")
        return path
    if len(paths) > 1:
        advice = "name one with --gate" if kind == "gate" else "give each watch a colony.db of its own"
        raise ColonyError(f"this colony has a {kind} at {' and '.join(paths)}; {advice}")
    return paths[0]


async def path_of(db: Path, kind: str) -> str:
    async with open_ledger(db) as ledger:
        return path_in(await ledger.graph(), kind)


async def read_records(db: Path, gate: str | None = None) -> Records:
    async with open_ledger(db) as ledger:
        graph = await ledger.graph()
        path = path_in(graph, "gate", gate)
        found = await read_gate(ledger, graph, path, await read_incidents(ledger, path))
        found.alerts = await read_alerts(ledger, path)
        for node in (x for x in graph.nodes if x.type == "sentinel"):
            found.senses += await ledger.scan(node.path, SENSES, limit=MAX_SOURCES)
    return found


async def read_gate(ledger: Ledger, graph: GraphView, gate: str, incidents: list[Incident]) -> Records:
    """Return the gate's records with these incidents. `senses` and `alerts` are left empty."""
    return Records(
        gate,
        sinks_of_gate(graph, gate),
        incidents,
        await read_pushes(ledger, graph, gate),
        await read_mutes(ledger, gate),
        await ledger.scan(gate, IGNORED),
    )


async def read_incidents(ledger: Ledger, gate: str) -> list[Incident]:
    return await _all_rows(ledger, gate, INCIDENTS, lambda x: x.number)


async def read_neighbours(ledger: Ledger, gate: str, number: int) -> list[Incident]:
    """Return at least this incident and the ones of its key before and after it, as far as they are kept."""

    async def with_number(wanted: int | None) -> list[Incident]:
        rows = await ledger.scan(gate, INCIDENTS, after=wanted - 1, limit=1) if wanted else []
        return [x for x in rows if x.number == wanted]

    for incident in await with_number(number):
        # A reverse scan that starts just after the key returns the key's own row first.
        current = await ledger.scan(
            gate, CURRENT, after=f"{incident.flag.key}\x01"[:1024], limit=1, reverse=True
        )
        if [x.number for x in current] == [number]:
            return [*await with_number(incident.follows), incident]
    return await read_incidents(ledger, gate)


async def read_alerts(ledger: Ledger, gate: str) -> list[Alert]:
    return [sent.alert for sent in await _all_rows(ledger, gate, SENT, lambda x: x.serial)]


async def read_mutes(ledger: Ledger, gate: str) -> dict[str, float]:
    return {row.pattern: row.until for row in await ledger.scan(gate, MUTES)}


async def read_pushes(ledger: Ledger, graph: GraphView, gate: str) -> list[PushItem]:
    """Return the outboxes of the gate's sinks, each oldest first, whether or not an edge leads there."""
    pushes: list[PushItem] = []
    for node in (x for x in graph.nodes if sends_for(x, gate)):
        if node.type == "push":
            pushes += await _all_rows(ledger, node.path, OUTBOX, lambda x: x.serial)
        elif node.type == "telegram":
            items = await _all_rows(ledger, node.path, _CHAT_OUTBOX, lambda x: x.serial)
            pushes += [x.as_push(x.at) for x in items if x.at is not None]
    return pushes


def incident_pages(ledger: Ledger, gate: str) -> AsyncIterator[list[Incident]]:
    return _pages(ledger, gate, INCIDENTS, lambda x: x.number)


async def _all_rows(ledger: Ledger, path: str, table: Table[RowT], key: Callable[[RowT], int]) -> list[RowT]:
    return [row async for page in _pages(ledger, path, table, key) for row in page]


async def _pages(
    ledger: Ledger, path: str, table: Table[RowT], key: Callable[[RowT], int]
) -> AsyncIterator[list[RowT]]:
    page = await ledger.scan(path, table, limit=_ROWS_PER_READ)
    yield page
    while len(page) == _ROWS_PER_READ:
        yield (page := await ledger.scan(path, table, after=key(page[-1]), limit=_ROWS_PER_READ))
