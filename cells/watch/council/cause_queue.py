"""The queue of the seats' searches for a cause. The council's tunables affect only these searches.

A search starts once the gate has the finding and no flag waits, and stops when a flag arrives. It has its own
exam results and spending record. So a tunable can change an alert's text, but not whether the alert is sent.
"""

import anyio
from msgspec import structs

from cells.alerts.gate.cell import Gate
from cells.alerts.gate.council_queries import CountFlags
from cells.alerts.gate.labels import name_of
from cells.alerts.messages import Explained, Finding, weight
from cells.council import Budget
from cells.watch.council.case_budget import CaseBudget
from cells.watch.council.cases import Inquiry
from cells.watch.council.examined_seats import ExaminedSeats
from cells.watch.council.params import CouncilParams
from cells.watch.council.root_cause import by_code, by_council
from cells.watch.council.state import INQUIRIES, WatchCouncilState
from cells.watch.council.tools import Tools
from colony import Context, Message, Undeliverable, seconds

MAX_INQUIRIES = 50
MAX_TRIES = 6
FLAG_POLL_INTERVAL = 1.0
"""The longest that a flag waits for the search to stop, if the gate answers at once."""
EXAM_SECONDS = 60.0
"""How long one attempt may take beyond the council's `time`. An interrupted exam resumes at the next."""
_GATE_TIMEOUT = 5.0
_RETRY_AFTER = 10.0


class NextInquiry(Message):
    pass


class Inquire(Message):
    inquiry: Inquiry
    flags: int | None
    """The gate's count of flags. It was read before this message was sent, so none is queued behind it."""


def add_inquiry(finding: Finding, routine: bool, ctx: Context[WatchCouncilState]) -> None:
    """Queue an alert, or what the patrol found, unless the seats have already looked for its cause."""
    flag, found = finding.flag, finding.investigation
    if found and not found.votes and (routine or finding.outcome == "candidate" or flag.floor == "alert"):
        _enqueue(Inquiry(name_of(flag), flag, routine), ctx)


def resume_inquiries(ctx: Context[WatchCouncilState], after: float = 0.0) -> None:
    if ctx.state.inquiries:
        ctx.schedule(NextInquiry(), after=after, key="inquiry")


async def begin_next(gate: str | None, ctx: Context[WatchCouncilState]) -> None:
    """Dequeue the most severe inquiry in a separate turn, so one that crashes the model is not retried."""
    if (waiting := ctx.state.inquiries) and not _flags_wait(ctx.state):
        inquiry = await ctx.table(INQUIRIES).get(max(waiting, key=waiting.__getitem__))
        assert inquiry is not None
        _remove(inquiry.name, ctx)
        ctx.after_commit(Inquire(inquiry, await _count_flags(gate, ctx)))


async def inquire(
    council: CouncilParams, message: Inquire, remaining: CaseBudget, ctx: Context[WatchCouncilState]
) -> None:
    """Make one attempt, and charge `remaining` with its tokens."""
    inquiry, budget = message.inquiry, remaining.budget()
    is_done = budget is None or not council.cause_members()

    async def no_new_flag() -> bool:
        return message.flags is not None and await _count_flags(council.gate, ctx) == message.flags

    async def stop_at_a_flag(scope: anyio.CancelScope) -> None:
        while not scope.cancel_called:
            await anyio.sleep(FLAG_POLL_INTERVAL)
            if not await no_new_flag():
                scope.cancel()

    if budget and not is_done and not _flags_wait(ctx.state) and await no_new_flag():
        began, deadline = ctx.now(), anyio.current_time() + seconds(council.time) + EXAM_SECONDS
        async with anyio.create_task_group() as tasks:
            tasks.cancel_scope.deadline = deadline
            tasks.start_soon(stop_at_a_flag, tasks.cancel_scope)
            await _search_for_cause(council, inquiry, budget, remaining, ctx)
            is_done = True
            tasks.cancel_scope.cancel()
        if not is_done and remaining.tokens_spent:
            done = await ctx.stats(ctx.path, since=began)
            remaining.tokens_spent = min(done.prompt_tokens + done.output_tokens, budget.tokens)
            if anyio.current_time() >= deadline:
                ctx.score("explained", False, at=began)
    if not is_done and inquiry.tries + 1 < MAX_TRIES and inquiry.name not in ctx.state.inquiries:
        _enqueue(structs.replace(inquiry, tries=inquiry.tries + 1), ctx)
    resume_inquiries(ctx, 0 if is_done else _RETRY_AFTER)


def cause_panel(council: CouncilParams, ctx: Context[WatchCouncilState]) -> ExaminedSeats:
    grades = ctx.state.cause_grades
    grades.skills |= ctx.state.grades.skills
    return ExaminedSeats(ctx, council.cause_members(), None, grades, seconds(council.time))


async def _search_for_cause(
    council: CouncilParams,
    inquiry: Inquiry,
    budget: Budget,
    remaining: CaseBudget,
    ctx: Context[WatchCouncilState],
) -> None:
    flag, began = inquiry.flag, ctx.now()
    tools = Tools(ctx, flag, council.archive, council.gate, causes=True)
    gathered = await tools.gather()
    found = by_code(flag, gathered, (await tools.recall(None)).past)
    seats = await cause_panel(council, ctx).for_causes()
    if not (gathered.suspects or any(seat.skill.weight for seat in seats)):
        return
    remaining.tokens_spent = budget.tokens  # An upper bound, until the real cost is known.
    found, decision = await by_council(ctx, flag, gathered, found, seats, tools, budget)
    remaining.tokens_spent = decision.tokens
    if gathered.suspects:
        ctx.score("explained", bool(found.cause and found.explanation), at=began)
    ctx.emit(Explained(flag, structs.replace(found, sat_at=began), decision.tokens, decision.seconds))


async def _count_flags(gate: str | None, ctx: Context[WatchCouncilState]) -> int | None:
    if not gate:
        return None
    try:
        return await ctx.ask(gate, Gate.count_flags, CountFlags(ctx.now()), timeout=_GATE_TIMEOUT)
    except (Undeliverable, TimeoutError):
        return None


def _flags_wait(state: WatchCouncilState) -> bool:
    """If so, the last of their sittings resumes the inquiries."""
    return bool(state.waiting) or state.hearing


def _enqueue(inquiry: Inquiry, ctx: Context[WatchCouncilState]) -> None:
    """If the queue is full, drop the least severe inquiry. It keeps the cause that code found."""
    waiting = ctx.state.inquiries
    ctx.table(INQUIRIES).put(inquiry)
    waiting[inquiry.name] = (0, 0) if inquiry.routine else weight(inquiry.flag)
    if len(waiting) > MAX_INQUIRIES:
        _remove(min(waiting, key=waiting.__getitem__), ctx)


def _remove(name: str, ctx: Context[WatchCouncilState]) -> None:
    ctx.table(INQUIRIES).delete(name)
    del ctx.state.inquiries[name]
