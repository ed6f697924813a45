"""Builds the text of pushes and digests. A teaser uses the sentinel's facts, never a model's words."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo

from cells.alerts.gate.facts import Fact
from cells.alerts.gate.formatting import evidence_line, full_text, standing, when
from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.policy import Policy, PushKind
from cells.alerts.messages import RANK, Alert, changed, weight
from cells.text import short_line, span
from colony.words import counted

_TEASER_LENGTH = 200
_BRIEF_ROWS = 8
_QUOTED_ROWS = 50
_MAX_CHARACTERS = 250_000


def push_of(
    kind: PushKind, number: int, incidents: Sequence[Incident], lost: int, now: float, zone: tzinfo | None
) -> Alert:
    """`lost` counts incidents that the gate had no room to keep."""
    ranked = sorted(incidents, key=lambda x: (bool(x.recovered), -RANK[x.severity], x.number))
    first, keys = ranked[0], [each.flag.key for each in ranked]
    critical = kind == "critical" or (kind == "reminder" and first.severity == "critical")
    alert = Alert(number, now, "critical" if critical else "warning", "", "", keys=keys)
    if kind == "recovered":
        alert = changed(alert, severity="recovered")
    if number == first.number:
        teaser, *more = _statements(kind, first, now)
        brief = [*(text for text, _ in more[:_BRIEF_ROWS]), teaser[1]]
        if kind == "recovered":
            brief = [f"It began at {when(first.began, zone)}."]
        text = full_text(first, zone, None if kind == "recovered" else _facts_to_report(kind, first)[0].flag)
        rest = f" (and {len(more)} more)" * bool(more)
        head = short_line(teaser[0], _TEASER_LENGTH - len(rest)) + rest
        return changed(alert, teaser=head, text=text, brief="\n".join(filter(None, brief)))
    said = [(each.number, *statement) for each in ranked for statement in _statements(kind, each, now)]
    rows = [
        f"{of:>5}  {text}" + f"\n       {line}" * bool(line and place < _QUOTED_ROWS)
        for place, (of, text, line) in enumerate(said)
    ]
    noun = {"recovered": "recovered", "reminder": "still open"}.get(kind, "incidents")
    if kind == "recovered" and any(x.recovered and x.recovered.unproven for x in ranked):
        noun = "closed"
    names = [text for _, text, _ in said]
    if kind in ("recovered", "reminder"):
        names = [(x.recovered or x.flag).summary for x in ranked]
    teaser_text = f"{len(ranked) + lost:,} {noun}: {'; '.join(names[:_BRIEF_ROWS])}"
    brief_text = _listing(rows[:_BRIEF_ROWS], len(rows) + lost, f"`colony show {number}`")
    text = _listing(rows, len(rows) + lost, "`colony status --all`")
    return changed(alert, teaser=short_line(teaser_text, _TEASER_LENGTH), text=text, brief=brief_text)


def cap_notice(alert: Alert, policy: Policy, room: float) -> Alert:
    """Add a notice to the push that reaches the cap, saying that further warnings will wait."""
    reached = f"The cap of {counted(policy.daily_cap, 'warning')} a day is reached"
    rest = (
        f"Further warnings wait for the digest at {policy.digest_at:%H:%M}, or until "
        f"{when(room, policy.zone)}. Critical alerts and recoveries still come."
    )
    return changed(
        alert,
        teaser=short_line(f"{reached}, with {alert.teaser}", _TEASER_LENGTH),
        text=f"{alert.text}\n{rest}",
        brief=f"{alert.brief}\n{rest}".lstrip("\n"),
    )


def digest_of(
    number: int, new: Sequence[Incident], still_open: Sequence[Incident], lost: int, now: float
) -> Alert:
    def rank(x: Incident) -> tuple[object, ...]:
        return x.is_open(now), x.flags > x.cleared, weight(x.flag), x.flags, -x.number

    ranked = sorted([*new, *still_open], key=rank, reverse=True)
    rows = [row for each in ranked for row in _digest_rows(each, now)]
    leads = sorted(new, key=rank)[-1:]
    teaser = counted(len(new) + lost, "matter") + f", and {len(still_open):,} still open" * bool(still_open)
    for lead in leads:
        over = "over: " * bool(lead.recovered)
        teaser += f"{'; first' * (len(ranked) + lost > 1)}: {over}{lead.flag.summary}"
    text = _listing(rows, len(rows) + lost, "`colony status --all`")
    brief = _listing(rows[:_BRIEF_ROWS], len(rows) + lost, f"`colony show {number}`")
    keys = [each.flag.key for each in ranked]
    return Alert(number, now, "digest", short_line(teaser, _TEASER_LENGTH), text, brief, keys)


def _digest_rows(incident: Incident, now: float) -> Iterator[str]:
    head = f"{incident.number:>5}  {standing(incident, now)}, {counted(incident.flags, 'flag')}"
    yield f"{head}: {short_line(incident.flag.summary, _TEASER_LENGTH)}"
    if (finding := incident.finding) and finding.flag.fact_name == incident.flag.fact_name:
        yield from [f"       {short_line(finding.reason, _TEASER_LENGTH)}"] * finding.reopened
        if (found := finding.investigation) and found.cause and found.is_likely:
            yield f"       likely cause: {short_line(found.cause.text, _TEASER_LENGTH)}"
    for fact in incident.facts:
        lasts = fact.is_open and fact.flag.lasting
        if fact.flag != incident.flag and not fact.ignored and (fact.news or fact.unsaid or lasts):
            summary = short_line(fact.flag.summary, _TEASER_LENGTH)
            yield f"       {'over' if fact.ended else 'also'}: {summary}"
    if incident.unlisted:
        yield f"       and {counted(incident.unlisted, 'more fact')}, too many to keep"


def _listing(rows: Sequence[str], total: int, command: str) -> str:
    shown, size = [], 0
    for row in rows:
        if (size := size + len(row)) > _MAX_CHARACTERS:
            break
        shown.append(row)
    if total > len(shown):
        shown.append(f"and {total - len(shown):,} more; see {command}")
    return "\n".join(shown)


def _facts_to_report(kind: PushKind, incident: Incident) -> list[Fact]:
    """Return the facts that a push is about, the most severe and latest first."""
    reminds = kind == "reminder" or not incident.news

    def is_due(x: Fact) -> bool:
        return x.news or (x.alerts and x.unsaid) or (reminds and x.is_open and (x.flag.lasting or x.recurred))

    facts = [fact for fact in incident.facts if is_due(fact) and not fact.ignored]
    # On a tie, prefer one that fits in the teaser.
    ranked = sorted(
        facts,
        key=lambda x: (x.news, not x.ended, weight(x.flag), len(x.flag.summary) < _TEASER_LENGTH, x.last),
    )
    # A log and a check may both report the same fact.
    best = {fact.flag.fact_name: fact for fact in ranked}
    return [fact for fact in reversed(ranked) if best[fact.flag.fact_name] is fact]


def _statements(kind: PushKind, incident: Incident, now: float) -> list[tuple[str, str]]:
    """Return a sentence for each thing to report, with the log line that shows it."""
    if incident.recovered and not incident.news:
        lasted = span(max(incident.changed_at - incident.began, 0))
        how = "Closed" if incident.recovered.unproven else "Back to normal"
        return [(short_line(f"{how} after {lasted}: {incident.recovered.summary}", _TEASER_LENGTH), "")]
    said = [
        (
            short_line(f"{_prefix(incident, fact, now)}{fact.flag.summary}", _TEASER_LENGTH),
            evidence_line(fact.flag),
        )
        for fact in _facts_to_report(kind, incident)
    ]
    if incident.unlisted:
        said.append((f"{counted(incident.unlisted, 'more fact')} of this incident, too many to keep", ""))
    return said


def _prefix(incident: Incident, fact: Fact, now: float) -> str:
    if incident.drill:
        return "Drill: "
    if incident.is_flapping(now) and incident.news and fact.flag.fact_name == incident.failed_as:
        return f"Flapping, {incident.failures} failures in a row: "
    if incident.is_flapping(now) and not incident.news:
        return f"Was flapping, and failing for {span(now - incident.changed_at)} now: "
    if fact.ended:
        return "Already over: "
    if fact.flag.lasting and not fact.news:
        return f"Still, after {span(now - fact.first)}: "
    if fact.recurred:
        return f"Again, {fact.count:,} times in {span(now - fact.first)}: "
    return "Again: " if incident.said_over_at else ""
