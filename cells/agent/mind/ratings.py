"""The scores of the ego's replies.

An owner may rate only bad replies, and the mean of such ratings is 0 however good the replies are. So
every reply is a sample of `accepted`, rated or not. Only rated ones are samples of `good`.

Each sample of `accepted` is reported an hour after its reply. If rejections were reported at once, the
latest hour would contain only zeros.
"""

from cells.agent.messages import Rating
from cells.agent.mind.state import EgoState, ReplyRecord
from cells.agent.mind.thinker import Scored
from cells.alerts.sinks.base import Question
from cells.text import one_line
from colony import Context, Message

TIME_TO_OBJECT = 3600.0
MAX_REPLIES = 100
NOT_RATED = "Nothing was rated: "


class Settle(Message):
    pass


def note_reply(question: Question, began: float, failed: bool, thinker: str, ctx: Context[EgoState]) -> None:
    replies = ctx.state.replies
    replies.append(
        ReplyRecord(question.person[:100], one_line(question.text, 60), began, ctx.now(), rejected=failed)
    )
    if len(replies) > MAX_REPLIES:
        _settle(replies.pop(0), thinker, ctx)
    settle_due(thinker, ctx)


def rate(rating: Rating, thinker: str, ctx: Context[EgoState]) -> str:
    """Return what to tell the owner."""
    theirs = [x for x in ctx.state.replies if x.person == rating.person and x.ended <= rating.at]
    if not theirs:
        return f"{NOT_RATED}there is no recent answer to you"
    if (reply := theirs[-1]).rated:
        return f'{NOT_RATED}you have already rated the answer to "{reply.question}"'
    reply.rated = True
    ctx.tell(thinker, Scored("good", rating.good, reply.began))
    reply.rejected |= not rating.good
    return f'The answer to "{reply.question}" is rated as {"good" if rating.good else "bad"}.'


def settle_due(thinker: str, ctx: Context[EgoState]) -> None:
    """Score each reply that is older than `TIME_TO_OBJECT`, and set a timer for the next."""
    for reply in (x for x in ctx.state.replies if not x.settled):
        if (due := reply.ended + TIME_TO_OBJECT) > ctx.now():
            ctx.schedule(Settle(), at=due, key="settle")
            return
        _settle(reply, thinker, ctx)


def _settle(reply: ReplyRecord, thinker: str, ctx: Context[EgoState]) -> None:
    if not reply.settled:
        reply.settled = True
        ctx.tell(thinker, Scored("accepted", not reply.rejected, reply.began))
