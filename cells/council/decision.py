"""The result of a sitting: the decision, and each seat's votes."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from cells.council.ballots import Claim, Line

T = TypeVar("T")

Exit = Literal["nothing_wrong", "candidate", "inconclusive"]


class Opinion(Struct, frozen=True):
    """One seat's vote in one round."""

    seat: str
    round: int
    weight: float
    beliefs: dict[str, float] = {}
    """The seat's probability for each option. Empty if the seat failed."""
    claim: Claim | None = None
    looked: list[str] = []
    """Its tool calls in this round."""
    failure: str = ""

    @property
    def choice(self) -> str | None:
        return max(self.beliefs, key=self.beliefs.__getitem__, default=None)


class Decision(Struct, Generic[T], frozen=True):
    exit: Exit
    verdict: T | None
    """None if the sitting was inconclusive."""
    reason: str
    """Why the sitting ended with this exit. Written by code, not by a model."""
    beliefs: dict[str, float] = {}
    """The weighted mean of the seats' last beliefs."""
    claim: Claim | None = None
    """A model's reason for the verdict, if one passed the checks."""
    follow_up: str = ""
    opinions: list[Opinion] = []
    """Every vote of every round, dissent included."""
    evidence: list[Line] = []
    """What was given, and what the seats looked up."""
    tokens: int = 0
    seconds: float = 0.0
