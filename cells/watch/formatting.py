"""Format the watch's records as text, for `colony show` and `colony why`. No I/O."""

from collections.abc import Iterable, Iterator
from typing import Literal

from cells.alerts.gate.formatting import full_text, standing
from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.mute_patterns import Ignored, as_pattern, matches, normal
from cells.alerts.sinks.base import headline
from cells.alerts.source_status import SourceStatus
from cells.text import moment, short_line, span
from cells.watch.delivery_status import Deliveries, push_line
from cells.watch.gate_records import Records
from colony import ColonyError
from colony.words import counted

_MAX_INCIDENTS_SHOWN = 20

SourceHealth = Literal["ok", "FAILING", "BLIND", "NOT LOOKING"]


def sight(sense: SourceStatus, now: float) -> SourceHealth:
    if now - sense.looked > 2 * sense.every + 60:
        return "NOT LOOKING"
    return "BLIND" if sense.blind else "FAILING" if sense.failing else "ok"


def facts_of(sense: SourceStatus) -> list[str]:
    failing = [each.summary for each in sense.failing.values()]
    facts = [sense.blind] if sense.blind else failing[:3]
    facts += [f"and {len(failing) - 3:,} more"] * (len(failing) > 3 and not sense.blind)
    facts += [counted(sense.lines, "line")] * bool(sense.lines)
    facts += ["still learning what is usual"] * sense.learning
    return facts + ["no timestamps"] * (not sense.stamped)


def sources(records: Records, now: float) -> Iterator[str]:
    yield "Sources" if records.senses else "No log or gauge has reported yet."
    for sense in records.senses:
        facts = [f"looked {span(max(now - sense.looked, 0))} ago", *facts_of(sense)]
        yield short_line(f"  {sight(sense, now):11}  {sense.source}: {'; '.join(facts)}")
    for pattern, until in records.mutes.items():
        if until > now:
            yield short_line(f"Muted until {moment(until)}: {pattern}")
    yield from map(ignored_line, records.ignored)


def ignored_line(rule: Ignored) -> str:
    what = rule.pattern if rule.key is None else f"incident {rule.pattern}"
    caught = f"{counted(rule.flags, 'flag')} so far{f'; last: {rule.last}' * bool(rule.last)}"
    return short_line(f"Ignored since {moment(rule.since)}: {what} ({caught})")


def title_and_full_text(records: Records, number: int, now: float) -> list[str]:
    for incident in records.incidents:
        if incident.number == number:
            return [_title(incident, now), full_text(incident, None)]
    for alert in records.alerts:
        if alert.number == number:
            return [headline(alert), alert.text]
    raise ColonyError(f"there is no incident or digest {number}; `colony status --all` lists the incidents")


def matching(incidents: Iterable[Incident], what: str) -> list[Incident]:
    """Return the incidents that `mute` or `ignore` would match with this pattern."""
    pattern = as_pattern(what)
    return [x for x in incidents if any(matches(pattern, fact.flag, x.number) for fact in x.facts)]


def searchable_text(incident: Incident) -> str:
    flags = [fact.flag for fact in incident.facts]
    parts = [f"{flag.key} {flag.source} {flag.file} {flag.summary}" for flag in flags]
    parts += [quote.text for flag in flags for quote in flag.quotes]
    return normal(" ".join([*parts, *(note for _, note in incident.trail)]))


def mentioning(records: Records, what: str) -> list[Incident]:
    """Return the incidents that match `what` and, unless it is an incident number, all that contain it."""
    numbers, text = {x.number for x in matching(records.incidents, what)}, normal(what)
    by_number = what.strip().isdecimal() and bool(numbers)
    return [
        x for x in records.incidents if x.number in numbers or (not by_number and text in searchable_text(x))
    ]


def why(records: Records, what: str, now: float) -> Iterator[str]:
    found, deliveries = mentioning(records, what), Deliveries(records)
    if len(found) > _MAX_INCIDENTS_SHOWN:
        yield f"{len(found):,} incidents match; these are the last {_MAX_INCIDENTS_SHOWN}."
    for incident in found[-_MAX_INCIDENTS_SHOWN:]:
        yield _title(incident, now)
        yield from (f"  {moment(at)}  {short_line(note)}" for at, note in incident.steps())
        yield from (f"  {headline(x.alert)[:60]} {push_line(x)}" for x in deliveries.pushes_of(incident))
        if incident.told or incident.digested:
            yield short_line(f"  Delivery: {deliveries.of_incident(incident, now)}")
        if not (incident.digested or incident.acked or any(fact.alerts for fact in incident.facts)):
            plan = "It waits for the daily digest" if incident.needs_digest else "Nothing is sent"
            yield f"  {plan}: only a hard fact, a rule of yours or the council's candidate is sent by itself."
    ignored = [x for x in records.ignored if as_pattern(what) in normal(f"{x.pattern} {x.key} {x.last}")]
    yield from map(ignored_line, ignored)
    if not found and not ignored:
        yield short_line(
            f"The sentinel has flagged nothing that mentions {what!r}. Either no source below saw it,"
        )
        yield "or it tripped no rule and was no new kind of line. Try `colony scan` on the log."
        yield from sources(records, now)


def _title(incident: Incident, now: float) -> str:
    return short_line(f"Incident {incident.number}, {standing(incident, now)}: {incident.flag.summary}")
