"""Combine the seats' last votes into one of the three exits. No I/O."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cells.council.decision import Exit, Opinion


class Tally(NamedTuple):
    exit: Exit
    choice: str | None
    """The leading option, even if it has too little belief for a verdict."""
    beliefs: dict[str, float]
    reason: str


def tally(opinions: Sequence[Opinion], sure: float, all_clear: str | None) -> Tally:
    """Take the weighted mean of the beliefs. One overconfident seat can move that by its weight at most."""
    voted, failed = [x for x in opinions if x.beliefs], [x for x in opinions if not x.beliefs]
    missing = f"{', '.join(x.seat for x in failed)}: {failed[0].failure}" if failed else ""
    if not (weight := sum(x.weight for x in voted)):
        return Tally("inconclusive", None, {}, missing or "no seat has passed its exam")
    options = dict.fromkeys(option for each in voted for option in each.beliefs)
    beliefs = {x: sum(each.weight * each.beliefs.get(x, 0) for each in voted) / weight for x in options}
    choice, choices = max(beliefs, key=beliefs.__getitem__), Counter(x.choice for x in voted)
    counts = ", ".join(f"{count} {option}" for option, count in choices.most_common())
    reason = f"{counts}; {beliefs[choice]:.0%} for {choice}" + f"; {missing}" * bool(failed)
    if choice == all_clear:
        settled = beliefs[choice] >= sure and len(choices) == 1 and not failed
        return Tally("nothing_wrong" if settled else "inconclusive", choice, beliefs, reason)
    # A seat that is down must not silence an alarm.
    has_quorum = all_clear is not None or weight >= sum(x.weight for x in failed)
    settled = beliefs[choice] >= sure and has_quorum
    return Tally("candidate" if settled else "inconclusive", choice, beliefs, reason)
