"""Drafted prompts that wait for approval, each with both texts in full."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from cells.argus.goal_status import open_drafts
from cells.argus.messages import PromptDraft
from cells.argus.page.buttons import ReviewDraft
from cells.argus.page.hives import ArgusHive, argus_hives
from cells.argus.receipts.formatting import diff_lines
from colony.page import (
    Badge,
    Block,
    Button,
    Entry,
    Link,
    NotFound,
    Page,
    Record,
    Section,
    Time,
    Value,
    Verbatim,
    plan_or_link,
)

_TO_APPROVE, _STALE = Badge("to approve", "warn"), Badge("stale")


class DraftQuery(Struct, frozen=True):
    draft: Annotated[str, Meta(max_length=64)]
    at: str = ""


async def drafts(record: Record) -> list[Entry]:
    return [
        draft_entry(record, hive, draft)
        for hive in argus_hives(record)
        for draft in await open_drafts(record.ledger, hive.path)
    ]


async def draft_page(record: Record, query: DraftQuery) -> Page:
    for hive in argus_hives(record, query.at):
        for draft in await open_drafts(record.ledger, hive.path):
            if draft.id == query.draft:
                badge, why = _badge_and_reason(record, draft)
                sections = [Section("The draft", [_plan(record, hive, draft)])]
                return Page(_title(hive, draft), sections, badge, [Time(draft.at, "drafted"), why])
    raise NotFound(
        f"No draft {query.draft} is open. If one was, it has been denied or tried, or is outdated."
    )


def draft_entry(record: Record, hive: ArgusHive, draft: PromptDraft) -> Entry:
    badge, why = _badge_and_reason(record, draft)
    size = len(f"{draft.change.old or ''}{draft.change.new}")
    address = hive.address("draft", draft.id)
    return Entry(
        f"{hive.path}/{draft.id}",
        badge,
        _title(hive, draft),
        [f"draft {draft.id}", f"for the goal {draft.goal}", why],
        draft.at,
        [plan_or_link(lambda: _plan(record, hive, draft), size, address)],
        link=address,
        needs_operator=badge is _TO_APPROVE,
    )


def _title(hive: ArgusHive, draft: PromptDraft) -> str:
    return hive.prefixed(f"A new text for {draft.change.param} of {draft.change.cell}")


def _badge_and_reason(record: Record, draft: PromptDraft) -> tuple[Badge, str]:
    if _is_stale(record, draft):
        return _STALE, "the text that it was to replace is gone, so it will not be tried"
    return (_TO_APPROVE, "") if draft.state == "waiting" else (Badge("approved"), "")


def _is_stale(record: Record, draft: PromptDraft) -> bool:
    change = draft.change
    if (node := next((x for x in record.graph.nodes if x.path == change.cell), None)) is None:
        return True
    present = (node.params | node.tuned).get(change.param, change.old)
    on_trial = draft.state == "approved" and present == change.new
    return not (present == change.old or on_trial)


def _plan(record: Record, hive: ArgusHive, draft: PromptDraft) -> Block:
    goal = "Goal", Link(draft.goal, hive.address("goal", draft.goal))
    deny = Button("Deny", ReviewDraft(draft.id, False, hive.at))
    rows: list[Sequence[Value]] = [
        goal,
        ("Why", Verbatim(draft.why, whole=True)),
        ("Rehearsal", draft.rehearsal or "none"),
        ("Difference", Verbatim("\n".join(diff_lines(draft.change)), whole=True)),
    ]
    if _badge_and_reason(record, draft)[0] is not _TO_APPROVE:
        return Block("", (), rows, [deny])
    rows.append(
        ("Caution", "A model wrote this from untrusted text. Approving starts a trial on live traffic.")
    )
    return Block("", (), rows, [Button("Approve", ReviewDraft(draft.id, True, hive.at)), deny])
