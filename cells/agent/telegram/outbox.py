"""The Telegram cell's state and outbox: a queue for each chat, and the errors that it flags."""

from collections.abc import Awaitable, Callable, Collection
from typing import Literal

from msgspec import Struct, field

from cells.agent.telegram.api import ApiError, Bot
from cells.agent.telegram.long_text import fits, split
from cells.alerts.messages import Alert
from cells.alerts.outbox import MAX_WAITING, AttemptResult, Outbox, OutboxItem, OutboxState
from cells.alerts.sinks.base import incidents_of, late_note
from cells.alerts.source_status import SourceStatus
from colony import Context, Table

_ATTEMPTS_BEFORE_A_FLAG = 3


class Address(Struct, frozen=True):
    chat: int
    reply_to: int | None = None
    topic: int | None = None


class TelegramItem(OutboxItem):
    to: Address
    text: str
    severity: str = "reply"
    keys: list[str] | None = None
    at: float | None = None
    """When its alert was made."""

    def queue(self) -> str:
        return chat_name(self.to.chat)

    def is_urgent(self) -> bool:
        return self.severity == "critical"

    def incidents(self) -> Collection[str] | None:
        return self.keys


OUTBOX = Table("outbox", TelegramItem, key="serial")


class TelegramState(OutboxState):
    sense: SourceStatus = field(default_factory=lambda: SourceStatus("", ""))
    """As in `AlarmState`. A struct can take fields from one base only."""
    troubles: dict[str, str] = {}
    """The current error of each part: `receiving`, `sending`, `outbox`, or a chat."""
    heard: list[tuple[int, int]] = []
    """The chat and number of the latest posts, since the service repeats what was not confirmed."""
    strangers: list[int] = []


def chat_name(chat: int) -> str:
    return f"chat {chat}"


async def post(ctx: Context[TelegramState], to: Address, text: str, alert: Alert | None = None) -> None:
    outbox = Outbox(OUTBOX, ctx)
    about = (alert.severity, incidents_of(alert), alert.at) if alert else ("reply", [], None)
    for place, part in enumerate(split(text)):
        await outbox.add(TelegramItem(Address(to.chat, None, to.topic) if place else to, part, *about))
    if ctx.state.dropped:
        ctx.state.troubles["outbox"] = f"over {MAX_WAITING:,} messages wait, and the oldest are dropped"


async def attempt(ctx: Context[TelegramState], target: str, connect: Callable[[], Awaitable[Bot]]) -> None:
    async def send(item: TelegramItem) -> AttemptResult:
        noted = "\n".join([item.text, *late_note(item.at or ctx.now(), ctx.now())])
        text, silent = noted if fits(noted) else item.text, item.severity in ("recovered", "digest")
        try:
            await (await connect()).send(item.to.chat, text, item.to.reply_to, item.to.topic, silent)
        except ApiError as error:
            outcome: Literal["refused", "retry"] = "refused" if error.final else "retry"
            # Telegram does not say whether the chat's limit or the bot's was reached.
            return AttemptResult(outcome, str(error), error.retry_after, pauses_all=True)
        return AttemptResult("sent")

    state, troubles = ctx.state, ctx.state.troubles
    if item := await Outbox(OUTBOX, ctx).attempt(target, send):
        if item.status == "refused":
            troubles[target] = item.detail
        elif item.status == "sent":
            troubles.pop(target, None)
            if not state.due:  # Success in one chat must not clear the error of another.
                troubles.pop("sending", None)
        elif item.attempts >= _ATTEMPTS_BEFORE_A_FLAG:
            troubles["sending"] = item.detail
    if not any(state.waiting.values()):
        troubles.pop("outbox", None)
        state.dropped.clear()


async def resume(ctx: Context[TelegramState], chats: Collection[int]) -> None:
    outbox = Outbox(OUTBOX, ctx)
    await outbox.resume()
    for target in ctx.state.waiting.keys() - map(chat_name, chats):
        await outbox.remove(target, "its chat is no longer allowed")
