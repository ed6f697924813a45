"""The panel of sources: which are being read, and what is wrong with each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from cells.alerts.gate.stuck import sinks_of
from cells.alerts.source_status import SourceStatus
from cells.watch.formatting import SourceHealth, facts_of, sight
from cells.watch.page.gates import cut_off_entry
from cells.watch.sentinel.cell import MAX_SOURCES, SENSES
from cells.watch.sources.logfile import journal_is_the_log
from colony.page import Badge, Entry, Listing, Panel, Record, Time, Tone, Value
from colony.views import NodeView

_MAX_IN_TROUBLE = 50
_MAX_OK = 20
_DAY = 86400
_NAMES_IN_A_TITLE = 3
_TONES: dict[SourceHealth, Tone] = {"NOT LOOKING": "bad", "BLIND": "bad", "FAILING": "warn", "ok": "good"}
_LISTS_OF_SOURCES = {
    "endpoints": ("http", "prometheus", "tcp", "certificates"),
    "freshness": ("files",),
    "commands": ("checks",),
    "pings": ("jobs",),
}


class SourceState(Struct, frozen=True):
    sentinel: str
    status: SourceStatus
    health: SourceHealth
    why: str = ""
    """Why the source is not being read."""


async def read_sources(record: Record) -> list[SourceState]:
    found = []
    for sentinel in record.paths_of("sentinel"):
        statuses = await record.ledger.scan(sentinel, SENSES, limit=MAX_SOURCES)
        stopped = {cell: _why_stopped(record, cell, sentinel) for cell in {x.cell for x in statuses}}
        for status in statuses:
            health, why = sight(status, record.now), stopped[status.cell]
            if health == "NOT LOOKING" and not why:
                why = f"{status.cell or 'its sender'} has stopped reporting"
            found.append(SourceState(sentinel, status, "NOT LOOKING" if why else health, why))
    return found


def _why_stopped(record: Record, cell: str, sentinel: str) -> str:
    """Return a known reason why a cell cannot report, or "". This shows before a reading is overdue."""
    if record.health is None:
        return "the colony is not running, or does not answer"
    if _was_removed(record, cell):
        return f"{cell} was removed"
    if cell and sentinel not in sinks_of(record.graph, [cell]):
        return f"no edge leads from {cell} to {sentinel}"
    if record.health.disk_full:
        return "the colony's disk is full"
    dormant = (x.path for x in record.health.troubled if x.state == "dormant" and x.path in (cell, sentinel))
    return next((f"{path} is dormant" for path in dormant), "")


def _was_removed(record: Record, cell: str) -> bool:
    return bool(cell) and all(x.path != cell for x in record.graph.nodes)


async def _read(record: Record) -> Listing:
    sources, gates = await read_sources(record), set(record.paths_of("gate"))
    without_gate = {x for x in record.paths_of("sentinel") if gates.isdisjoint(sinks_of(record.graph, [x]))}
    entries = [
        cut_off_entry(x, f"no edge leads from {x} to a gate", x) for x in sorted(without_gate) if gates
    ]
    entries += [*_not_looking(record, sources), *_never_reported(record, sources)]
    entries += [
        _entry(x, x.sentinel in without_gate)
        for health in ("BLIND", "FAILING")
        for x in sources
        if x.health == health
    ]
    entries.sort(key=lambda x: not x.needs_operator)
    healthy = [_entry(x, False) for x in sources if x.health == "ok"]
    if record.everything or (len(entries) <= _MAX_IN_TROUBLE and len(healthy) <= _MAX_OK):
        return Listing([*entries, *healthy])
    if len(entries) > _MAX_IN_TROUBLE:
        note = f"Left out: {len(entries) - _MAX_IN_TROUBLE:,} more in trouble, {len(healthy):,} that are ok."
        return Listing(entries[:_MAX_IN_TROUBLE], note, command="colony status --all")
    note = f"Left out: {len(healthy) - _MAX_OK:,} more that are ok."
    return Listing([*entries, *healthy[:_MAX_OK]], note, command="colony status --all")


def _entry(source: SourceState, without_gate: bool) -> Entry:
    """Once a failure is an incident, only the incident needs the operator: it can be acknowledged."""
    status, failing = source.status, list(source.status.failing.values())
    is_incident = bool(failing) and all(x.flagged for x in failing) and not without_gate
    return Entry(
        f"{source.sentinel}-{status.source}",
        Badge(source.health, _TONES[source.health]),
        status.source,
        facts_of(status),
        status.looked,
        link={"find": "incidents", "cell": status.source},
        needs_operator=source.health != "ok" and not is_incident,
    )


def _not_looking(record: Record, sources: list[SourceState]) -> Iterator[Entry]:
    """Sources that have stopped for one reason share an entry."""
    groups = defaultdict[str, list[SourceState]](list)
    for x in sources:
        if x.health == "NOT LOOKING":
            groups[f"{x.sentinel}-{x.status.source}" if record.everything else x.why].append(x)
    for key, group in groups.items():
        names, more = [x.status.source for x in group[:_NAMES_IN_A_TITLE]], len(group) - _NAMES_IN_A_TITLE
        looked = max(x.status.looked for x in group)
        note: list[Value] = [group[0].why, Time(looked, "last look")]
        if troubled := [x.status for x in group if x.status.blind or x.status.failing]:
            first = troubled[0]
            note.append(f"{first.source} was {sight(first, first.looked)}: {facts_of(first)[0]}")
            note.append(f"{len(troubled) - 1:,} more had trouble" * (len(troubled) > 1))
        title = ", ".join(names) + f" and {more:,} more" * (more > 0)
        removed_long_ago = record.now - looked > _DAY and all(
            _was_removed(record, x.status.cell) for x in group
        )
        yield Entry(
            key,
            Badge("NOT LOOKING", "plain" if removed_long_ago else "bad"),
            title,
            note,
            needs_operator=not removed_long_ago,
        )


def _never_reported(record: Record, sources: list[SourceState]) -> Iterator[Entry]:
    sentinels, cells = set(record.paths_of("sentinel")), {x.status.cell for x in sources}
    configured = [x.path for x in record.graph.nodes if _has_sources(x)]
    # Reports may come through another cell, such as a relay.
    relayed_to = {
        x.sentinel for x in sources if x.health != "NOT LOOKING" and x.status.cell not in configured
    }
    for path in (x for x in configured if x not in cells):
        reached = sentinels & sinks_of(record.graph, [path])
        if reached.isdisjoint(relayed_to):
            why = "it has not reported yet" if reached else f"no edge leads from {path} to a sentinel"
            yield Entry(
                path, Badge("NOT LOOKING", "bad"), path, why, link={"cell": path}, needs_operator=True
            )


def _has_sources(node: NodeView) -> bool:
    params: Mapping[str, object] = node.params
    match node.type:
        case "log-file":
            return not journal_is_the_log() if params.get("paths") is None else bool(params["paths"])
        case "journal" if params.get("enabled") is not None:
            return bool(params["enabled"])
        case "journal":
            return bool(params.get("directory") or params.get("units")) or journal_is_the_log()
        case "machine":
            return any(params.get(x, x == "memory") for x in ("memory", "disks", "gpu", "processes"))
    return any(map(params.get, _LISTS_OF_SOURCES.get(node.type, ())))


panel = Panel("Sources", "sentinel", _read, "No source has reported.")
