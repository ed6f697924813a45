"""The thinker: the only cell of a mind that calls its model, so that no layer can bypass the budget."""

import hashlib
import logging
import secrets
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import anyio
import msgspec
from msgspec import Meta, Struct, field

from cells.agent.mind.budget import TokenBudget, most_tokens
from cells.agent.mind.prompts import SPEAK
from cells.agent.mind.turn_context import RECALLED, SHOWN
from cells.agent.params import duration
from cells.alerts.alarms import ALARMS, AlarmState, report
from cells.alerts.gate.quiet_hours import zone_named
from cells.alerts.messages import Check, Flag, Quote
from cells.alerts.redaction import redact
from cells.models import DEMO_MODEL
from cells.text import one_line, weigh
from colony import Cell, Context, Message, Supervision, handler
from colony.llm import BadAnswer, ChatMessage, Model, ModelError, ModelSpec, Usage
from colony.paths import seen_from

logger = logging.getLogger("colony")

_LANES, _TOKENS_PER_LANE = 4, 4096
_REPLY_TOKENS = 400
_MAX_PROMPT_BYTES = 1000
_MAX_UNUSED_TICKETS = 10_000
_UNPROMPTED_SHARE = 0.9

THINKING_SUPERVISION = Supervision(timeout=86400, stuck_after=2 * 3600)
"""For the thinker and those that wait for it. A call may take an hour, and the first may download."""


class Reserve(Message):
    tokens: Annotated[int, Meta(ge=1)]
    for_a_person: bool = False
    purpose: str = ""
    """Makes each ask unique. Equal asks share a recorded reply, so a retry could get a used ticket."""


class TokenTicket(Struct, frozen=True):
    number: str
    day: int
    tokens: int
    for_a_person: bool = False


_unused_tickets: dict[tuple[str, TokenTicket], None] = {}
"""With the thinker's path, oldest first. Not a resource, because tickets must survive a `Tune`, and not
state, because they must not come back after a crash."""


class ThinkRefusal(Struct, frozen=True):
    reason: Literal["budget", "model", "interrupted"]
    detail: str
    until: float | None = None


class Reservation(Struct, frozen=True):
    ticket: TokenTicket | None
    refusal: ThinkRefusal | None = None


class Think(Message):
    ticket: TokenTicket
    messages: list[ChatMessage]
    max_tokens: int
    schema: dict[str, Any] | None = None
    lane: str = ""
    """Tells one cell's conversations apart."""


class ThinkResult(Struct, frozen=True):
    text: str
    refusal: ThinkRefusal | None = None


class AskStyle(Message):
    pass


class ReplyStyle(Struct, frozen=True):
    """The thinker's tunables that the ego applies, and when they were read."""

    at: float
    tokens: int
    prompt: str
    threads: int


class Scored(Message):
    """The score of the reply that was started at `at`."""

    score: Literal["accepted", "good"]
    value: bool
    at: float


class Spending(Message):
    pass


class Spent(Struct, frozen=True):
    tokens: int
    daily_tokens: int
    until: float


class ThinkerState(AlarmState):
    budget: TokenBudget = field(default_factory=TokenBudget, name="purse")


class Thinker(Cell):
    """Runs a mind's model within a daily budget of tokens."""

    model: ModelSpec | str = DEMO_MODEL
    daily_tokens: Annotated[int, Meta(ge=20_000)] = 500_000
    """Prompts and output, cached or not. The last tenth is kept for answering people."""
    time_zone: str | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] = 0.0
    timeout: str = "5m"
    reply_model: ModelSpec | str = ""
    """Makes the calls that answer a person. With none, `model` does."""
    reply_think: Annotated[int, Meta(ge=0)] = 0
    reply_tokens: Annotated[int, Meta(ge=16)] = _REPLY_TOKENS
    reply_prompt: str = SPEAK
    reply_threads: Annotated[int, Meta(ge=1, le=RECALLED)] = SHOWN
    ego: str = "ego"
    """The one cell that may score its replies."""

    emits = ALARMS
    supervision = THINKING_SUPERVISION
    touches_host = True
    # Only replies get scores. And in an unprompted turn, a worse model might fail to notify the owner.
    tunable = ("reply_model", "reply_think", "reply_tokens", "reply_prompt", "reply_threads")

    def __post_init__(self) -> None:
        zone_named(self.time_zone)
        duration("timeout", self.timeout, longest="1h")
        if (size := weigh(self.reply_prompt)) > _MAX_PROMPT_BYTES:
            raise ValueError(f"reply_prompt takes {size:,} bytes; the limit is {_MAX_PROMPT_BYTES:,}")
        lane = self._spec(for_a_person=True).tokens_per_lane
        for name, most in ("reply_think", lane // 4), ("reply_tokens", max(lane // 4, _REPLY_TOKENS)):
            if (value := getattr(self, name)) > most:
                raise ValueError(f"{name} is {value:,}; a lane of {lane:,} tokens allows at most {most:,}")

    def models(self) -> Sequence[ModelSpec]:
        return list(dict.fromkeys((self._spec(for_a_person=False), self._spec(for_a_person=True))))

    def _spec(self, *, for_a_person: bool) -> ModelSpec:
        usual = _as_spec(self.model)
        is_other = for_a_person and self.reply_model not in ("", usual.name)
        return _as_spec(self.reply_model) if is_other else usual

    @handler
    async def style(self, _: AskStyle, ctx: Context[ThinkerState]) -> ReplyStyle:
        return ReplyStyle(ctx.now(), self.reply_tokens, self.reply_prompt, self.reply_threads)

    @handler
    async def scored(self, news: Scored, ctx: Context[ThinkerState]) -> None:
        """Scores are reported here, beside the tunables and the model calls that they are about."""
        if ctx.sender == seen_from(ctx.path, self.ego):
            ctx.score(news.score, news.value, at=news.at)
        else:
            logger.warning(
                "%s drops a score from %s, since its param ego is %r", ctx.path, ctx.sender, self.ego
            )

    @handler
    async def reserve(self, request: Reserve, ctx: Context[ThinkerState]) -> Reservation:
        """A separate turn, so that it is on disk before the model runs and a crash refunds nothing."""
        budget = self._budget(ctx)
        limit = self.daily_tokens if request.for_a_person else int(self.daily_tokens * _UNPROMPTED_SHARE)
        tokens = request.tokens + self.reply_think * request.for_a_person
        if budget.reserve(tokens, limit):
            ticket = TokenTicket(secrets.token_hex(8), budget.day, tokens, request.for_a_person)
            _unused_tickets[ctx.path, ticket] = None
            if len(_unused_tickets) > _MAX_UNUSED_TICKETS:
                del _unused_tickets[next(iter(_unused_tickets))]
            return Reservation(ticket)
        if tokens > limit:
            why = f"one call could cost {tokens:,} tokens; raise daily_tokens, or lower the context"
            return Reservation(None, ThinkRefusal("budget", why))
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
        return Reservation(None, ThinkRefusal("budget", said, budget.tomorrow(zone_named(self.time_zone))))

    @handler
    async def think(self, request: Think, ctx: Context[ThinkerState]) -> ThinkResult:
        ticket = request.ticket
        # A retried turn finds its ticket gone, so one reservation never pays for two calls.
        is_unused = (ctx.path, ticket) in _unused_tickets
        _unused_tickets.pop((ctx.path, ticket), None)
        if not is_unused or ticket.day != self._budget(ctx).day:
            return ThinkResult("", ThinkRefusal("interrupted", "the call was interrupted"))
        if (spare := ticket.tokens - most_tokens(request.messages, request.max_tokens)) < 0:
            return ThinkResult("", ThinkRefusal("budget", "too few tokens were set aside for this call"))
        # A `Tune` may have raised reply_think since the tokens were reserved.
        thought = min(self.reply_think * ticket.for_a_person, spare)
        spec = self._spec(for_a_person=ticket.for_a_person)
        model, cost, text, trouble = ctx.model(spec), 0, "", None
        try:
            await model.footprint()  # A model that does not load costs nothing.
            cost, trouble = ticket.tokens, f"no answer within {self.timeout}"
            with anyio.move_on_after(duration("timeout", self.timeout)):
                text, usage = await self._call(model, request, f"{ctx.sender}#{request.lane[:40]}", thought)
                cost, trouble = usage.prompt_tokens + usage.output_tokens, None
        except ModelError as error:
            trouble = one_line(redact(str(error)), 300)
        self._budget(ctx).settle(ticket.day, ticket.tokens, cost)
        # Check only the main model, so that a working reply_model cannot hide its failure.
        # A failure of reply_model is told to the person instead.
        if spec == self._spec(for_a_person=False):
            said = f"the model of {ctx.path} {f'fails: {trouble}' if trouble else 'answers again'}"
            report(ctx, Check("model", ctx.path, trouble is not None, said, patience=3))
        return ThinkResult(
            text, None if trouble is None else ThinkRefusal("model", f"the model failed: {trouble}")
        )

    @handler
    async def spending(self, _: Spending, ctx: Context[ThinkerState]) -> Spent:
        budget = self._budget(ctx)
        return Spent(budget.spent, self.daily_tokens, budget.tomorrow(zone_named(self.time_zone)))

    def _budget(self, ctx: Context[ThinkerState]) -> TokenBudget:
        ctx.state.budget.roll_over(ctx.now(), zone_named(self.time_zone))
        return ctx.state.budget

    async def _call(self, model: Model, request: Think, lane: str, thought: int) -> tuple[str, Usage]:
        options: dict[str, Any] = {
            "max_tokens": request.max_tokens,
            "temperature": self.temperature,
            "trim": True,
        }
        options["think"] = thought or False
        if request.schema is None:
            try:
                said = await model.chat(request.messages, lane=lane, **options)
            except BadAnswer:
                # An empty reply is not an outage, and each layer handles it. Its cost is unknown.
                return "", Usage(prompt_tokens=request.ticket.tokens)
            return said.value, said.usage
        # The prompts already describe the answer, and the ticket does not cover a schema as well.
        answer = await model.answer(request.messages, request.schema, lane=lane, show_schema=False, **options)
        return msgspec.json.encode(answer.value).decode(), answer.usage


def _as_spec(model: ModelSpec | str) -> ModelSpec:
    return ModelSpec(model, _LANES, _TOKENS_PER_LANE) if isinstance(model, str) else model


class CannotThink(Exception):
    def __init__(self, refusal: ThinkRefusal) -> None:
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
    """Have the thinker answer in the calling cell's own lane, or raise `CannotThink`."""
    purpose = hashlib.sha256(msgspec.msgpack.encode((messages, schema))).hexdigest()[:16]
    request = Reserve(most_tokens(messages, max_tokens), for_a_person, purpose)
    for _ in range(2):
        reservation = await ctx.ask(thinker, Thinker.reserve, request)
        refusal = reservation.refusal
        if reservation.ticket:
            thought = await ctx.ask(
                thinker, Thinker.think, Think(reservation.ticket, messages, max_tokens, schema, lane)
            )
            if (refusal := thought.refusal) is None:
                return thought.text.strip()
        assert refusal
        if refusal.reason != "interrupted":
            break
    assert refusal
    raise CannotThink(refusal)
