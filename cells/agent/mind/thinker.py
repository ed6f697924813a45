"""The one cell of a mind that holds the model, so that no layer can get round the budget."""

import hashlib
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

import anyio
import msgspec
from msgspec import Meta, Struct, field

from cells.agent.mind.budget import TokenBudget, most_tokens
from cells.agent.params import duration
from cells.alerts.alarms import ALARMS, Alarmed, report
from cells.alerts.gate.clock import zone_named
from cells.alerts.messages import Check, Flag, Quote
from cells.alerts.redaction import redact
from cells.models import DEMO_MODEL
from cells.text import one_line
from colony import Cell, Context, Message, Supervision, handler
from colony.llm import BadAnswer, ChatMessage, Model, ModelError, ModelSpec, Usage

_LANES, _TOKENS_A_LANE = 4, 4096
_SHARE_OF_THE_UNASKED = 0.9

THINKING = Supervision(timeout=86400, stuck_after=2 * 3600)
"""For the thinker and those that wait for it. A call may take an hour, and the first may download."""


class Reserve(Message):
    tokens: Annotated[int, Meta(ge=1)]
    for_a_person: bool = False
    purpose: str = ""
    """Equal asks share their records, so without it a retry could get another call's used ticket."""


class Ticket(Struct, frozen=True):
    number: str
    day: int
    tokens: int


class Refusal(Struct, frozen=True):
    reason: Literal["budget", "model", "interrupted"]
    detail: str
    until: float | None = None


class Reservation(Struct, frozen=True):
    ticket: Ticket | None
    refusal: Refusal | None = None


class Think(Message):
    ticket: Ticket
    messages: list[ChatMessage]
    max_tokens: int
    schema: dict[str, Any] | None = None
    lane: str = ""
    """Tells one cell's conversations apart."""


class Thought(Struct, frozen=True):
    text: str
    refusal: Refusal | None = None


class Spending(Message):
    pass


class Spent(Struct, frozen=True):
    tokens: int
    daily_tokens: int
    until: float


class ThinkerState(Alarmed):
    budget: TokenBudget = field(default_factory=TokenBudget, name="purse")


class Thinker(Cell):
    """Runs a mind's model within a daily budget of tokens."""

    model: ModelSpec | str = DEMO_MODEL
    daily_tokens: Annotated[int, Meta(ge=20_000)] = 500_000
    """Prompts and output, cached or not. The last tenth is kept for answering people."""
    time_zone: str | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] = 0.0
    timeout: str = "5m"

    emits = ALARMS
    supervision = THINKING
    touches_host = True

    def __post_init__(self) -> None:
        zone_named(self.time_zone)
        duration("timeout", self.timeout, longest="1h")

    def models(self) -> Sequence[ModelSpec]:
        return (ModelSpec(self.model, _LANES, _TOKENS_A_LANE) if isinstance(self.model, str) else self.model,)

    @handler
    async def reserve(self, wish: Reserve, ctx: Context[ThinkerState]) -> Reservation:
        """A turn of its own, so that it is on disk before the model runs and a crash refunds nothing."""
        budget = self._budget(ctx)
        limit = self.daily_tokens if wish.for_a_person else int(self.daily_tokens * _SHARE_OF_THE_UNASKED)
        if budget.set_aside(wish.tokens, limit):
            ticket = Ticket(secrets.token_hex(8), budget.day, wish.tokens)
            (await ctx.resource(_unused_tickets)).add(ticket)
            return Reservation(ticket)
        if wish.tokens > limit:
            why = f"one call could cost {wish.tokens:,} tokens; raise daily_tokens, or lower the context"
            return Reservation(None, Refusal("budget", why))
        said = f"today's budget of {self.daily_tokens:,} tokens is spent"
        if not budget.stopped:
            budget.stopped = True
            told, key = f"{ctx.path}: {said}", f"{ctx.path}#budget"
            ctx.emit(
                Flag(
                    ctx.path,
                    0,
                    ctx.now(),
                    "budget",
                    ctx.path,
                    "warning",
                    key,
                    told,
                    [Quote(0, told)],
                    "alert",
                )
            )
        return Reservation(None, Refusal("budget", said, budget.tomorrow(zone_named(self.time_zone))))

    @handler
    async def think(self, wish: Think, ctx: Context[ThinkerState]) -> Thought:
        ticket, unused = wish.ticket, await ctx.resource(_unused_tickets)
        # A turn that is tried again finds its ticket gone, so that nothing runs twice for one payment.
        if ticket not in unused or ticket.day != self._budget(ctx).day:
            unused.discard(ticket)
            return Thought("", Refusal("interrupted", "the call was interrupted"))
        unused.remove(ticket)
        if ticket.tokens < most_tokens(wish.messages, wish.max_tokens):
            return Thought("", Refusal("budget", "too few tokens were set aside for this call"))
        model, cost, text, trouble = ctx.model(self.models()[0]), 0, "", None
        try:
            await model.footprint()  # A model that does not load costs nothing.
            cost, trouble = ticket.tokens, f"no answer within {self.timeout}"
            with anyio.move_on_after(duration("timeout", self.timeout)):
                text, usage = await self._call(model, wish, f"{ctx.sender}#{wish.lane[:40]}")
                cost, trouble = usage.prompt_tokens + usage.output_tokens, None
        except ModelError as error:
            trouble = one_line(redact(str(error)), 300)
        self._budget(ctx).settle(ticket.day, ticket.tokens, cost)
        said = f"the model of {ctx.path} {f'fails: {trouble}' if trouble else 'answers again'}"
        report(ctx, Check("model", ctx.path, trouble is not None, said, patience=3))
        return Thought(text, None if trouble is None else Refusal("model", f"the model failed: {trouble}"))

    @handler
    async def spending(self, _: Spending, ctx: Context[ThinkerState]) -> Spent:
        budget = self._budget(ctx)
        return Spent(budget.spent, self.daily_tokens, budget.tomorrow(zone_named(self.time_zone)))

    def _budget(self, ctx: Context[ThinkerState]) -> TokenBudget:
        ctx.state.budget.turn_to(ctx.now(), zone_named(self.time_zone))
        return ctx.state.budget

    async def _call(self, model: Model, wish: Think, lane: str) -> tuple[str, Usage]:
        how: dict[str, Any] = {"max_tokens": wish.max_tokens, "temperature": self.temperature, "trim": True}
        if wish.schema is None:
            try:
                said = await model.chat(wish.messages, lane=lane, **how)
            except BadAnswer:
                # An empty reply is no outage, and each layer has its own way on. Its cost is unknown.
                return "", Usage(prompt_tokens=wish.ticket.tokens)
            return said.value, said.usage
        # The prompts describe their answers, and the ticket pays for no more than they hold.
        answer = await model.answer(wish.messages, wish.schema, lane=lane, show_schema=False, **how)
        return msgspec.json.encode(answer.value).decode(), answer.usage


@asynccontextmanager
async def _unused_tickets() -> AsyncIterator[set[Ticket]]:
    yield set()


class Unable(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.detail)
        self.refusal = refusal


async def think(
    ctx: Context[Any],
    thinker: str,
    messages: list[ChatMessage],
    max_tokens: int,
    schema: dict[str, Any] | None = None,
    *,
    for_a_person: bool = False,
    lane: str = "",
) -> str:
    """Have the thinker answer in the calling cell's own lane, or raise `Unable`."""
    purpose = hashlib.sha256(msgspec.msgpack.encode((messages, schema))).hexdigest()[:16]
    wish = Reserve(most_tokens(messages, max_tokens), for_a_person, purpose)
    for _ in range(2):
        paid = await ctx.ask(thinker, Thinker.reserve, wish)
        refusal = paid.refusal
        if paid.ticket:
            thought = await ctx.ask(
                thinker, Thinker.think, Think(paid.ticket, messages, max_tokens, schema, lane)
            )
            if (refusal := thought.refusal) is None:
                return thought.text.strip()
        assert refusal
        if refusal.reason != "interrupted":
            break
    assert refusal
    raise Unable(refusal)
