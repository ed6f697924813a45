"""Tool calls that wait for a person's approval, and the buttons to decide them."""

import json
import time
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from colony.errors import ColonyError, Undeliverable
from colony.ledger.approval_questions import OpenQuestion
from colony.ledger.queries import Ledger
from colony.ledger.views import format_address
from colony.page.builtin.formatting import cell_link, trace_link
from colony.page.commands import Command
from colony.page.extension import Extension, NotFound, Panel, View
from colony.page.plans import plan_or_link
from colony.page.record import Record
from colony.page.values import (
    Badge,
    Block,
    Button,
    Entry,
    Listing,
    Page,
    Section,
    Time,
    Value,
    Verbatim,
)
from colony.remote import Remote, tell_encoded

_MAX_SHOWN = 20
_MAX_SHOWN_WITH_ALL = 10_000
_WHY_GONE = "it has been decided, has timed out, or its message was given up"


class DecideCall(Command, frozen=True):
    request: str
    """Identifies one call and its arguments, so it cannot approve any other call."""
    approved: bool

    def words(self) -> Sequence[str]:
        return "waits", "--approve" if self.approved else "--deny", self.request

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        if (found := await ledger.questions.one(self.request)) is None:
            raise ColonyError(f"no waiting call has the id {self.request!a:.80}; if one had, {_WHY_GONE}")
        question = found.question
        call = f"the call of {question.tool} by {format_address(found.path, found.key)}"
        if why := why_closed(found, time.time()):
            raise ColonyError(f"{call} cannot be decided from here: {why}")
        # If two people decide differently at the same moment, the idempotency key refuses the second.
        body = question.yes if self.approved else question.no
        idempotency_key = f"the decision on {question.id}"
        try:
            await tell_encoded(colony, found.path, question.route, body, idempotency_key)
        except Undeliverable as error:
            if error.code == "idempotency_mismatch":
                raise ColonyError(f"{call} has just been decided the other way") from None
            raise
        return f"{'Approved' if self.approved else 'Denied'} {call}."


def why_closed(found: OpenQuestion, now: float) -> str:
    """Say why the operator cannot decide a call, or return "" if they can."""
    if found.answered:
        return "it is already decided, but the cell has not handled the decision yet"
    if found.until <= now:
        return "it has timed out"
    if obstacle := found.question.obstacle:
        return f"{obstacle}, so the decision must come from your own program"
    return ""


def arguments_of(found: OpenQuestion) -> str:
    return json.dumps(json.loads(found.question.arguments), indent=2, ensure_ascii=False)


def _badge(found: OpenQuestion, now: float) -> Badge:
    if found.answered:
        return Badge("decided")
    return Badge("timed out") if found.until <= now else Badge("to approve", "warn")


def _title(found: OpenQuestion) -> str:
    return f"{format_address(found.path, found.key)} wants to call {found.question.tool}"


def _plan(found: OpenQuestion, now: float) -> Block:
    request, why = found.question.id, why_closed(found, now)
    rows: list[Sequence[Value]] = [
        ("Cell", cell_link(found.path, found.key)),
        ("Trace", trace_link(found.trace)),
        ("Request", request),
        ("Tool", found.question.tool),
        ("Arguments", Verbatim(arguments_of(found), whole=True)),
    ]
    buttons = Button("Approve", DecideCall(request, True)), Button("Deny", DecideCall(request, False))
    return Block("", (), rows, [f"It cannot be decided from here: {why}."] if why else buttons)


def _entry(found: OpenQuestion, now: float) -> Entry:
    request, size, badge = found.question.id, len(found.question.arguments), _badge(found, now)
    address = {"approval": request}
    return Entry(
        request,
        badge,
        _title(found),
        [Time(found.until, "until"), why_closed(found, now)],
        found.since,
        [plan_or_link(lambda: _plan(found, now), size, address)],
        link=address,
        needs_operator=badge.tone == "warn",
    )


async def _calls(record: Record) -> Listing:
    limit = _MAX_SHOWN_WITH_ALL if record.everything else _MAX_SHOWN
    found = await record.ledger.questions.all(limit=limit + 1)
    entries = [_entry(x, record.now) for x in found[:limit]]
    if len(found) <= limit:
        return Listing(entries)
    return Listing(
        entries, f"These are the oldest {limit:,}; more are waiting.", command="colony waits --approvals"
    )


class _CallQuery(Struct, frozen=True):
    approval: Annotated[str, Meta(max_length=64)]


async def _call_page(record: Record, query: _CallQuery) -> Page:
    if (found := await record.ledger.questions.one(query.approval)) is None:
        raise NotFound(f"No waiting call has the id {query.approval}. If one had, {_WHY_GONE}.")
    times = Time(found.since, "since"), Time(found.until, "until")
    sections = [Section("The call", [_plan(found, record.now)])]
    return Page(_title(found), sections, _badge(found, record.now), times)


extension = Extension(
    panels=[Panel("Tool calls", None, _calls, "")],
    views=[View("approval", _CallQuery, _call_page)],
    commands=[DecideCall],
)
