"""How a sitting ended."""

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
    """How likely it holds each option to be. Empty if it failed."""
    claim: Claim | None = None
    looked: list[str] = []
    """Its calls of tools in this round."""
    failure: str = ""

    @property
    def choice(self) -> str | None:
        return max(self.beliefs, key=self.beliefs.__getitem__, default=None)


class Decision(Struct, Generic[T], frozen=True):
    exit: Exit
    verdict: T | None
    """None if the sitting was inconclusive."""
    reason: str
    """How it came to this exit, in code's words."""
    beliefs: dict[str, float] = {}
    """The weighted mean of the seats' last beliefs."""
    claim: Claim | None = None
    """Why, in a model's words, if any passed the checks."""
    follow_up: str = ""
    opinions: list[Opinion] = []
    """Every vote of every round, dissent included."""
    evidence: list[Line] = []
    """What was given, and what the seats looked up."""
    tokens: int = 0
    seconds: float = 0.0
