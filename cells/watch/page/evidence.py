"""An incident's evidence, and the council's verdict, as tables. No I/O."""

from collections.abc import Iterator, Sequence

from cells.alerts.gate.formatting import place
from cells.alerts.gate.incidents import Incident
from cells.alerts.messages import Finding, Flag, Investigation, Observation, Vote
from colony.page import Badge, Block, Time, Tone, Value, Verbatim
from colony.words import counted

_SUMMARY_LINES = 6
_TONES: dict[str, Tone] = {"trouble": "bad", "harmless": "good", "failed": "warn"}


def evidence_block(flag: Flag, limit: int | None = None) -> Block:
    """With a limit, show the last lines, because the final line is the one that matters most."""
    quotes = flag.quotes[-limit:] if limit else flag.quotes
    rows: list[Sequence[Value]] = [(str(x.line or ""), Verbatim(x.text, whole=not limit)) for x in quotes]
    cut = f"These are the last {len(quotes)} of {len(flag.quotes)} lines." * (len(quotes) < len(flag.quotes))
    return Block(f"From {flag.file or flag.source}", (), rows, [x for x in (cut, flag.history) if x])


def summary_blocks(incident: Incident) -> Iterator[Block]:
    yield evidence_block(incident.flag, _SUMMARY_LINES)
    rows: list[Sequence[Value]] = []
    if others := len(incident.facts) - 1:
        rows.append(("Also", f"{counted(others, 'other fact')}, on the incident's page"))
    if (finding := incident.finding) and finding.is_about(incident.flag):
        rows.append(("Council", f"{_outcome(finding)}: {finding.reason}"))
        if (found := finding.investigation) and found.cause:
            rows.append((_how_likely(found), Verbatim(found.cause.text)))
    if rows:
        yield Block("", (), rows)


def verdict_blocks(finding: Finding, flag: Flag) -> Iterator[Block]:
    rows: list[Sequence[Value]] = [("Outcome", _outcome(finding)), ("Reason", finding.reason)]
    if not finding.is_about(flag):
        rows += ("About another flag", finding.flag.summary), ("Flagged", Time(finding.flag.at))
    if finding.by_label:
        rows.append(("Decided by", "your label on a similar line"))
    if finding.tokens:
        rows.append(("Cost", f"{counted(finding.tokens, 'token')} in {finding.seconds:.1f} s"))
    yield Block("", (), rows)
    if finding.votes:
        head = "Seat", "Round", "Verdict", "Trouble", "Weight", "Cites line", "Looked up", "Remark"
        note = ["A remark is in the model's own words, unless the seat failed."]
        yield Block("Votes", head, [*map(_vote, finding.votes)], note)


def investigation_blocks(found: Investigation) -> Iterator[Block]:
    if found.cause:
        by = "the council" if found.by_models else "code alone"
        yield _observations(f"{_how_likely(found)} · {found.belief:.0%}, by {by}", [found.cause])
    else:
        yield Block("", (), [("Cause", "None was found.")])
    texts = {
        "A model explains": found.explanation,
        "Check next": found.next_check,
        "A model suggests": found.advice,
    }
    if rows := [(label, text) for label, text in texts.items() if text]:
        yield Block("Explanation and advice", (), rows)
    if found.timeline:
        yield _observations("Timeline", found.timeline)
    if found.past:
        yield _observations("Earlier cases", found.past)
    if found.votes:
        yield Block("The seats' look-ups and choices", (), [(Verbatim(x),) for x in found.votes])


def _outcome(finding: Finding) -> str:
    return finding.outcome.replace("_", " ")


def _how_likely(found: Investigation) -> str:
    return "Likely cause" if found.is_likely else "Possible cause"


def _observations(title: str, seen: Sequence[Observation]) -> Block:
    rows: list[Sequence[Value]] = [(Time(x.at), place(x), Verbatim(x.text), x.note) for x in seen]
    return Block(title, ("Time", "Where", "What", "Note"), rows)


def _vote(vote: Vote) -> Sequence[Value]:
    verdict = Badge(vote.verdict, _TONES.get(vote.verdict, "plain"))
    belief = "" if vote.belief is None else f"{vote.belief:.0%}"
    weight = "" if vote.weight is None else f"{vote.weight:.1f}"
    return vote.seat, vote.round, verdict, belief, weight, str(vote.cites or ""), vote.tool or "", vote.remark
