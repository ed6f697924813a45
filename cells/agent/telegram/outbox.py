"""The durable outbox. Parts leave in order, and one is marked sent only after the service has taken it."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from cells.agent.alarms import Alarmed
from cells.agent.telegram.api import ApiError, Bot
from cells.agent.telegram.rules import split
from colony import Context, Message, Table

MAX_PARCELS = 1000
_FIRST_WAIT, _LONGEST_WAIT = 2.0, 600.0


class Address(Struct, frozen=True):
    chat: int
    reply_to: int | None = None
    topic: int | None = None


class Parcel(Struct):
    serial: int
    to: Address
    text: str
    status: Literal["waiting", "sent", "refused"] = "waiting"
    attempts: int = 0
    detail: str = ""


OUTBOX = Table("outbox", Parcel, key="serial")


class Bridge(Alarmed):
    serials: int = 0
    done: int = 0
    """No parcel up to this one is waiting."""
    not_before: float = 0.0
    troubles: dict[str, str] = {}
    """By what has it: `receiving`, `sending`, `outbox`, or a chat."""
    heard: list[tuple[int, int]] = []
    """The chat and number of the latest posts, since the service repeats what was not confirmed."""
    strangers: list[int] = []


class Attempt(Message):
    pass


def post(ctx: Context[Bridge], to: Address, text: str) -> None:
    state, outbox = ctx.state, ctx.table(OUTBOX)
    for place, part in enumerate(split(text)):
        state.serials += 1
        outbox.put(Parcel(state.serials, Address(to.chat, None, to.topic) if place else to, part))
        outbox.delete(state.serials - MAX_PARCELS)
        if state.done < state.serials - MAX_PARCELS:
            state.done += 1
            state.troubles["outbox"] = f"over {MAX_PARCELS:,} messages wait, and the oldest are dropped"
    ctx.after_commit(Attempt())


async def attempt(ctx: Context[Bridge], bot: Bot, chats: Collection[int]) -> None:
    """Try the oldest parcel that waits, and see to the next attempt."""
    state, outbox = ctx.state, ctx.table(OUTBOX)
    if ctx.now() < state.not_before:
        ctx.schedule(Attempt(), at=state.not_before, key="attempt")
        return
    if (parcel := await outbox.get(state.done + 1)) is None:
        state.troubles.pop("outbox", None)
        return
    chat = f"chat {parcel.to.chat}"
    parcel.attempts += 1
    try:
        if parcel.to.chat not in chats:
            parcel.status, parcel.detail = "refused", "its chat is no longer allowed"
        else:
            await bot.send(parcel.to.chat, parcel.text, parcel.to.reply_to, parcel.to.topic)
            parcel.status, parcel.detail = "sent", ""
            state.troubles.pop("sending", None)
            state.troubles.pop(chat, None)
    except ApiError as error:
        parcel.detail = str(error)
        if error.final:
            parcel.status, state.troubles[chat] = "refused", str(error)
        else:
            state.not_before = ctx.now() + (error.retry_after or wait_after(parcel.attempts))
            if parcel.attempts >= 3:
                state.troubles["sending"] = str(error)
    state.done += parcel.status != "waiting"
    outbox.put(parcel)
    ctx.after_commit(Attempt())


def wait_after(failures: int) -> float:
    return min(_FIRST_WAIT * 2.0 ** min(failures - 1, 20), _LONGEST_WAIT)
