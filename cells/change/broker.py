from msgspec import Struct

from cells.change.policy import Row, Verdict, decide
from colony import Cell, Message, handler
from colony.views import Fault

MAX_ROWS = 1000


class MayChange(Message):
    """What `submit` asks the broker."""

    requester: str
    touches: tuple[str, ...]
    authors: tuple[str, ...]
    """The ways in which the manifest authors behaviour."""
    revision: int


class Ruling(Struct, frozen=True):
    verdict: Verdict
    revision: int
    """That of the preview that was ruled on."""
    refusal: Fault | None = None


class Broker(Cell):
    """Answers who may change what, from its policy rows. No match denies."""

    policy: tuple[Row, ...] = ()

    guarded = True

    def __post_init__(self) -> None:
        if len(self.policy) > MAX_ROWS:
            raise ValueError(f"a policy may have {MAX_ROWS:,} rows")

    @handler
    async def rule(self, question: MayChange) -> Ruling:
        who = question.requester
        verdict, path = decide(self.policy, who, "mutate", question.touches)
        if verdict == "deny":
            return denial(question, "requester_not_permitted", f"the policy does not let {who} change {path}")
        if question.authors:
            # What touches no path, such as a new template, concerns the whole colony.
            second, path = decide(self.policy, who, "code.author", question.touches or ("/",))
            if second == "deny":
                why = f"the policy gives {who} no code.author for {path}, which this needs"
                return denial(question, "code_author_denied", f"{why}: {'; '.join(question.authors[:5])}")
            verdict = second if second == "ask" else verdict
        return Ruling(verdict, question.revision)


def denial(question: MayChange, code: str, message: str) -> Ruling:
    return Ruling("deny", question.revision, Fault(code=code, place="", message=message))
