"""Scores the council's verdicts and causes from the operator's commands."""

from collections.abc import Iterable, Sequence
from typing import Literal

from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.labels import Label, name_of, tell_councils
from cells.alerts.gate.store import GateState, GateStore
from colony import Context, Message

CauseRating = Literal["right", "wrong"]
_MAX_SCORED = 8


class Corrected(Message):
    """Tells a council the operator's score for the work that it did at `at`."""

    score: Literal["agreed", "cause_right"]
    value: bool
    at: float


async def score_verdicts(
    ctx: Context[GateState], labels: Sequence[Label], incidents: Iterable[Incident]
) -> None:
    """A verdict agrees with a label if it raised trouble, or did not raise noise."""
    trouble, scores = {label.name: label.trouble for label in labels}, []
    for incident in sorted(incidents, key=lambda x: x.number, reverse=True):
        finding = incident.finding
        if finding and finding.judged_at is not None and name_of(finding.flag) in trouble:
            is_trouble = trouble.pop(name_of(finding.flag))
            if _mark_scored(ctx, incident, f"{finding.judged_at} {'trouble' if is_trouble else 'noise'}"):
                agreed = (finding.outcome == "candidate") == is_trouble
                scores.append(Corrected("agreed", agreed, finding.judged_at))
    if scores:
        await tell_councils(ctx, *scores)


def why_no_cause(number: int, incidents: Sequence[Incident]) -> str | None:
    """Say why the cause of `number` cannot be rated."""
    if [x.number for x in incidents] != [number]:
        return f"{number} is a digest or a merged push; rate the cause of one incident in it"
    if not ((finding := incidents[0].finding) and finding.investigation):
        return f"the council has not looked for the cause of incident {number}"
    return None


async def score_cause(ctx: Context[GateState], incident: Incident, rating: CauseRating) -> None:
    """A cause found without a model gets no score, since no tunable affects it."""
    incident.note(ctx.now(), f"the operator says that the cause is {rating}")
    found = incident.finding and incident.finding.investigation
    if found and found.sat_at is not None and _mark_scored(ctx, incident, f"{found.sat_at} cause"):
        await tell_councils(ctx, Corrected("cause_right", rating == "right", found.sat_at))


def _mark_scored(ctx: Context[GateState], incident: Incident, said: str) -> bool:
    """Return False if it was already scored."""
    if said in incident.scored:
        return False
    incident.scored = [*incident.scored[1 - _MAX_SCORED :], said]
    GateStore(ctx).amend(incident)
    return True
