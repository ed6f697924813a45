"""The Telegram cell. It sends only for the gate, or in the trace of a message from an allowed chat."""

import logging
import re
from typing import Annotated
from urllib.parse import urlsplit

import anyio
from msgspec import Meta, Struct, field

from cells.agent.messages import Rating
from cells.agent.telegram import outbox
from cells.agent.telegram.api import ApiError, Post, open_bot
from cells.agent.telegram.commands import HELP, CommandHelp, Rate, addressed, may_give_commands, parse_command
from cells.agent.telegram.outbox import Address, TelegramState, chat_name
from cells.alerts.alarms import ALARMS, report
from cells.alerts.gate.cell import Ack, Gate, Mute, Show
from cells.alerts.messages import Alert, Check
from cells.alerts.outbox import Attempt
from cells.alerts.sinks.base import (
    MAX_REPLIES,
    SINK_SUPERVISION,
    Answer,
    NotAllowed,
    Question,
    headline,
    is_whole,
    require_gate,
)
from cells.text import span
from colony import (
    Cell,
    Context,
    Message,
    Ref,
    Started,
    Table,
    Undeliverable,
    background,
    backoff,
    handler,
)

logger = logging.getLogger("colony")

_MAX_OPEN_QUESTIONS = 1000
_MAX_SEEN_POSTS = 200
_FAILURES_BEFORE_A_FLAG = 5
_FIRST_WAIT, _LONGEST_WAIT = 2.0, 60.0


class Heard(Message):
    post: Post
    username: str


class Reception(Message):
    trouble: str


class OpenChatQuestion(Struct):
    trace: int
    by: Address
    replies: int = 0


_ASKED = Table("asked", OpenChatQuestion, key="trace")


class Telegram(Cell):
    """Carries alerts to Telegram, and messages and orders back."""

    token: str = ""
    """If empty, the cell is off."""
    chats: Annotated[list[int], Meta(max_length=20)] = field(default_factory=list)
    alerts_to: list[int] | None = None
    """The default is the first of `chats`."""
    full_text: bool = False
    agent: str = ""
    """The cell that gets each `Question`. If empty, this cell accepts only commands."""
    gate: str = "gate"
    api: str = "https://api.telegram.org"

    emits = ALARMS
    guarded = True
    touches_host = True
    supervision = SINK_SUPERVISION

    def __post_init__(self) -> None:
        if self.token and not re.fullmatch(r"[0-9]+:[\w-]+", self.token.strip(), re.ASCII):
            raise ValueError(
                "token is not in the form that BotFather gives: digits, a colon, then the secret"
            )
        if self.chats and not self.token:
            raise ValueError("chats needs a token")
        if outside := set(self.alerts_to or ()) - set(self.chats):
            raise ValueError(f"alerts_to has {min(outside)}, which is not in chats")
        if (address := urlsplit(self.api)).scheme not in ("http", "https") or not address.hostname:
            raise ValueError("api is a URL that begins with http:// or https://")

    def audience(self) -> list[int]:
        return list(dict.fromkeys(self.chats[:1] if self.alerts_to is None else self.alerts_to))

    @handler
    async def accept(self, alert: Alert, ctx: Context[TelegramState]) -> None:
        require_gate(self.gate, ctx)
        teaser = [alert.brief, f"For the full text: /show {alert.number}"]
        lines = [headline(alert), *([alert.text] if is_whole(alert, self.full_text) else teaser)]
        for chat in self.audience():
            await outbox.post(ctx, Address(chat), "\n".join(filter(None, lines)), alert)

    @handler
    async def answer(self, answer: Answer, ctx: Context[TelegramState]) -> None:
        asked = await ctx.table(_ASKED).get(ctx.envelope.trace)
        if asked is None or asked.replies >= MAX_REPLIES:
            raise NotAllowed(
                f"{ctx.path} sends {MAX_REPLIES} answers at most, and only to a person's message"
            )
        ctx.table(_ASKED).put(OpenChatQuestion(asked.trace, asked.by, asked.replies + 1))
        await outbox.post(ctx, asked.by, answer.text)

    @background
    async def listen(self, me: Ref["Telegram"]) -> None:
        if not self.token:
            return
        username, offset, failures, flagged = "", None, 0, True
        async with open_bot(self.api, self.token.strip()) as bot:
            while True:
                began = anyio.current_time()
                try:
                    username = username or (await bot.me()).username
                    updates = await bot.updates(offset)
                except ApiError as error:
                    if (failures := failures + 1) == 1:
                        logger.warning("%s: %s", me.path, error)
                    elif failures == _FAILURES_BEFORE_A_FLAG:
                        flagged = await me.ask(Telegram._reception, Reception(str(error)))
                    await anyio.sleep(error.retry_after or backoff(failures, _FIRST_WAIT, _LONGEST_WAIT))
                    continue
                if flagged:
                    flagged = await me.ask(Telegram._reception, Reception(""))
                for update in updates:
                    if post := update.post:
                        try:  # The reply comes once the post is on disk, and only then is it confirmed.
                            await me.ask(Telegram._heard, Heard(post, username))
                        except Undeliverable as error:
                            logger.warning("%s: a message is a dead letter: %s", me.path, error.code)
                # After an idle week Telegram renumbers its updates, so do not keep an old offset.
                failures, offset = 0, updates[-1].update_id + 1 if updates else None
                if not updates:
                    await anyio.sleep_until(began + 1)

    @handler
    async def _heard(self, heard: Heard, ctx: Context[TelegramState]) -> None:
        post, state = heard.post, ctx.state
        if post.chat.id not in self.chats:
            if post.chat.id not in state.strangers:
                state.strangers = [*state.strangers[-19:], post.chat.id]
                logger.warning("%s ignores chat %d, which is not in its chats", ctx.path, post.chat.id)
            return
        if (text := addressed(post, heard.username)) is None or (
            post.chat.id,
            post.message_id,
        ) in state.heard:
            return
        state.heard = [*state.heard[1 - _MAX_SEEN_POSTS :], (post.chat.id, post.message_id)]
        sender = Address(
            post.chat.id, post.message_id, post.message_thread_id if post.is_topic_message else None
        )
        command, person = parse_command(text), f"telegram:{post.author.id if post.author else ''}"
        try:
            if command is not None and not (
                may_give_commands(post, self.chats) or isinstance(command, CommandHelp)
            ):
                await outbox.post(ctx, sender, "Only my owners give orders, in their own words.")
            elif isinstance(command, Rate) and self.agent:
                await self._forward(Rating(person, command.good, ctx.now()), sender, ctx)
            elif command is not None:
                await outbox.post(ctx, sender, await self._run_command(command, ctx))
            elif not (text and self.agent):
                await outbox.post(ctx, sender, "I read only text." if self.agent else HELP)
            else:
                await self._forward(Question(person, text), sender, ctx)
        except Undeliverable as error:
            await outbox.post(ctx, sender, f"That did not arrive: {error.detail.splitlines()[-1]}")

    async def _forward(self, message: Question | Rating, by: Address, ctx: Context[TelegramState]) -> None:
        """Do not wait for the agent, since an alert may be next in the mailbox."""
        ctx.tell(self.agent, message)
        asked = ctx.table(_ASKED)
        for old in (await asked.scan(limit=2 * _MAX_OPEN_QUESTIONS, reverse=True))[_MAX_OPEN_QUESTIONS - 1 :]:
            asked.delete(old.trace)
        asked.put(OpenChatQuestion(ctx.envelope.trace, by))

    async def _run_command(
        self, command: Show | Ack | Mute | Rate | CommandHelp, ctx: Context[TelegramState]
    ) -> str:
        match command:
            case Rate():
                return "There is no agent here whose answer you could rate."
            case CommandHelp(text):
                return text
            case Show():
                return await ctx.ask(self.gate, Gate.show, command)
            case Ack(number):
                return await ctx.ask(self.gate, Gate.ack, command) or f"Incident {number} is acknowledged."
            case Mute(pattern, length):
                done = f"{pattern} is {f'muted for {span(length)}' if length else 'no longer muted'}."
                return await ctx.ask(self.gate, Gate.mute, command) or done

    @handler
    async def _reception(self, reception: Reception, ctx: Context[TelegramState]) -> bool:
        ctx.state.troubles["receiving"] = reception.trouble
        self._report(ctx)
        return bool(reception.trouble)

    @handler
    async def _started(self, _: Started, ctx: Context[TelegramState]) -> None:
        kept = {"sending", "outbox", *map(chat_name, self.chats)} if self.token else ()
        ctx.state.troubles = {part: why for part, why in ctx.state.troubles.items() if part in kept}
        if self.token:
            await outbox.resume(ctx, self.chats)

    @handler
    async def _attempt(self, attempt: Attempt, ctx: Context[TelegramState]) -> None:
        if attempt.target in map(chat_name, self.chats):
            await outbox.attempt(
                ctx, attempt.target, lambda: ctx.resource(open_bot, self.api, self.token.strip())
            )
            self._report(ctx)

    def _report(self, ctx: Context[TelegramState]) -> None:
        checks = []
        for part in "receiving", "sending", "outbox", *map(chat_name, self.chats):
            why = ctx.state.troubles.get(part, "")
            checks.append(Check("telegram", part, bool(why), f"Telegram, {part}: {why or 'it works again'}"))
        report(ctx, *checks)
