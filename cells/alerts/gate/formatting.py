"""Formats an incident as text for the operator."""

from datetime import tzinfo

from cells.alerts.gate.incidents import Incident
from cells.alerts.messages import Finding, Flag, Investigation, Observation, Vote
from cells.text import moment, short_line
from colony.words import counted


def where(flag: Flag) -> str:
    return short_line(f"{flag.file or flag.source}{f':{flag.line}' if flag.line else ''}")


def place(seen: Observation) -> str:
    return short_line(f"{seen.source.rpartition('/')[2]}:{seen.line}" if seen.line else seen.source)


def investigation_lines(found: Investigation, zone: tzinfo | None) -> list[str]:
    """A model's words are marked as such. All else is quoted from a log, or counted by code."""

    def row(seen: Observation, notes: int | None = None) -> str:
        note = "; ".join(seen.note.split("; ")[:notes])
        return (
            f"  {when(seen.at, zone)}  {place(seen)}  {short_line(seen.text, 140)}"
            + f"  [{short_line(note)}]" * bool(note)
        )

    lines: list[str] = []
    if found.cause:
        how = "Likely" if found.is_likely else "Possible"
        lines += (
            f"{how} cause ({found.belief:.0%}, by {'the council' if found.by_models else 'code alone'}):",
            row(found.cause),
        )
        lines += [f'  A model explains: "{short_line(found.explanation)}"'] * bool(found.explanation)
    elif found.timeline:
        lines.append("No cause was found.")
    lines += [f"  {short_line(vote)}" for vote in found.votes] * (len(found.votes) > 1)
    if len(found.timeline) > 1:
        lines += "Timeline:", *(row(seen, 1) for seen in found.timeline)
    if found.past:
        lines += "Before:", *map(row, found.past)
    if lines and found.next_check:
        advice = f' A model suggests: "{short_line(found.advice)}"' * bool(found.advice)
        lines.append(f"Next: {short_line(found.next_check)}{advice}")
    return lines


def vote_line(vote: Vote) -> str:
    weight = "" if vote.weight is None else f", weight {vote.weight:.1f}"
    belief = "" if vote.belief is None else f" ({vote.belief:.0%} trouble{weight})"
    cites = "" if vote.cites is None else f", cites line {vote.cites}"
    tool = f", after {short_line(vote.tool)}" if vote.tool else ""
    remark = f': "{short_line(vote.remark, 200)}"' if vote.remark else ""
    return f"{short_line(vote.seat)}, round {vote.round}: {vote.verdict}{belief}{cites}{tool}{remark}"


def finding_lines(finding: Finding) -> list[str]:
    head = f"The council: {finding.outcome} ({short_line(finding.reason)})"
    return [head, *(f"  {vote_line(vote)}" for vote in finding.votes)]


def when(at: float, zone: tzinfo | None) -> str:
    """Format a time, which a sender may have set to anything.

    Raising here would fail every turn for as long as the incident is held.
    """
    try:
        return moment(at, zone)
    except (ValueError, OverflowError, OSError):
        return "an unknown time"


def evidence_line(flag: Flag) -> str:
    """Return the log line to show beside the summary, or "" if the summary already contains it."""
    line = flag.quotes[-1].text if flag.quotes else ""
    return "" if line in flag.summary else short_line(line)


def full_text(incident: Incident, zone: tzinfo | None, flag: Flag | None = None) -> str:
    """Give the evidence for one flag, by default the most severe, and a summary of each other fact."""
    is_push, flag, lines = flag is not None, flag or incident.flag, []
    if over := incident.recovered:
        lines += [f"Over at {when(over.at, zone)}: {short_line(over.summary)}"]
        lines += [f"It was: {short_line(flag.summary)}"]
    lines.append(f"{where(flag)}, {when(flag.at, zone)}; {counted(incident.flags, 'flag')} in all")
    lines += [f"  {f'{quote.line}: ' if flag.line else ''}{short_line(quote.text)}" for quote in flag.quotes]
    if flag.history:
        lines.append(short_line(flag.history))
    for fact in incident.facts:
        if not fact.is_about(flag):
            state = ", ignored" if fact.ignored else ", over" if fact.ended and not over else ""
            times = f"{counted(fact.count, 'time')}, last at {when(fact.flag.at, zone)}{state}"
            lines.append(f"Also: {short_line(fact.flag.summary)} ({times})")
            if fact.alerts and (line := evidence_line(fact.flag)):
                lines.append(f"  {line}")
    if finding := incident.finding:
        said = finding_lines(finding) if finding.votes or finding.reopened or finding.by_label else []
        said += investigation_lines(finding.investigation, zone) if finding.investigation else []
        if finding.is_about(flag):
            lines += said
        elif said and not is_push:
            lines += (
                f"About the flag of {when(finding.flag.at, zone)}, {short_line(finding.flag.summary)}:",
                *said,
            )
    return "\n".join(lines)


def standing(incident: Incident, now: float) -> str:
    if incident.ignored:
        return "ignored"
    if incident.is_flapping(now) and not incident.closed:
        return "flapping"
    if incident.recovered:
        return "over"
    if incident.flag.floor == "alert":
        return incident.severity + ", acknowledged" * incident.acked
    if (finding := incident.finding) is None:
        return "not judged"
    if any(fact.alerts for fact in incident.facts):
        return "candidate"
    return "keeps coming" if finding.reopened else finding.reason if finding.own else finding.outcome
