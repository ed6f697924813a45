"""Ask seats for the reasons for a choice, and for the other fields of a typed verdict."""

from typing import Any

from cells.council.ballots import Claim
from cells.council.claims import claim_of, follow_up_of
from cells.council.seats import Seat
from cells.council.sitting_state import SittingState
from cells.text import one_line


async def give_reasons(state: SittingState, seats: list[Seat]) -> None:
    """Have each seat explain its own last vote."""
    ballots = {
        seat.name: state.ballot(seat, last.round, task="explain", choice=last.choice)
        for seat in seats
        if (last := state.last[seat.name]).choice and _can_explain(state, seat, last.choice)
    }
    for name, answer in (await state.ask(ballots)).items():
        state.add_claim(name, claim_of(answer, ballots[name]))


async def explain(state: SittingState, choice: str) -> tuple[Claim | None, str]:
    """Ask the seats in turn until a reason passes the checks. Return it, and the answer to the follow-up."""
    follow_up = ""
    for seat in _explainers(state, choice):
        if state.is_spent or not _can_explain(state, seat, choice):
            continue
        ballot = state.ballot(
            seat, state.round, task="explain", choice=choice, follow_up=state.question.follow_up
        )
        if ballot.lettered and not seat.skill.weight:  # It would talk about any of the lines.
            ballot = ballot.with_only(choice)
        answer = (await state.ask({seat.name: ballot}))[seat.name]
        claim = claim_of(answer, ballot)
        follow_up = follow_up_of(answer, ballot, claim) or follow_up
        if claim:
            if (last := state.last.get(seat.name)) and last.choice == choice:
                state.add_claim(seat.name, claim)
            return claim, follow_up
    return None, follow_up


async def fill_in(state: SittingState, choice: str) -> tuple[Any, str]:
    """Return the verdict as a value of its type, or else None and the cause."""
    if (schema := state.question.kind.details) is None:
        return value_of(state, choice), ""
    why = "no seat could fill in the verdict"
    for seat in _explainers(state, choice):
        ballot = state.ballot(seat, state.round, task="explain", choice=choice, details=schema)
        answer = (await state.ask({seat.name: ballot}))[seat.name]
        try:
            if not (failure := answer.failure):
                return state.question.kind.value(choice, answer.details), ""
        except ValueError as error:
            failure = str(error)
        why = f"{seat.name} could not fill in the verdict: {one_line(failure, 200)}"
        if state.is_spent:
            break
    return None, why


def value_of(state: SittingState, choice: str) -> Any:
    """For a verdict that has no details."""
    if not state.question.kind.is_line:
        return state.question.kind.value(choice, {})
    lines = state.evidence.all()
    return lines[state.question.options(lines).index(choice)]


def _explainers(state: SittingState, choice: str) -> list[Seat]:
    """Order the seats: those that voted for the choice, by weight; those with no vote; then the others."""
    state.evidence.share()

    def rank(seat: Seat) -> tuple[int, float]:
        if (last := state.last.get(seat.name)) is None:
            return 1, 0.0
        return 0 if last.choice == choice else 2, -last.weight * last.beliefs.get(choice, 0)

    able = [
        x for x in state.seats if not x.judge and (x.name not in state.last or state.last[x.name].beliefs)
    ]
    return sorted(able, key=rank)


def _can_explain(state: SittingState, seat: Seat, choice: str) -> bool:
    return bool(state.evidence.shared or state.evidence.found_by(seat.name)) and not state.is_no_line(choice)
