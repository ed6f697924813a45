"""Grade an exam: the weight of a model's vote, and the calibration of its scores. No I/O."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from msgspec import Struct

_SIGNIFICANCE = 0.01
_FLOOR = 30.0
"""An option that is this far below the best is treated as impossible. Endpoints leave such options out."""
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
        calibrated = {
            x: self.scale * (score - self.leanings.get(x, 0)) for x, score in _centred(scores).items()
        }
        odds = {option: math.exp(score - max(calibrated.values())) for option, score in calibrated.items()}
        return {option: each / sum(odds.values()) for option, each in odds.items()}

    def __str__(self) -> str:
        if not (self.asked or self.failure):
            return "has sat no exam"
        if self.failure:
            return f"could not be examined: {self.failure}"
        guessed, needed = round(self.chance * self.asked), pass_mark(self.asked, self.chance)
        score = f"{self.right} of {self.asked} right (guessing gets {guessed}, and {needed} pass)"
        return f"passed its exam, with {score}" if self.weight else f"failed its exam, with {score}"


def pass_mark(asked: int, chance: float) -> int:
    """Return the least score that guessing reaches less than once in a hundred exams."""
    p_value = 0.0
    for right in range(asked, -1, -1):
        ways = math.lgamma(asked + 1) - math.lgamma(right + 1) - math.lgamma(asked - right + 1)
        p_value += math.exp(ways + right * math.log(chance) + (asked - right) * math.log(1 - chance))
        if p_value > _SIGNIFICANCE:
            return right + 1
    return 0


def grade(scores: Sequence[Mapping[str, float]], answers: Sequence[str], *, same_options: bool) -> Skill:
    """Grade a model's scores. `chance` is the accuracy of always giving the most common answer.

    The weight of a model that passes is the log of its odds of being right over those of chance,
    which is best for independent voters. The leanings are found without looking at the answers.
    """
    leanings = {x: fmean(_centred(each)[x] for each in scores) for x in scores[0]} if same_options else {}

    def loss(scale: float) -> float:
        skill = Skill(scale=scale, leanings=leanings)
        # One answer in 50 is taken as wrong whatever the scores, or a perfect exam would give certainty.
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
    passed = right >= pass_mark(asked, chance)
    weight = math.log((right + 1) / (asked - right + 1) * (1 - chance) / chance) if passed else 0.0
    return Skill(weight, right, asked, chance, scale, leanings)


def _centred(scores: Mapping[str, float]) -> dict[str, float]:
    floored = {option: max(score, max(scores.values()) - _FLOOR) for option, score in scores.items()}
    return {option: score - fmean(floored.values()) for option, score in floored.items()}
