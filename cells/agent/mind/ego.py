"""The ego cell: the layer of a mind that answers people and calls tools."""

import hashlib
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from cells.agent.messages import Percept, Rating, TurnEnded, Wake
from cells.agent.mind import prompts, ratings
from cells.agent.mind.episode import NOTHING_SAID, Episode, EpisodeConfig, OfferedTool
from cells.agent.mind.state import EgoState
from cells.agent.mind.thinker import THINKING_SUPERVISION, AskStyle, CannotThink, Thinker
from cells.agent.mind.tool_schemas import defaults, loosen
from cells.agent.params import duration
from cells.agent.tools import Toolbox
from cells.alerts.alarms import ALARMS, report
from cells.alerts.messages import Check
from cells.alerts.sinks.base import Answer, Question
from cells.text import one_line, weigh
from cells.toolbox.messages import ListTools, ToolboxEntry
from colony import Cell, Context, Message, Started, Undeliverable, backoff, handler
from colony.paths import seen_from

MAX_REPEATING_TURNS = 3
UNABLE = "I cannot answer now: "
_MAX_PERSONA_BYTES = 2000
_MAX_NAME_BYTES = 128


class Rouse(Message):
    pass


class Ego(Cell):
    """Answers people, and acts on what its drives and senses bring it."""

    persona: str = "You are a careful assistant."
    tools: Annotated[list[str], Meta(max_length=16)] = field(default_factory=list)
    """The paths of cells that have tools."""
    tools_on_news: bool = False
    """Whether a turn that began with untrusted text may use the tools."""
    read_only: Annotated[list[str], Meta(max_length=prompts.MAX_TOOLS)] = field(default_factory=list)
    """Read-only tools, in addition to those that declare it. Only read-only tools are called again."""
    steps: Annotated[int, Meta(ge=1, le=12)] = 4
    context: Annotated[int, Meta(ge=9000, le=400_000)] = 12_000
    """The most bytes in a prompt."""
    shortest_sleep: str = "1h"
    longest_sleep: str = "1d"
    tool_timeout: str = "2m"
    thinker: str = "thinker"
    memory: str = "memory"
    deputies: Annotated[list[str], Meta(max_length=10)] = field(default_factory=lambda: ["telegram"])
    """Cells that pass on the owner's ratings."""

    emits = (TurnEnded, *ALARMS)
    supervision = THINKING_SUPERVISION
    touches_host = True  # Its params choose which tools are run.

    def __post_init__(self) -> None:
        duration("shortest_sleep", self.shortest_sleep, longest=self.longest_sleep)
        duration("longest_sleep", self.longest_sleep, longest="7d")
        duration("tool_timeout", self.tool_timeout, longest="1h")
        if weigh(self.persona) > _MAX_PERSONA_BYTES:
            raise ValueError(
                f"persona takes {weigh(self.persona):,} bytes; the limit is {_MAX_PERSONA_BYTES:,}"
            )

    def addressees(self) -> list[str]:
        return [self.thinker, self.memory, *self.tools]

    @handler
    async def question(self, question: Question, ctx: Context[EgoState]) -> str:
        setting, checks = await self._setting(ctx)
        style = await ctx.ask(self.thinker, Thinker.style, AskStyle())
        episode = Episode(setting._replace(threads=style.threads), ctx, for_a_person=True)
        try:
            await episode.perceive("Message", question.text)
            await episode.act()
            await episode.read_again()
            answer = await episode.speak(self.persona, style, question.text)
            failed = answer.startswith(NOTHING_SAID)
            ctx.emit(TurnEnded(ctx.state.next_wake))
        except CannotThink as unable:
            answer, failed = f"{UNABLE}{unable}", True
            self._sleep_if_out_of_budget(unable, ctx)
        ratings.note_reply(question, style.at, failed, self.thinker, ctx)
        self._report(checks, episode, ctx)
        if ctx.sender is not None:
            ctx.tell(ctx.sender, Answer(answer))
        return answer

    @handler
    async def rate(self, rating: Rating, ctx: Context[EgoState]) -> str:
        if ctx.sender not in (None, *(seen_from(ctx.path, x) for x in self.deputies)):
            said = f"{ratings.NOT_RATED}{ctx.sender} is not among the deputies of {ctx.path}"
        else:
            said = ratings.rate(rating, self.thinker, ctx)
        if ctx.sender is not None:
            ctx.tell(ctx.sender, Answer(said))
        return said

    @handler
    async def _settle(self, _: ratings.Settle, ctx: Context[EgoState]) -> None:
        ratings.settle_due(self.thinker, ctx)

    @handler
    async def perceive(self, percept: Percept, ctx: Context[EgoState]) -> None:
        setting, checks = await self._setting(ctx)
        if percept.foreign and not self.tools_on_news:
            setting = setting._replace(tools={}, preamble=prompts.preamble(self.persona, []))
        episode, state = Episode(setting, ctx, foreign=percept.foreign), ctx.state
        try:
            await episode.perceive(one_line(percept.source, 100), percept.text)
            await episode.reflect()
            minutes = (await episode.act()).arguments.get("minutes")
        except CannotThink as unable:
            state.unread += 1
            self._sleep_if_out_of_budget(unable, ctx)
        else:
            state.repeating_turns = state.repeating_turns + 1 if episode.repeated else 0
            if state.repeating_turns >= MAX_REPEATING_TURNS:
                for past in episode.view.writes(state):
                    past.history.clear()  # A model tends to repeat the actions in its history.
            wanted = 60 * minutes if isinstance(minutes, int) else 0
            longest = duration("longest_sleep", self.longest_sleep)
            shortest = backoff(
                state.repeating_turns + 1, duration("shortest_sleep", self.shortest_sleep), longest
            )
            _sleep(ctx.now() + min(max(wanted, shortest), longest), ctx)
            ctx.emit(TurnEnded(state.next_wake))
        self._report(checks, episode, ctx)

    @handler
    async def wake(self, wake: Wake, ctx: Context[EgoState]) -> None:
        await self.perceive(Percept("Your watchdog", wake.text), ctx)

    @handler
    async def _rouse(self, _: Rouse, ctx: Context[EgoState]) -> None:
        ctx.state.next_wake = None
        await self.perceive(Percept("Your alarm clock", "You have slept for as long as you meant to."), ctx)

    @handler
    async def _started(self, _: Started, ctx: Context[EgoState]) -> None:
        ctx.state.launched = ctx.now()

    def _sleep_if_out_of_budget(self, unable: CannotThink, ctx: Context[EgoState]) -> None:
        """Send a heartbeat when out of budget, but not when the model failed."""
        if (until := unable.refusal.until) is not None:
            _sleep(until, ctx)
            ctx.emit(TurnEnded(until, idle=True))

    async def _setting(self, ctx: Context[EgoState]) -> tuple[EpisodeConfig, list[Check]]:
        tools: dict[str, OfferedTool] = {}
        checks, timeout = [], duration("tool_timeout", self.tool_timeout)
        for cell in self.tools:
            specs, trouble = await self._tools_of(cell, timeout, ctx)
            checks.append(
                Check("tools", cell, bool(trouble), f"the tools of {cell}: {trouble or 'they are back'}")
            )
            for spec in specs:
                name = one_line(spec.name, _MAX_NAME_BYTES)
                if not name or name in tools or name in prompts.RESERVED:
                    name = one_line(f"{cell.rpartition('/')[2]}_{name}", _MAX_NAME_BYTES)
                name += "_" * (name in prompts.RESERVED)
                loose = replace(spec, schema=loosen(spec.schema))
                tools[name] = OfferedTool(
                    cell, loose, defaults(spec.schema), spec.read_only or name in self.read_only
                )
        kept, lines = prompts.fitting([replace(x.spec, name=name) for name, x in tools.items()])
        said = f"{ctx.path} has room for {len(kept)} of its {len(tools)} tools"
        checks.append(Check("crowded", ctx.path, len(kept) < len(tools), said))
        tools = {spec.name: tools[spec.name] for spec in kept}
        preamble = prompts.preamble(self.persona, lines)
        return EpisodeConfig(
            self.thinker, self.memory, preamble, tools, self.context, self.steps, timeout
        ), checks

    async def _tools_of(
        self, cell: str, timeout: float, ctx: Context[EgoState]
    ) -> tuple[list[ToolboxEntry], str]:
        """Return the cell's tools, or the error. This is a recorded step, since every prompt lists them."""

        async def attempt() -> tuple[list[ToolboxEntry], str]:
            try:
                return await ctx.ask(cell, Toolbox.list_tools, ListTools(), timeout=timeout), ""
            except TimeoutError:
                return [], f"no answer within {self.tool_timeout}"
            except Undeliverable as error:
                return [], one_line(error.detail.rpartition("\n")[2], 200)

        # The step's name includes the cell, so that a replay after a change of params is not a mismatch.
        return await ctx.step(f"list {hashlib.sha256(cell.encode()).hexdigest()[:32]}", attempt)

    def _report(self, checks: list[Check], episode: Episode, ctx: Context[EgoState]) -> None:
        stuck = ctx.state.repeating_turns >= MAX_REPEATING_TURNS
        said = (
            f"has repeated itself in {ctx.state.repeating_turns} turns in a row"
            if stuck
            else "does other things again"
        )
        trouble = episode.recall_trouble
        how = f"by words alone: {trouble}" if trouble else "as its memory is set to again"
        recall = Check("recall", ctx.path, bool(trouble), f"{ctx.path} recalls {how}", patience=3)
        report(ctx, *checks, recall, Check("repeating", ctx.path, stuck, f"{ctx.path} {said}"))


def _sleep(until: float, ctx: Context[EgoState]) -> None:
    ctx.state.next_wake = until
    ctx.schedule(Rouse(), after=until - ctx.now(), key="rouse")
