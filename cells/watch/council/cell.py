"""The watch's council: a queue of cases, a day's budget for hearing them, and its daily rounds."""

import anyio
from msgspec import Struct

from cells.alerts.gate.labels import Label, name_of
from cells.alerts.gate.recall import Recalled
from cells.alerts.keys import blind_key
from cells.alerts.messages import Finding, Flag, Observation, Recovered, changed, said_by, weight
from cells.council import Skill
from cells.council.seat_cell import SITTING
from cells.watch.archive.cell import Archive
from cells.watch.archive.messages import Count, Patrol
from cells.watch.council.allowance import Allowance
from cells.watch.council.cases import Case
from cells.watch.council.hearing import Hearing
from cells.watch.council.investigation import by_code
from cells.watch.council.panel import Panel
from cells.watch.council.params import CouncilParams
from cells.watch.council.tools import Tools
from cells.words import counted, span
from colony import Context, Message, Started, State, Table, Undeliverable, handler, seconds
from colony.llm import Footprint, ModelError

MAX_WAITING = 200
MAX_FOLLOWED = 1000
GATHER = 2.0
"""How long a flag waits for others of its incident."""
_DAY = 86400.0
_LOOKS_AGAIN = (3600.0, _DAY, 7 * _DAY)
"""How long after a flag was cleared its line is counted."""
_KEEPS_COMING = 3
"""It has come in so many of the twelve parts of that time."""


class Minutes(State):
    waiting: dict[str, tuple[int, int]] = {}
    """The weight of each case, oldest first."""
    spent: dict[int, tuple[int, float]] = {}
    """Tokens and seconds, by the hour."""
    blind: list[str] = []
    skills: dict[str, Skill] = {}
    revision: int = 0
    """That of the owner's labels, which are copied from the gate."""
    followed: list[str] = []
    """The cleared flags that will be looked at again."""


class Sit(Message):
    pass


class Hear(Message):
    case: Case


class GoOnPatrol(Message):
    pass


class LookAgain(Message):
    flag: Flag
    look: int = 0


class Load(Message):
    """Load the models and have them sit their exams now, however long that takes."""


class Ready(Struct, frozen=True):
    footprints: list[Footprint] = []
    """What each language model takes."""
    skills: dict[str, Skill] = {}
    """By the exam and the model."""
    failure: str | None = None


_CASES = Table("cases", Case, key="key")
_LABELS = Table("labels", Label, key="name")


class WatchCouncil(CouncilParams):
    """Judges flags and looks for their causes, within a budget."""

    emits = (Finding,)
    supervision = SITTING

    @handler
    async def flagged(self, flag: Flag, ctx: Context[Minutes]) -> None:
        if not flag.count or flag.ended:
            return  # It only brings a known state up to date, or is over.
        if flag.kind == "blind":
            ctx.state.blind = [*ctx.state.blind[-999:], flag.key]
            ctx.emit(Finding(flag, "inconclusive", "the source is blind"))
        else:
            await _enqueue(flag, ctx, routine=False)

    @handler
    async def recovered(self, recovery: Recovered, ctx: Context[Minutes]) -> None:
        ctx.state.blind = [key for key in ctx.state.blind if key != recovery.key]

    @handler
    async def load(self, _: Load, ctx: Context[Minutes]) -> Ready:
        try:
            footprints = [await ctx.model(spec).footprint() for spec in self.language_models()]
        except ModelError as error:
            return Ready(failure=str(error))
        if (panel := self._panel(ctx)) is None:
            return Ready()
        seats = [await panel.neighbours_seat(), *await panel.for_judgement(), *await panel.for_causes()]
        failure = next((seat.skill.failure for seat in seats if seat and seat.skill.failure), None)
        return Ready(footprints, ctx.state.skills, failure)

    @handler
    async def _started(self, _: Started, ctx: Context[Minutes]) -> None:
        ctx.state.skills = {}
        if ctx.state.waiting:
            ctx.schedule(Sit(), after=0, key="sit")
        if self.archive:
            ctx.schedule(GoOnPatrol(), every=_DAY)

    @handler
    async def _sit(self, _: Sit, ctx: Context[Minutes]) -> None:
        """Take a case off the queue in a turn of its own: one that kills the model is not heard again."""
        if waiting := ctx.state.waiting:
            ctx.after_commit(Hear(await _take(max(waiting, key=waiting.__getitem__), ctx)))
            # The hearing brings this forward, unless it dies.
            ctx.schedule(Sit(), after=seconds(self.time) + 60, key="sit")

    @handler
    async def _hear(self, order: Hear, ctx: Context[Minutes]) -> None:
        case, state, hour, began = order.case, ctx.state, int(ctx.now() // 3600), anyio.current_time()
        ctx.schedule(Sit(), after=0, key="sit")
        recalled = await Tools(ctx, case.flags[0], self.archive, self.gate).recall(state.revision)
        labels, left = await _labels(recalled, ctx), self._allowance(state, hour, case.routine)
        hearing = Hearing(ctx, self._panel(ctx), labels, recalled, left, self.archive, self.gate)
        finding = await hearing.hold(case)
        if finding.outcome == "nothing_wrong" and blind_key(finding.flag.source) in state.blind:
            finding = changed(finding, outcome="inconclusive", reason="the source is blind")
        if self.can_sit():  # The time includes any exam, and the wait for a model that never answers.
            tokens, time = state.spent.get(hour, (0, 0.0))
            state.spent[hour] = tokens + finding.tokens, time + anyio.current_time() - began
        for flag in case.flags if finding.outcome == "nothing_wrong" and self.archive else ():
            if name_of(flag) not in state.followed and len(state.followed) < MAX_FOLLOWED:
                state.followed.append(name_of(flag))
                ctx.schedule(LookAgain(changed(flag, around=[])), after=_LOOKS_AGAIN[0])
        ctx.emit(finding)

    @handler
    async def _look_again(self, order: LookAgain, ctx: Context[Minutes]) -> None:
        """Open a cleared flag again if its line keeps coming. The sentinel flags only the first."""
        flag, waited = order.flag, _LOOKS_AGAIN[order.look]
        like = Observation(flag.at, flag.file or flag.source, flag.line, said_by(flag), host=flag.host)
        try:
            since = await ctx.ask(
                str(self.archive), Archive.count, Count(like, flag.at + 1, flag.at + waited)
            )
        except Undeliverable:
            since = None
        if since and sum(count > 0 for _, count in since.periods) >= _KEEPS_COMING:
            reason = (
                f"it was cleared, but has come {counted(since.total, 'time')} in the {span(waited)} since"
            )
            found = by_code(flag, await Tools(ctx, flag, self.archive, self.gate).gather(), [])
            ctx.emit(Finding(flag, "inconclusive", reason, investigation=found, reopened=True))
        elif since and order.look + 1 < len(_LOOKS_AGAIN):
            ctx.schedule(LookAgain(flag, order.look + 1), after=_LOOKS_AGAIN[order.look + 1] - waited)
            return
        ctx.state.followed = [name for name in ctx.state.followed if name != name_of(flag)]

    @handler
    async def _patrol(self, _: GoOnPatrol, ctx: Context[Minutes]) -> None:
        ctx.state.skills = {}  # An endpoint's name may stand for another model by now.

        async def now() -> float:
            return ctx.now()

        if self.patrol and self.archive:
            # The archive tells of an oddity once, so another attempt must make the same ask.
            for flag in await ctx.ask(self.archive, Archive.patrol, Patrol(await ctx.step("now", now))):
                await _enqueue(flag, ctx, routine=True)

    def _panel(self, ctx: Context[Minutes]) -> Panel | None:
        if not self.can_sit():
            return None
        return Panel(ctx, self.members(), self.embedding_model(), ctx.state.skills, seconds(self.time))

    def _allowance(self, state: Minutes, hour: int, routine: bool) -> Allowance:
        """The patrol leaves half of the day's budget to flags."""
        state.spent = {then: spent for then, spent in state.spent.items() if abs(hour - then) <= 24}
        share = 2 if routine else 1
        tokens = self.daily_tokens // share - sum(spent for spent, _ in state.spent.values())
        time = seconds(self.daily_time) / share - sum(spent for _, spent in state.spent.values())
        whose = "day's" if tokens < self.tokens or time < seconds(self.time) else "sitting's"
        limits = min(self.tokens, tokens), min(seconds(self.time), time)
        return Allowance(self.rounds, *limits, f"the {whose} budget is spent")


async def _enqueue(flag: Flag, ctx: Context[Minutes], *, routine: bool) -> None:
    state, cases = ctx.state, ctx.table(_CASES)
    if not state.waiting:
        ctx.schedule(Sit(), after=GATHER, key="sit")
    # Only the council knows what the patrol found, so it must not be merged into another case.
    key = f"patrol {name_of(flag)}" if routine else flag.key
    case = await cases.get(key) or Case(key, routine=routine)
    case.add(flag)
    cases.put(case)
    state.waiting[key] = (0, 0) if routine else weight(case.flags[0])
    if len(state.waiting) > MAX_WAITING:
        least = await _take(min(reversed(state.waiting), key=state.waiting.__getitem__), ctx)
        reason = "too many flags were waiting"
        ctx.emit(Finding(least.flags[0], "inconclusive", reason, least.count, patrol=least.routine))


async def _take(key: str, ctx: Context[Minutes]) -> Case:
    case = await ctx.table(_CASES).get(key)
    assert case is not None
    ctx.table(_CASES).delete(key)
    del ctx.state.waiting[key]
    return case


async def _labels(recalled: Recalled, ctx: Context[Minutes]) -> list[Label]:
    table = ctx.table(_LABELS)
    known = [label async for label in table]
    if recalled.labels is None:
        return known
    for label in known:
        table.delete(label.name)
    for label in recalled.labels:
        table.put(label)
    ctx.state.revision = recalled.revision
    return recalled.labels
