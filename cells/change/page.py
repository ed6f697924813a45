"""Parked submissions on the page, and the buttons to approve or deny them."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from cells.change.messages import Settle
from cells.change.parked import (
    DIGEST_SHOWN,
    MAX_READ,
    Pending,
    check_staleness,
    manifest_of,
    outcome_of,
    read_parked,
    settle,
)
from colony import Ledger, Remote
from colony.page import (
    Badge,
    Block,
    Button,
    Command,
    Entry,
    Extension,
    Listing,
    NotFound,
    Page,
    Panel,
    Record,
    Section,
    Time,
    Value,
    Verbatim,
    View,
    plan_or_link,
)
from colony.words import counted

_MAX_SHOWN = 20

_Ticket = Annotated[int, Meta(ge=0, le=1 << 62)]


class SettleSubmission(Command, frozen=True):
    digest: str
    ticket: _Ticket
    approve: bool

    def words(self) -> Sequence[str]:
        return "approve" if self.approve else "deny", self.digest, f"--ticket={self.ticket}"

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        decision = Settle(self.digest, self.approve, self.ticket)
        return outcome_of(await settle(colony, ledger, decision), decision)


class CheckSubmissions(Command, frozen=True):
    def words(self) -> Sequence[str]:
        return ("approve",)

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        stale = [await check_staleness(colony, x) for x in await read_parked(ledger, await ledger.graph())]
        return f"Checked {counted(len(stale), 'submission')}: {sum(stale):,} stale."


def _badge_and_reason(pending: Pending) -> tuple[Badge, str]:
    if pending.stale:
        return Badge("stale", "warn"), "what it touches has changed, so it can only be denied"
    if pending.stale is None:
        why = "the colony has changed since; approving commits exactly this plan, or is refused as stale"
        return Badge("may be stale", "warn"), why
    return Badge("to approve", "warn"), ""


def _title(pending: Pending) -> str:
    entry = pending.entry
    more = f", and {len(entry.changes) - 1:,} more" * (len(entry.changes) > 1)
    return f"{entry.requester} asks to {entry.changes[0] if entry.changes else 'change nothing'}{more}"


def _plan(pending: Pending) -> Block:
    entry = pending.entry
    digest = entry.digest[:DIGEST_SHOWN]
    rows: list[Sequence[Value]] = [
        ("Digest", f"{digest}, for revision {entry.revision}"),
        ("Plan", Verbatim("\n".join(entry.changes), whole=True)),
        *([("Authors behaviour", Verbatim("\n".join(entry.authors), whole=True))] if entry.authors else ()),
        ("Manifest", Verbatim(manifest_of(entry), whole=True)),  # The plan shortens long values.
    ]
    buttons = [
        *([] if pending.stale else [Button("Approve", SettleSubmission(digest, entry.ticket, True))]),
        Button("Deny", SettleSubmission(digest, entry.ticket, False)),
        *([Button("Check", CheckSubmissions())] if pending.stale is None else []),
    ]
    return Block("", (), rows, buttons)


def _entry(pending: Pending) -> Entry:
    entry, (badge, why) = pending.entry, _badge_and_reason(pending)
    size = sum(map(len, (entry.manifest, *entry.changes, *entry.authors)))
    address = {"submission": entry.ticket}
    return Entry(
        str(entry.ticket),
        badge,
        _title(pending),
        [entry.digest[:DIGEST_SHOWN], "it authors behaviour" * bool(entry.authors), why],
        entry.at,
        [plan_or_link(lambda: _plan(pending), size, address)],
        link=address,
        needs_operator=True,
    )


async def _submissions(record: Record) -> Listing:
    limit = MAX_READ - 1 if record.everything else _MAX_SHOWN
    found = await read_parked(record.ledger, record.graph, limit=limit + 1)
    entries = [_entry(x) for x in found[:limit]]
    if len(found) <= limit:
        return Listing(entries)
    return Listing(entries, f"These are the oldest {limit:,}; more are waiting.", command="colony approve")


class _SubmissionQuery(Struct, frozen=True):
    submission: _Ticket


async def _submission_page(record: Record, query: _SubmissionQuery) -> Page:
    found = await read_parked(record.ledger, record.graph, after=query.submission - 1, limit=1)
    if not found or found[0].entry.ticket != query.submission:
        raise NotFound(
            f"No submission {query.submission} is waiting. If one was, the mutation log has its outcome."
        )
    badge, why = _badge_and_reason(pending := found[0])
    sections = [Section("The plan", [_plan(pending)])]
    return Page(_title(pending), sections, badge, [Time(pending.entry.at, "since"), why])


extension = Extension(
    panels=[Panel("Submitted changes", "submit", _submissions, "")],
    views=[View("submission", _SubmissionQuery, _submission_page)],
    commands=[SettleSubmission, CheckSubmissions],
)
