"""Find the cause of a flag. Code gathers and ranks the suspects, and votes beside the seats."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from cells.alerts.gate.formatting import place
from cells.alerts.messages import Flag, Investigation, Observation, summary_without_host
from cells.alerts.redaction import redact
from cells.council import Budget, Decision, Line, Opinion, Seat, Skill, convene
from cells.council.ballots import NO_LINE, letter
from cells.watch.archive.messages import Gathered
from cells.watch.council.questions import what_caused
from cells.watch.council.tools import Tools
from colony import Context

CODE = Skill(weight=2.0)
"""Code's vote has the weight of a model that gets 7 of 10 right in its exam."""


def by_code(flag: Flag, gathered: Gathered, past: list[Observation]) -> Investigation:
    found = Investigation(timeline=gathered.timeline, past=past)
    beliefs = _beliefs([each.score for each in gathered.suspects])
    if beliefs and (best := gathered.suspects[0]).score > 0:
        found = structs.replace(found, cause=best.observation, belief=beliefs[0])
    return structs.replace(found, next_check=_next_check(flag, found.cause))


async def by_council(
    ctx: Context[Any],
    flag: Flag,
    gathered: Gathered,
    found: Investigation,
    seats: Sequence[Seat],
    tools: Tools,
    budget: Budget,
    explain: bool = True,
) -> tuple[Investigation, Decision[Line]]:
    """Have the seats review code's suspects. They see them in order of time, not of code's ranking."""
    suspects = sorted(gathered.suspects, key=lambda each: each.observation.at)
    beliefs = _beliefs([each.score for each in suspects])

    async def judge(_: Sequence[Line]) -> dict[str, float]:
        return {letter(n): belief for n, belief in enumerate(beliefs, 1)} | {NO_LINE: 1 - sum(beliefs)}

    code = [Seat(name="code", judge=judge, skill=CODE)] * bool(suspects)
    question = what_caused(
        summary_without_host(flag)[:240], [tools.show(x.observation, is_suspect=True) for x in suspects]
    )
    question = replace(question, explain=explain)
    decision = await convene(
        ctx, [*code, *(replace(x, tools=tools.lookups()) for x in seats)], question, budget
    )
    seen = {letter(line.line): tools.shown[line.text] for line in decision.evidence}
    votes = [redact(_vote_line(each, seen)) for each in decision.opinions]
    if not decision.beliefs:
        return structs.replace(found, votes=votes), decision
    choice = max(decision.beliefs, key=decision.beliefs.__getitem__)
    cause, claim = seen.get(choice), decision.claim
    timeline = [*found.timeline, *([cause] if cause and cause not in found.timeline else [])]
    return structs.replace(
        found,
        cause=cause,
        belief=decision.beliefs[choice] if cause else 0.0,
        explanation=redact(claim.text) if claim else "",
        timeline=sorted(timeline, key=lambda each: each.at),
        next_check=_next_check(flag, cause),
        advice=redact(decision.follow_up),
        votes=votes,
        by_models=any(each.beliefs and each.seat != "code" for each in decision.opinions),
    ), decision


def _beliefs(scores: Sequence[float]) -> list[float]:
    """Convert scores to probabilities. The remainder up to 1 is the probability that none is the cause."""
    odds = [math.exp(min(score, 20)) for score in scores]
    return [each / (1 + sum(odds)) for each in odds]


def _next_check(flag: Flag, cause: Observation | None) -> str:
    if cause is None:
        return f"Read the lines before {flag.file or flag.source}:{flag.line}." if flag.line else ""
    return f"Read on from {place(cause)}." if cause.line else f"Find what moved the gauge {cause.source}."


def _vote_line(opinion: Opinion, seen: dict[str, Observation]) -> str:
    head = f"{opinion.seat}, round {opinion.round}"
    if (choice := opinion.choice) is None:
        return f"{head}: failed ({opinion.failure})"
    what = place(seen[choice]) if choice in seen else "none of the lines"
    looked = f", after {'; '.join(opinion.looked)}" * bool(opinion.looked)
    return f"{head}: {what} ({opinion.beliefs[choice]:.0%}, weight {opinion.weight:.1f}){looked}"
