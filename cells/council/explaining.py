"""What seats are asked to write about a choice: their reasons, and the rest of a typed verdict."""

from typing import Any

from cells.council.ballots import Claim
from cells.council.claims import claim_of, follow_up_of
from cells.council.poll import Poll
from cells.council.seats import Seat
from cells.text import one_line


async def give_reasons(poll: Poll, seats: list[Seat]) -> None:
    """Have each seat explain its own last vote."""
    ballots = {
        seat.name: poll.ballot(seat, last.round, task="explain", choice=last.choice)
        for seat in seats
        if (last := poll.last[seat.name]).choice and _can_explain(poll, seat, last.choice)
    }
    for name, cast in (await poll.ask(ballots)).items():
        poll.add_claim(name, claim_of(cast, ballots[name]))


async def explain(poll: Poll, choice: str) -> tuple[Claim | None, str]:
    """Ask the seats in turn until a reason passes the checks. Return it, and the answer to the follow-up."""
    follow_up = ""
    for seat in _speakers(poll, choice):
        if poll.is_spent or not _can_explain(poll, seat, choice):
            continue
        ballot = poll.ballot(
            seat, poll.round, task="explain", choice=choice, follow_up=poll.question.follow_up
        )
        if ballot.lettered and not seat.skill.weight:  # It would talk about any of the lines.
            ballot = ballot.with_only(choice)
        cast = (await poll.ask({seat.name: ballot}))[seat.name]
        claim = claim_of(cast, ballot)
        follow_up = follow_up_of(cast, ballot, claim) or follow_up
        if claim:
            if (last := poll.last.get(seat.name)) and last.choice == choice:
                poll.add_claim(seat.name, claim)
            return claim, follow_up
    return None, follow_up


async def fill_in(poll: Poll, choice: str) -> tuple[Any, str]:
    """Return the verdict as a value of its type, or else None and the cause."""
    if (schema := poll.question.kind.details) is None:
        return value_of(poll, choice), ""
    why = "no seat could fill in the verdict"
    for seat in _speakers(poll, choice):
        ballot = poll.ballot(seat, poll.round, task="explain", choice=choice, details=schema)
        cast = (await poll.ask({seat.name: ballot}))[seat.name]
        try:
            if not (failure := cast.failure):
                return poll.question.kind.value(choice, cast.details), ""
        except ValueError as error:
            failure = str(error)
        why = f"{seat.name} could not fill in the verdict: {one_line(failure, 200)}"
        if poll.is_spent:
            break
    return None, why


def value_of(poll: Poll, choice: str) -> Any:
    """For a verdict that has no details."""
    if not poll.question.kind.is_line:
        return poll.question.kind.value(choice, {})
    lines = poll.evidence.all()
    return lines[poll.question.options(lines).index(choice)]


def _speakers(poll: Poll, choice: str) -> list[Seat]:
    """Those that hold the choice come first, by weight; then those with no say; then those that disagree."""
    poll.evidence.share()

    def rank(seat: Seat) -> tuple[int, float]:
        if (last := poll.last.get(seat.name)) is None:
            return 1, 0.0
        return 0 if last.choice == choice else 2, -last.weight * last.beliefs.get(choice, 0)

    able = [x for x in poll.seats if not x.judge and (x.name not in poll.last or poll.last[x.name].beliefs)]
    return sorted(able, key=rank)


def _can_explain(poll: Poll, seat: Seat, choice: str) -> bool:
    return bool(poll.evidence.shared or poll.evidence.found_by(seat.name)) and not poll.is_no_line(choice)
