"""The watchdog cell: looks for an agent's signs of life, sends wakes, and flags unanswered ones."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from cells import host
from cells.agent.messages import TurnEnded, Wake
from cells.agent.params import Command, duration
from cells.agent.timestamps import parse_time
from cells.agent.watchdog import wake_text
from cells.agent.watchdog.commitments import read_commitments
from cells.agent.watchdog.log_tail import TAIL_BYTES, LogPosition, read_tail
from cells.agent.watchdog.signs_of_life import (
    last_lines,
    reaction_in,
    says_something_new,
    shows_life,
    words_in,
)
from cells.agent.watchdog.wake_policy import MAX_UNANSWERED, Timing, WakeState, WakeStep
from cells.alerts.alarms import ALARMS, AlarmState, report
from cells.alerts.messages import Check
from cells.alerts.redaction import redact
from cells.text import moment, uncoloured, weigh
from colony import Cell, Context, Message, Started, Supervision, handler

_LOOK_EVERY = 60.0
_BUILD_SECONDS = 300.0
_QUOTED_LINES = 3


class AgentWatchdogState(AlarmState):
    waking: WakeState = field(default_factory=WakeState, name="vigil")
    log: str = ""
    mark: LogPosition | None = None
    echo_until: float | None = None
    promised: float | None = None
    """What the `next_wake` file last said."""
    failure: str = ""
    """Why the last wake may not have arrived."""
    blind: str | None = None
    last_output: list[str] = []
    """The agent's last lines, redacted."""
    reactions: list[list[int]] = []
    """Hashes of the words that appeared right after each of the last wakes."""


class Look(Message):
    pass


class Send(Message):
    expires: float


class AgentWatchdog(Cell):
    """Wakes an agent that has stopped, and gives up after two unanswered wakes."""

    name: Annotated[str, Meta(min_length=1, max_length=100)] = "the agent"
    after: str = "15m"
    """How long the agent may be inactive, and how long it has to answer."""
    longest_sleep: str = "2d"
    command: Command = field(default_factory=list)
    """It gets the wake on standard input. With a `log` it only delivers the wake. Without one it runs the
    agent's turn, and answers by printing something and exiting 0. With no command a `Wake` is emitted."""
    log: str = ""
    answer: Annotated[str, Meta(max_length=500)] = ""
    """A regular expression. Only output that matches it is a sign of life."""
    echo: str = "20s"
    """What reaches the log this soon after the send is the wake's echo, unless it clearly answers."""
    next_wake: str = ""
    """A file in which an external agent writes when it will next wake by itself."""
    commitments: str = ""
    build: Command = field(default_factory=list)
    """What it prints goes into each wake."""
    timeout: str = "1h"
    """For `command`."""
    max_bytes: Annotated[int, Meta(ge=2000, le=100_000)] = 7500

    emits = (Wake, *ALARMS)
    # A command may take a day. Do not keep retrying a failed wake, which would send it many times.
    supervision = Supervision(bugs=(Exception,), timeout=26 * 3600, stuck_after=25 * 3600)
    touches_host = True

    def __post_init__(self) -> None:
        duration("timeout", self.timeout, longest="1d")
        if (timing := self.timing).echo >= timing.after and self.log:
            raise ValueError(
                f"echo must be shorter than after, which is {self.after}, or nothing could answer"
            )
        try:
            re.compile(self.answer)
        except re.error as error:
            raise ValueError(f"answer is not a valid regular expression: {error}") from None

    @property
    def timing(self) -> Timing:
        after, echo = duration("after", self.after), duration("echo", self.echo, "0s")
        return Timing(after, echo, duration("longest_sleep", self.longest_sleep))

    @handler
    async def turn_ended(self, turn: TurnEnded, ctx: Context[AgentWatchdogState]) -> None:
        ctx.state.waking.mark_alive(ctx.now())
        ctx.state.waking.set_next_wake(self.timing, turn.next_wake, ctx.now())
        self._report_and_schedule(ctx)

    @handler
    async def _started(self, _: Started, ctx: Context[AgentWatchdogState]) -> None:
        waking, now = ctx.state.waking, ctx.now()
        waking.alive_at = waking.alive_at or now
        if (
            waking.unanswered and waking.due(self.timing) <= now
        ):  # Do not count the colony's downtime against the agent.
            waking.sent_at = now
        await self._observe(ctx)
        self._report_and_schedule(ctx)

    @handler
    async def _look(self, _: Look, ctx: Context[AgentWatchdogState]) -> None:
        await self._observe(ctx)
        waking, now = ctx.state.waking, ctx.now()
        match waking.step(self.timing, now):
            case WakeStep.WAKE:
                # Commit the count before sending, so that a crash cannot reset it.
                waking.wakes, waking.unanswered, waking.sent_at = waking.wakes + 1, waking.unanswered + 1, now
                ctx.after_commit(Send(waking.due(self.timing)))
            case WakeStep.GIVE_UP:
                waking.stopped = True
        self._report_and_schedule(ctx)

    @handler
    async def _send(self, send: Send, ctx: Context[AgentWatchdogState]) -> None:
        state, waking = ctx.state, ctx.state.waking
        if not waking.unanswered or ctx.now() > send.expires:
            return
        text, state.failure = await self._compose(ctx), ""
        if not self.command:
            ctx.emit(Wake(text))
        else:
            try:
                output, _ = await host.run(self.command, self._timeout, TAIL_BYTES + self.max_bytes, text)
            except host.HostError as error:
                state.failure = redact(str(error))
            else:
                if not self.log:
                    printed = uncoloured(output.decode(errors="replace"))
                    state.last_output = last_lines(printed, _QUOTED_LINES) or state.last_output
                    if shows_life(printed, self.answer):
                        waking.mark_alive(ctx.now())
        # Start the clock after the build and the send, or the echo of a slow wake looks like an answer.
        waking.sent_at = ctx.now()
        state.echo_until = waking.sent_at + self.timing.echo if self.log else None
        self._report_and_schedule(ctx)

    @property
    def _timeout(self) -> float:
        return duration("timeout", self.timeout)

    async def _compose(self, ctx: Context[AgentWatchdogState]) -> str:
        """Build the wake. A part that cannot be read is replaced by its error, and the wake is still sent."""
        built = log = commitments = ""
        share = self.max_bytes // 4
        if self.build:
            try:
                built = wake_text.of_build(*await host.run(self.build, _BUILD_SECONDS, share), share)
            except host.HostError as error:
                built = f"The rest of this wake could not be built: {redact(str(error))}"
        if self.log:
            try:
                tail = await host.read(read_tail, self.log)
                log = wake_text.of_log(tail, ctx.now(), share // 2)
                ctx.state.last_output = ctx.state.last_output or last_lines(tail.text, _QUOTED_LINES)
            except host.HostError as error:
                log = f"Your log could not be read: {error}"
        opening = wake_text.opening(ctx.state.waking, ctx.now())
        if self.commitments:
            room = self.max_bytes - weigh(opening + built + log) - 50
            try:
                found = await host.read(read_commitments, self.commitments)
                commitments = wake_text.of_commitments(found, self.commitments, ctx.now(), room)
            except host.HostError as error:
                commitments = f"Your commitments could not be read: {error}"
        return wake_text.whole([opening, built, commitments, log], ctx.state.waking.wakes, self.max_bytes)

    async def _observe(self, ctx: Context[AgentWatchdogState]) -> None:
        ctx.state.blind = None
        for wanted, look in (self.log, self._observe_log), (self.next_wake, self._observe_next_wake):
            try:
                if wanted:
                    await look(ctx)
            except host.HostError as error:
                ctx.state.blind = str(error)

    async def _observe_log(self, ctx: Context[AgentWatchdogState]) -> None:
        state, now = ctx.state, ctx.now()
        if echoing := state.echo_until is not None:
            if now < (state.echo_until or 0):
                return  # Wait for the whole echo, since half of one looks like an answer.
            state.echo_until = None
        is_known = state.log == self.log
        tail = await host.read(read_tail, self.log, state.mark if is_known else None)
        state.log, state.mark = self.log, tail.mark
        state.last_output = [*state.last_output, *last_lines(tail.text, _QUOTED_LINES)][-_QUOTED_LINES:]
        if is_known and (
            self._answers_at_once(tail.text, state) if echoing else shows_life(tail.text, self.answer)
        ):
            state.waking.mark_alive(now)

    def _answers_at_once(self, output: str, state: AgentWatchdogState) -> bool:
        """A dead agent reacts to a wake too, with a prompt or an error, so mere output is not enough."""
        if self.answer:
            return shows_life(reaction_in(output), self.answer)
        words, earlier = words_in(output), state.reactions
        state.reactions = [*earlier, words][-MAX_UNANSWERED:]
        return says_something_new(words, earlier)

    async def _observe_next_wake(self, ctx: Context[AgentWatchdogState]) -> None:
        promised = await host.read(_read_next_wake, self.next_wake)
        if promised != ctx.state.promised:
            ctx.state.promised = promised
            ctx.state.waking.set_next_wake(self.timing, promised, ctx.now())
            if promised is not None:
                ctx.state.waking.mark_alive(ctx.now())

    def _report_and_schedule(self, ctx: Context[AgentWatchdogState]) -> None:
        state, waking, now = ctx.state, ctx.state.waking, ctx.now()
        waking.clamp_times(self.timing, now)
        state.echo_until = state.echo_until and min(state.echo_until, now + self.timing.echo)
        said = f"{self.name} shows signs of life again"
        if waking.stopped:  # Give a time, not an age, since the gate repeats this for days.
            said = (
                f"{self.name} has not answered {MAX_UNANSWERED} wakes and gets no more; "
                f"its last sign of life was at {moment(waking.alive_at or now)}"
                f"{'; ' * bool(state.failure)}{state.failure}"
            )
        check = Check("unanswered", self.name, waking.stopped, said, "critical")
        quotes = [*state.last_output, *filter(None, [state.failure])]
        report(ctx, check, blind=state.blind, quotes={check.kind: quotes})
        times = [] if waking.stopped else [waking.due(self.timing)]
        if self.log or self.next_wake:
            times.append(min(now + min(_LOOK_EVERY, self.timing.after), state.echo_until or float("inf")))
        if times:
            ctx.schedule(Look(), after=min(times) - now, every=_LOOK_EVERY, key="look")
        else:
            ctx.unschedule("look")


def _read_next_wake(file: str) -> float | None:
    try:
        with Path(file).expanduser().open(encoding="utf-8-sig") as opened:
            text = opened.read(200).strip()
        return parse_time(text) if text else None
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
