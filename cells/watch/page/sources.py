"""The panel of sources: which are looked at, and what is wrong with each."""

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
    sense: SourceStatus
    sight: SourceHealth
    why: str = ""
    """Why it is not looked at."""


async def read_sources(record: Record) -> list[SourceState]:
    found = []
    for sentinel in record.paths_of("sentinel"):
        senses = await record.ledger.scan(sentinel, SENSES, limit=MAX_SOURCES)
        stopped = {cell: _why_stopped(record, cell, sentinel) for cell in {x.cell for x in senses}}
        for sense in senses:
            seen, why = sight(sense, record.now), stopped[sense.cell]
            if seen == "NOT LOOKING" and not why:
                why = f"{sense.cell or 'its sender'} has stopped reporting"
            found.append(SourceState(sentinel, sense, "NOT LOOKING" if why else seen, why))
    return found


def _why_stopped(record: Record, cell: str, sentinel: str) -> str:
    """Return what is known to stop a cell's looks, before any of them is overdue."""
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
    ungated = {x for x in record.paths_of("sentinel") if gates.isdisjoint(sinks_of(record.graph, [x]))}
    entries = [cut_off_entry(x, f"no edge leads from {x} to a gate", x) for x in sorted(ungated) if gates]
    entries += [*_not_looking(record, sources), *_never_reported(record, sources)]
    entries += [
        _entry(x, x.sentinel in ungated) for its in ("BLIND", "FAILING") for x in sources if x.sight == its
    ]
    entries.sort(key=lambda x: not x.needs_operator)
    well = [_entry(x, False) for x in sources if x.sight == "ok"]
    if record.everything or (len(entries) <= _MAX_IN_TROUBLE and len(well) <= _MAX_OK):
        return Listing([*entries, *well])
    if len(entries) > _MAX_IN_TROUBLE:
        note = f"Left out: {len(entries) - _MAX_IN_TROUBLE:,} more in trouble, {len(well):,} that are ok."
        return Listing(entries[:_MAX_IN_TROUBLE], note, command="colony status --all")
    note = f"Left out: {len(well) - _MAX_OK:,} more that are ok."
    return Listing([*entries, *well[:_MAX_OK]], note, command="colony status --all")


def _entry(source: SourceState, ungated: bool) -> Entry:
    """Trouble that has become an incident needs the operator as that, where it can be acknowledged."""
    sense, failing = source.sense, list(source.sense.failing.values())
    is_incident = bool(failing) and all(x.flagged for x in failing) and not ungated
    return Entry(
        f"{source.sentinel}-{sense.source}",
        Badge(source.sight, _TONES[source.sight]),
        sense.source,
        facts_of(sense),
        sense.looked,
        link={"find": "incidents", "cell": sense.source},
        needs_operator=source.sight != "ok" and not is_incident,
    )


def _not_looking(record: Record, sources: list[SourceState]) -> Iterator[Entry]:
    """Sources that have stopped for one reason share an entry."""
    groups = defaultdict[str, list[SourceState]](list)
    for x in sources:
        if x.sight == "NOT LOOKING":
            groups[f"{x.sentinel}-{x.sense.source}" if record.everything else x.why].append(x)
    for key, group in groups.items():
        names, more = [x.sense.source for x in group[:_NAMES_IN_A_TITLE]], len(group) - _NAMES_IN_A_TITLE
        looked = max(x.sense.looked for x in group)
        note: list[Value] = [group[0].why, Time(looked, "last look")]
        if troubled := [x.sense for x in group if x.sense.blind or x.sense.failing]:
            first = troubled[0]
            note.append(f"{first.source} was {sight(first, first.looked)}: {facts_of(first)[0]}")
            note.append(f"{len(troubled) - 1:,} more were in trouble" * (len(troubled) > 1))
        title = ", ".join(names) + f" and {more:,} more" * (more > 0)
        meant = record.now - looked > _DAY and all(_was_removed(record, x.sense.cell) for x in group)
        yield Entry(
            key, Badge("NOT LOOKING", "plain" if meant else "bad"), title, note, needs_operator=not meant
        )


def _never_reported(record: Record, sources: list[SourceState]) -> Iterator[Entry]:
    sentinels, cells = set(record.paths_of("sentinel")), {x.sense.cell for x in sources}
    configured = [x.path for x in record.graph.nodes if _has_sources(x)]
    # Reports may come through another cell, such as a relay.
    unclaimed = {x.sentinel for x in sources if x.sight != "NOT LOOKING" and x.sense.cell not in configured}
    for path in (x for x in configured if x not in cells):
        reached = sentinels & sinks_of(record.graph, [path])
        if reached.isdisjoint(unclaimed):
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
