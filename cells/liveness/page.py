"""What the bridge and the liveness cells add to the page, to `colony status` and to /metrics."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, get_args

from cells.alerts.redaction import redact
from cells.liveness.bridge.messages import PeerStatus
from cells.liveness.bridge.session import STATUSES
from cells.liveness.peer_record import PeerRecord
from cells.liveness.pulse import OUTLETS, Outlet
from cells.liveness.siblings import SIBLINGS
from cells.liveness.standings import Standing, last_work
from colony import Table, seconds
from colony.page import Badge, Entry, Extension, Gauge, Panel, Record, Time, Value
from colony.views import NodeView
from colony.words import counted

RowT = TypeVar("RowT")
Samples = dict[tuple[str, ...], float]

_ORDER: list[Standing] = ["silent", "unknown", "alive"]


async def _rows(record: Record, cell_type: str, table: Table[RowT]) -> list[RowT]:
    return [row for path in record.paths_of(cell_type) for row in await record.ledger.scan(path, table)]


def _nodes(record: Record, cell_type: str) -> list[NodeView]:
    return [node for node in record.graph.nodes if node.type == cell_type]


def _why_outdated(record: Record, node: NodeView, written: float | None = None) -> str:
    """Say why a cell's row may be out of date. Pass `written` if the cell rewrites it once per `every`."""
    if record.health is None:
        return "the colony is not running, or does not answer"
    if any(x.path == node.path and x.state == "dormant" for x in record.health.troubled):
        return f"{node.path} is dormant"
    try:
        every = seconds(node.params.get("every", "1m"))
    except ValueError:  # The param is a ${VAR} placeholder.
        every = 86400.0
    is_overdue = written is not None and record.now - written > 2 * every + 60
    return f"{node.path} is overdue" * is_overdue


async def _siblings(record: Record) -> list[Entry]:
    entries = []
    for node in _nodes(record, "siblings"):
        rows = sorted(await record.ledger.scan(node.path, SIBLINGS), key=lambda x: _ORDER.index(x.standing))
        entries += [_sibling(node, x, _why_outdated(record, node, x.looked)) for x in rows]
        unseen = set(node.params.get("siblings", ())) - {x.node for x in rows}
        why = _why_outdated(record, node) or "it has not been checked yet"
        entries += [
            Entry(f"{node.path}-{x}", Badge("NOT LOOKING", "warn"), x, why, needs_operator=True)
            for x in sorted(unseen)
        ]
    return entries


def _sibling(node: NodeView, sibling: PeerRecord, outdated: str) -> Entry:
    last, is_alive = last_work(sibling.signs), sibling.standing == "alive"
    if not is_alive:
        badge = Badge(sibling.standing.upper(), "bad" if sibling.standing == "silent" else "warn")
    else:
        badge = Badge("NOT LOOKING", "warn") if outdated else Badge("alive", "good")
    note: list[Value] = [
        outdated,
        Time(last, "last work") if last else "no work seen",
        *(f"{sign}: {detail}" for sign, detail in sibling.evidence().items() if not is_alive),
        f"relaunched {counted(len(sibling.relaunches), 'time')}" * bool(sibling.relaunches),
        "its relaunches are used up" * sibling.gave_up,
        Time(sibling.looked, "last look"),
    ]
    return Entry(
        f"{node.path}-{sibling.node}",
        badge,
        sibling.node,
        note,
        link={"cell": node.path},
        needs_operator=badge.tone != "good",
    )


async def _peers(record: Record) -> list[Entry]:
    return [
        _peer(node, x, _why_outdated(record, node))
        for node in _nodes(record, "bridge")
        for x in sorted(await record.ledger.scan(node.path, STATUSES), key=lambda x: not x.trouble)
    ]


def _peer(node: NodeView, peer: PeerStatus, outdated: str) -> Entry:
    trouble = outdated or redact(peer.trouble or "")
    if trouble:
        badge = Badge("CUT OFF", "bad")
    elif peer.retries or peer.heard_at is None:
        badge = Badge("NO REPLY", "warn")
    else:
        badge = Badge("ok")  # Not green: a peer that has died with no mail waiting for it looks the same.
    note: list[Value] = [
        "never heard" if peer.heard_at is None else Time(peer.heard_at, "last heard"),
        f"{counted(peer.staged, 'message')} waiting" * bool(peer.staged),
        trouble,
    ]
    return Entry(
        f"{node.path}-{peer.peer}",
        badge,
        peer.peer,
        note,
        link={"cell": node.path},
        needs_operator=bool(trouble or (peer.retries and peer.staged)),
    )


async def _pulse(record: Record) -> list[Entry]:
    entries = []
    for node in _nodes(record, "pulse"):
        outlets = await record.ledger.scan(node.path, OUTLETS)
        idle = any(x.name == "work" and x.trouble for x in outlets)
        for x in outlets:
            withheld = "a cell that it monitors is idle" * (idle and x.name != "work")
            entries.append(_outlet(node, x, withheld or _why_outdated(record, node, x.at)))
    return entries


def _outlet(node: NodeView, outlet: Outlet, stopped: str) -> Entry:
    if stopped or outlet.trouble:
        badge = Badge("NO BEAT" if stopped else "FAILING", "bad")
    else:
        badge = Badge("ok", "good")
    return Entry(
        f"{node.path}-{outlet.name}",
        badge,
        outlet.name,
        (stopped, outlet.trouble or ""),
        outlet.at,
        link={"cell": node.path},
        needs_operator=badge.tone == "bad",
    )


async def _status_json(record: Record) -> dict[str, object]:
    siblings = [
        {
            "node": x.node,
            "standing": x.standing,
            "last_work": last_work(x.signs),
            "looked": x.looked,
            "signs": x.evidence(),
            "relaunches": x.relaunches,
        }
        for x in sorted(await _rows(record, "siblings", SIBLINGS), key=lambda x: _ORDER.index(x.standing))
    ]
    peers = sorted(await _rows(record, "bridge", STATUSES), key=lambda x: not x.trouble)
    return {name: rows for name, rows in (("siblings", siblings), ("peers", peers)) if rows}


async def _standings(record: Record) -> Samples:
    rows = await _rows(record, "siblings", SIBLINGS)
    return {(x.node, standing): x.standing == standing for x in rows for standing in get_args(Standing)}


async def _outlets(record: Record) -> Samples:
    return {(x.name,): x.trouble is None for x in await _rows(record, "pulse", OUTLETS)}


def _by_peer(value: Callable[[PeerStatus], float]) -> Callable[[Record], Awaitable[Samples]]:
    async def read(record: Record) -> Samples:
        return {(x.peer,): value(x) for x in await _rows(record, "bridge", STATUSES)}

    return read


extension = Extension(
    panels=[
        Panel("Siblings", "siblings", _siblings, "No sibling has been checked yet."),
        Panel("Bridge", "bridge", _peers, "It has not started yet."),
        Panel("Pulse", "pulse", _pulse, "It has not sent a beat yet."),
    ],
    status_json=_status_json,
    gauges=[
        Gauge("colony_sibling", "1 for a sibling's standing", "siblings", ["node", "standing"], _standings),
        Gauge("colony_pulse_up", "Whether the last beat was sent", "pulse", ["outlet"], _outlets),
        Gauge(
            "colony_peer_up",
            "Whether frames can be sent",
            "bridge",
            ["peer"],
            _by_peer(lambda x: not x.trouble),
        ),
        Gauge(
            "colony_peer_staged_messages",
            "Messages that the peer has not yet confirmed",
            "bridge",
            ["peer"],
            _by_peer(lambda x: x.staged),
        ),
    ],
)
