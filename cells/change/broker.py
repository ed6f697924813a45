"""The `broker` cell: it allows, denies or asks the operator about a change, by its policy."""

from msgspec import Struct

from cells.change.policy import PolicyRow, PolicyVerdict, decide
from colony import Cell, Message, handler
from colony.views import Fault

MAX_ROWS = 1000


class MayChange(Message):
    """What `submit` asks the broker."""

    requester: str
    touches: tuple[str, ...]
    authors: tuple[str, ...]
    """How the manifest adds or changes behaviour, such as a script's code. It then needs `code.author`."""
    revision: int


class BrokerRuling(Struct, frozen=True):
    verdict: PolicyVerdict
    revision: int
    """The revision of the preview that was ruled on."""
    refusal: Fault | None = None


class Broker(Cell):
    """Answers who may change what, from its policy rows. No match denies."""

    policy: tuple[PolicyRow, ...] = ()

    guarded = True

    def __post_init__(self) -> None:
        if len(self.policy) > MAX_ROWS:
            raise ValueError(f"a policy may have {MAX_ROWS:,} rows")

    @handler
    async def rule(self, question: MayChange) -> BrokerRuling:
        who = question.requester
        verdict, path = decide(self.policy, who, "mutate", question.touches)
        if verdict == "deny":
            return denial(question, "requester_not_permitted", f"the policy does not let {who} change {path}")
        if question.authors:
            # A change that touches no path, such as a new template, is checked against the root.
            author_verdict, path = decide(self.policy, who, "code.author", question.touches or ("/",))
            if author_verdict == "deny":
                why = f"the policy gives {who} no code.author for {path}, which this needs"
                return denial(question, "code_author_denied", f"{why}: {'; '.join(question.authors[:5])}")
            verdict = author_verdict if author_verdict == "ask" else verdict
        return BrokerRuling(verdict, question.revision)


def denial(question: MayChange, code: str, message: str) -> BrokerRuling:
    return BrokerRuling("deny", question.revision, Fault(code=code, place="", message=message))
