"""What a council is asked, and what it may spend."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from cells.council.ballots import MAX_LETTERED, NO_LINE, Ballot, Example, Line, letter
from cells.council.verdict_types import VerdictType

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

MAX_LINES = 1000
MAX_LINE_CHARACTERS = 4000
MAX_ROUNDS = 8
MAX_LOOKS = 8


@dataclass(frozen=True)
class Budget:
    """The limits of one sitting. Calls that are under way when the tokens run out may finish."""

    rounds: int = 2
    tokens: int = 20_000
    seconds: float = 600.0
    looks: int = 2
    """How many tool calls each seat may make in a round."""

    def __post_init__(self) -> None:
        if not (1 <= self.rounds <= MAX_ROUNDS and 0 <= self.looks <= MAX_LOOKS):
            raise ValueError(f"a budget has 1 to {MAX_ROUNDS} rounds, and 0 to {MAX_LOOKS} looks in each")
        if not (self.tokens > 0 and 0 < self.seconds < math.inf):
            raise ValueError("a budget's tokens and seconds must be above 0, and finite")


@dataclass(frozen=True)
class Question(Generic[T]):
    text: str
    verdict: "TypeForm[T] | Sequence[T]"
    """`bool`, an Enum, a Literal or a list of words; a pydantic model whose first such field is voted on;
    or `Line`, to choose a line of the evidence."""
    evidence: Sequence[str | Line] = ()
    _: KW_ONLY
    subject: str = ""
    """What the question is about this time. Like the evidence, it is quoted and may be untrusted text."""
    all_clear: object = None
    """The choice that means that nothing is wrong. It needs every seat to answer, and none to disagree."""
    sure: float = 0.6
    """The belief that a choice needs."""
    examples: Sequence[Example] = ()
    explain: bool = True
    follow_up: str = ""
    """Something more to ask of the seat that explains the verdict."""
    look_first: bool = True
    """False keeps the tools for the second round, so that an easy question costs less."""
    priority: Literal["background", "normal"] = "normal"
    kind: VerdictType = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", VerdictType(self.verdict))
        if isinstance(self.evidence, str):
            raise TypeError("evidence is one str; pass a list of lines, such as text.splitlines()")
        if not self.text.strip():
            raise ValueError("the question is empty")
        if not 0.5 <= self.sure <= 1:
            raise ValueError(f"sure is {self.sure}; it is a belief from 0.5 to 1")
        lines = self.lines()
        if len(lines) > self.most_lines or any(len(x.text) > MAX_LINE_CHARACTERS for x in lines):
            raise ValueError(
                f"the evidence may have {self.most_lines:,} lines of {MAX_LINE_CHARACTERS:,} characters"
            )
        numbers = [x.line for x in lines]
        if len(set(numbers)) < len(numbers) or (self.kind.is_line and numbers != [*range(1, len(lines) + 1)]):
            raise ValueError("line numbers must be unique, and 1, 2, 3... where the verdict is a line")
        if self.all_clear is not None:
            self.kind.option_of(self.all_clear)
        for example in () if self.kind.is_line else self.examples:
            self.kind.option_of(example.answer)

    @property
    def most_lines(self) -> int:
        return MAX_LETTERED if self.kind.is_line else MAX_LINES

    def lines(self) -> list[Line]:
        return [x if isinstance(x, Line) else Line(n, x) for n, x in enumerate(self.evidence, 1)]

    def options(self, lines: Sequence[Line]) -> list[str]:
        return [*(letter(x.line) for x in lines), NO_LINE] if self.kind.is_line else list(self.kind.choices)

    def ballot(
        self, seat: str, round_number: int, lines: Sequence[Line], found: Sequence[Line] = (), **more: Any
    ) -> Ballot:
        return Ballot(
            seat,
            round_number,
            list(lines),
            question=self.text,
            subject=self.subject,
            options=self.options([*lines, *found]),
            lettered=self.kind.is_line,
            examples=list(self.examples),
            found=list(found),
            priority=self.priority,
            **more,
        )
