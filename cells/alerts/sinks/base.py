"""The base class of sinks. A sink sends only for the gate, or in answer to a person whom the owner allows."""

import sys
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from cells.alerts.messages import Alert
from cells.text import short_line, span
from colony import Cell, Context, Message, Supervision, Table, handler
from colony.paths import seen_from

MAX_REPLIES = 3
_MAX_OPEN_QUESTIONS = 100
_LATE_AFTER = 300.0

# Never retry a refusal, and do not let repeated refusals use up the sink's restart budget.
SINK_SUPERVISION = Supervision(attempts=1, restarts=sys.maxsize)


class NotAllowed(ValueError):
    """A sink refuses this sender. Not a `PermissionError`, which the asking cell would retry for a day."""


class Question(Message):
    """A message from a person, whom something outside the colony has authenticated."""

    person: str
    text: str


class Answer(Message):
    """Any cell may send this to a sink, in the trace that a question began."""

    text: str


class OpenSinkQuestion(Struct):
    trace: int
    replies: int = 0


_ASKED = Table("asked", OpenSinkQuestion, key="trace")


def require_gate(name: str, ctx: Context[Any]) -> None:
    """Raise unless the gate sent the message. The refused message is kept as a dead letter."""
    gate = seen_from(ctx.path, name)
    if ctx.sender != gate:
        raise NotAllowed(f"{ctx.path} sends for {gate} alone, not for {ctx.sender or 'an outsider'}")


class AlertSink(Cell):
    gate: str = "gate"
    """The gate's path. With no leading `/` it names a cell of this hive."""
    people: Annotated[list[str], Meta(max_length=100)] = field(default_factory=list)

    emits = (Question,)
    guarded = True
    supervision = SINK_SUPERVISION

    async def send(self, alert: Alert, ctx: Context[Any]) -> None:
        raise NotImplementedError

    async def send_if_from_gate(self, alert: Alert, ctx: Context[Any]) -> None:
        require_gate(self.gate, ctx)
        await self.send(alert, ctx)

    @handler
    async def question(self, question: Question, ctx: Context[None]) -> None:
        """Note the trace, whose id no cell can forge, and pass the question along this sink's edges."""
        if ctx.sender is not None or question.person not in self.people:
            raise NotAllowed(
                f"{ctx.sender or repr(question.person[:80])} is not among the people of {ctx.path}"
            )
        asked = ctx.table(_ASKED)
        for old in (await asked.scan(limit=2 * _MAX_OPEN_QUESTIONS, reverse=True))[_MAX_OPEN_QUESTIONS - 1 :]:
            asked.delete(old.trace)
        asked.put(OpenSinkQuestion(ctx.envelope.trace))
        ctx.emit(question)

    @handler
    async def answer(self, answer: Answer, ctx: Context[None]) -> None:
        asked = await ctx.table(_ASKED).get(ctx.envelope.trace)
        if asked is None or asked.replies >= MAX_REPLIES:
            raise NotAllowed(
                f"{ctx.path} sends {MAX_REPLIES} answers at most, and only to a person's question"
            )
        ctx.table(_ASKED).put(OpenSinkQuestion(asked.trace, asked.replies + 1))
        lines = [short_line(line, 2000) for line in answer.text.splitlines()[:50]] or [""]
        await self.send(Alert(0, ctx.now(), "reply", short_line(lines[0], 200), "\n".join(lines)), ctx)


def headline(alert: Alert) -> str:
    return f"[{alert.severity.upper()}{f' {alert.number}' * bool(alert.number)}] {alert.teaser}"


def is_whole(alert: Alert, full_text: bool) -> bool:
    """Whether a push carries the alert's text, and not only its brief."""
    return bool(alert.text) and (full_text or alert.severity in ("digest", "reply"))


def incidents_of(alert: Alert) -> list[str] | None:
    """Return the alert's incident keys. None means any: alerts that an older version stored have no keys."""
    return alert.keys or (None if alert.number else [])


def late_note(at: float, now: float) -> list[str]:
    return [f"This message was delayed by {span(now - at)}."] if now - at > _LATE_AFTER else []
