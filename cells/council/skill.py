"""Grading an exam: how much say a model has, and how to read its scores. No I/O."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from msgspec import Struct

_Z = 1.96
_FLOOR = 30.0
"""An option that is this far below the best is as good as impossible. Endpoints leave such options out."""
_SCALES = [2 ** (step / 2) for step in range(-8, 9)]


class Skill(Struct, frozen=True):
    weight: float = 1.0
    """With 0 the seat does not vote, and may only explain."""
    right: int = 0
    asked: int = 0
    chance: float = 0.0
    scale: float = 1.0
    leanings: dict[str, float] = {}
    """How much the model favours each option, whatever it reads."""
    failure: str = ""
    """Why the exam could not be finished."""

    def beliefs(self, scores: Mapping[str, float]) -> dict[str, float]:
        fair = {x: self.scale * (score - self.leanings.get(x, 0)) for x, score in _centred(scores).items()}
        odds = {option: math.exp(score - max(fair.values())) for option, score in fair.items()}
        return {option: each / sum(odds.values()) for option, each in odds.items()}

    def __str__(self) -> str:
        if self.failure:
            return f"has not finished its exam: {self.failure}"
        low, high = interval(self.right, self.asked)
        score = f"{self.right} of {self.asked} right ({low:.0%} to {high:.0%}; chance is {self.chance:.0%})"
        return f"passed its exam, with {score}" if self.weight else f"failed its exam, with {score}"


def interval(right: int, asked: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a share."""
    if not asked:
        return 0.0, 1.0
    middle = (right + _Z**2 / 2) / (asked + _Z**2)
    reach = _Z * math.sqrt(right * (asked - right) / asked + _Z**2 / 4) / (asked + _Z**2)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)


def grade(scores: Sequence[Mapping[str, float]], answers: Sequence[str], *, same_options: bool) -> Skill:
    """A model passes if its whole interval lies above what the best constant answer gets.

    Its weight is the log of its odds of being right over those of chance, which is the best weight for
    independent voters. The leanings are found without the answers, so they cannot inflate the score.
    """
    leanings = {x: fmean(_centred(each)[x] for each in scores) for x in scores[0]} if same_options else {}

    def loss(scale: float) -> float:
        skill = Skill(scale=scale, leanings=leanings)
        # One answer in 50 is taken as wrong whatever the scores, or a perfect exam would teach certainty.
        return -sum(
            0.98 * math.log(beliefs[answer] + 1e-12)
            + 0.02 * fmean(math.log(x + 1e-12) for x in beliefs.values())
            for beliefs, answer in zip(map(skill.beliefs, scores), answers, strict=True)
        )

    scale, asked = min(_SCALES, key=loss), len(answers)
    beliefs = [Skill(scale=scale, leanings=leanings).beliefs(each) for each in scores]
    right = sum(
        x[answer] > max(x[y] for y in x if y != answer) for x, answer in zip(beliefs, answers, strict=True)
    )
    chance = max(map(answers.count, answers)) / asked
    passed = interval(right, asked)[0] > chance
    weight = math.log((right + 1) / (asked - right + 1) * (1 - chance) / chance) if passed else 0.0
    return Skill(weight, right, asked, chance, scale, leanings)


def _centred(scores: Mapping[str, float]) -> dict[str, float]:
    floored = {option: max(score, max(scores.values()) - _FLOOR) for option, score in scores.items()}
    return {option: score - fmean(floored.values()) for option, score in floored.items()}
