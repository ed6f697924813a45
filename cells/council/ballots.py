"""The requests and replies between a sitting and a seat, which may be a cell on another machine."""

from string import ascii_uppercase
from typing import Any, Literal, cast

from msgspec import Struct, structs

from colony import Message

NO_LINE = "none"
"""The option for no line, where the verdict is a line."""
MAX_LETTERED = len(ascii_uppercase)


class Line(Struct, frozen=True):
    """One line of evidence."""

    line: int
    """The number by which seats cite it."""
    text: str


class Example(Struct, frozen=True, forbid_unknown_fields=True):
    """Evidence with its known answer."""

    evidence: list[str]
    answer: str
    subject: str = ""


class Claim(Struct, frozen=True):
    """A model's sentence that has passed the checks, with the lines that it cites."""

    text: str
    cites: list[Line]

    def __str__(self) -> str:
        return "\n".join([self.text, *(f"  {each.line}: {each.text}" for each in self.cites)])


class OtherSeatReason(Struct, frozen=True):
    """What another seat said in the last round."""

    seat: str
    choice: str
    reason: str


class ToolOffer(Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]


class Ballot(Message):
    """One request to one seat. A seat keeps no state between requests."""

    seat: str
    round: int
    lines: list[Line]
    """The evidence that every seat has."""
    task: Literal["look", "vote", "explain"] = "vote"
    question: str = ""
    subject: str = ""
    options: list[str] = []
    lettered: bool = False
    """Lines are shown with letters, and those are the options."""
    examples: list[Example] = []
    brief: str = ""
    found: list[Line] = []
    """What this seat has looked up, and the others have not yet seen."""
    looked: list[str] = []
    """The tool calls that it has made."""
    others: list[OtherSeatReason] = []
    offers: list[ToolOffer] = []
    choice: str = ""
    """The option to explain."""
    follow_up: str = ""
    details: dict[str, Any] | None = None
    """The JSON Schema of further fields to fill in with the explanation."""
    priority: Literal["background", "normal"] = "normal"
    think: int = 0
    """The most tokens of thought before a vote."""

    def with_only(self, label: str) -> "Ballot":
        lines = [line for line in self.lines if self.label(line) == label]
        return cast("Ballot", structs.replace(cast("Any", self), lines=lines, others=[]))

    def label(self, line: Line) -> str:
        return letter(line.line) if self.lettered else str(line.line)


class BallotAnswer(Struct, frozen=True):
    """A seat's answer to a ballot. The sitting treats it as untrusted input."""

    tokens: int = 0
    """Tokens used, not counting those that came from the cache."""
    failure: str = ""
    scores: list[float] = []
    """For `vote`: the log-probability of each option."""
    tool: str = ""
    """For `look`: the tool to call, or empty if the seat has seen enough."""
    arguments: dict[str, Any] = {}
    reason: str = ""
    cites: list[str] = []
    follow_up: str = ""
    details: dict[str, Any] = {}


def letter(number: int) -> str:
    """Name a line from 1 to 26. A letter is one token in every vocabulary, and no prefix of another."""
    return ascii_uppercase[number - 1]
