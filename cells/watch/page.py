"""What the watch adds to the page and to /metrics."""

from collections.abc import Iterator
from typing import get_args, get_type_hints

from cells.alerts.conditions import Sense
from cells.alerts.gate.formatting import place
from cells.alerts.gate.incidents import FLAPS, Incident
from cells.alerts.gate.store import INCIDENTS
from cells.alerts.messages import Alert, Finding, Investigation, Observation, Outcome, Vote
from cells.alerts.outbox import MAX_ITEMS
from cells.alerts.sinks.push import OUTBOX
from cells.watch.sentinel.cell import SENSES
from cells.words import counted
from colony.page import (
    Badge,
    Block,
    Count,
    Entry,
    Extension,
    Gauge,
    Panel,
    Record,
    Time,
    Tone,
    Value,
    Verbatim,
)

_READ, _SHOWN = 200, 20
_TONES: dict[str, Tone] = {"trouble": "bad", "harmless": "good", "failed": "warn"}


async def incidents(record: Record) -> list[Entry]:
    """List those that need the operator first, and the newest first among equals."""
    found = [
        (gate, incident)
        for gate in record.paths_of("gate")
        for incident in await record.ledger.scan(gate, INCIDENTS, limit=_READ, reverse=True)
    ]
    found.sort(key=lambda each: (("bad", "warn", "plain", "good").index(_badge(each[1]).tone), -each[1].last))
    return [
        Entry(
            f"{gate}-{x.number}",
            _badge(x),
            x.flag.summary,
            f"#{x.number} · {counted(x.flags, 'flag')}",
            x.last,
            list(_blocks(x)),
            opened=place == 0 and x.recovered is None,
        )
        for place, (gate, x) in enumerate(found[:_SHOWN])
    ]


def _badge(incident: Incident) -> Badge:
    if incident.ignored:
        return Badge("ignored")
    if incident.failures >= FLAPS and not incident.closed:
        return Badge("flapping", "warn")
    if incident.recovered:
        return Badge("over", "good")
    if incident.acked:
        return Badge("acknowledged")
    if any(fact.is_open for fact in incident.facts):
        return Badge(incident.severity, "bad" if incident.severity == "critical" else "warn")
    if incident.cleared >= incident.flags:
        return Badge("nothing wrong", "good")
    return Badge("inconclusive" if incident.finding else "not judged")


def _blocks(incident: Incident) -> Iterator[Block]:
    flag, finding = incident.flag, incident.finding
    quotes: list[tuple[Value, ...]] = [(x.line or "", Verbatim(x.text)) for x in flag.quotes[:12]]
    yield Block(f"Evidence · {flag.file or flag.source}", (), quotes)
    if others := [fact for fact in incident.facts if not fact.is_about(flag)]:
        rows: list[tuple[Value, ...]] = [(Time(x.last), x.count, x.flag.summary) for x in others]
        yield Block("Other facts", ("Last", "Times", "What"), rows)
    if finding:
        head = ("Seat", "Round", "Verdict", "Belief", "Line", "Remark") if finding.votes else ()
        yield Block(f"Council · {finding.outcome} · {finding.reason}", head, [*map(_vote, finding.votes)])
    if finding and finding.investigation:
        yield from _investigation(finding.investigation)
    yield Block("Latest steps", (), [(Time(at), what) for at, what in incident.trail[-5:]])


def _investigation(found: Investigation) -> Iterator[Block]:
    def rows(*seen: Observation) -> list[tuple[Value, ...]]:
        return [(Time(x.at), place(x), Verbatim(x.text), x.note) for x in seen]

    if found.cause:
        yield Block(
            f"{'Likely' if found.is_likely else 'Possible'} cause · {found.belief:.0%}", (), rows(found.cause)
        )
        said = {
            "A model explains": found.explanation,
            "Next": found.next_check,
            "A model suggests": found.advice,
        }
        yield Block("What to make of it", (), [(who, text) for who, text in said.items() if text])
    if len(found.timeline) > 1:
        yield Block("Timeline", (), rows(*found.timeline))


def _vote(vote: Vote) -> tuple[Value, ...]:
    verdict = Badge(vote.verdict, _TONES.get(vote.verdict, "plain"))
    belief = "" if vote.belief is None else f"{vote.belief:.0%}"
    return vote.seat, vote.round, verdict, belief, vote.cites or "", vote.remark


async def _senses(record: Record) -> list[Sense]:
    return [x for path in record.paths_of("sentinel") for x in await record.ledger.scan(path, SENSES)]


async def sources(record: Record) -> list[Entry]:
    senses = await _senses(record)
    entries = [Entry(x.source, Badge("blind", "bad"), x.source, x.blind, x.looked) for x in senses if x.blind]
    if rows := [(Time(x.looked), x.source) for x in senses if not x.blind]:
        listing = Block("", ("Last look", "Source"), rows[:100])
        entries.append(Entry("read", Badge("read", "good"), counted(len(rows), "source"), blocks=[listing]))
    return entries


async def _sight(record: Record) -> dict[tuple[str, ...], float]:
    blind = [sense.blind is not None for sense in await _senses(record)]
    return {("blind",): blind.count(True), ("read",): blind.count(False)}


async def _outbox(record: Record) -> dict[tuple[str, ...], float]:
    statuses = [
        push.status
        for path in record.paths_of("push")
        for push in await record.ledger.scan(path, OUTBOX, limit=MAX_ITEMS)
    ]
    return {(status,): statuses.count(status) for status in ("waiting", "sent", "refused")}


def _outcome(finding: Finding) -> str:
    return finding.outcome


def _severity(alert: Alert) -> str:
    return alert.severity


_SEVERITIES = get_args(get_type_hints(Alert)["severity"])

extension = Extension(
    panels=[
        Panel("Incidents", "gate", incidents, "Nothing has been flagged."),
        Panel("Sources", "sentinel", sources, "No source has been read yet."),
    ],
    counts=[
        Count("colony_council_exits", "Sittings", ("council",), Finding, "exit", get_args(Outcome), _outcome),
        Count(
            "colony_deliveries", "Alerts let through", ("gate",), Alert, "severity", _SEVERITIES, _severity
        ),
    ],
    gauges=[
        Gauge("colony_sources", "Sources of the watch", "sentinel", ["state"], _sight),
        Gauge("colony_outbox_messages", "The latest pushes", "push", ["status"], _outbox),
    ],
)
