"""The page of one goal."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from cells.argus.charter_schema import Charter, Goal, Rule
from cells.argus.goal_status import BadSeeds, charter_in_force, goal_states, last_tick, open_drafts
from cells.argus.page.buttons import switch_button
from cells.argus.page.charts import gate_charts, metric_chart
from cells.argus.page.drafts import draft_entry
from cells.argus.page.goals import badge_of, state_note, tick_note
from cells.argus.page.hives import ArgusHive, argus_hives
from cells.argus.page.receipts import receipt_entry
from cells.argus.receipts.chain import RECEIPTS
from cells.argus.receipts.chain import ArgusReceipt as Receipt
from cells.argus.receipts.formatting import describe_goal
from cells.argus.receipts.series import SeriesBuilder
from cells.text import literal, span
from colony.page import Block, Link, Listing, NotFound, Page, Record, Section, Value, Verbatim
from colony.views import NodeView
from colony.words import counted

MAX_RECEIPTS = 2000
_READ_BATCH = 250
_MAX_CHARTS = 8
_MAX_ENTRIES = 20
_MAX_ROWS = 50


class GoalQuery(Struct, frozen=True):
    goal: Annotated[str, Meta(max_length=64)]
    at: str = ""
    before: Annotated[int, Meta(ge=1, le=1 << 62)] | None = None
    """The charts and lists cover only receipts with a lower number."""


async def goal_page(record: Record, query: GoalQuery) -> Page:
    found = []
    for hive in argus_hives(record, query.at):
        try:
            charter = await charter_in_force(record.ledger, hive.path)
        except BadSeeds:
            continue
        found += [(hive, charter, goal) for goal in charter.goals if goal.id == query.goal]
    if not found:
        raise NotFound(f"No charter in force has the goal {query.goal}. If one did, its receipts remain.")
    if len(found) == 1:
        return await _page(record, *found[0], query.before)
    rows = [(Link(hive.path or "/", hive.address("goal", x.id)), describe_goal(x)) for hive, _, x in found]
    return Page(
        f"Goal {query.goal}", [Section("Several charters have it", [Block("", ("Argus", "Goal"), rows)])]
    )


async def _page(record: Record, hive: ArgusHive, charter: Charter, goal: Goal, before: int | None) -> Page:
    with_one_goal = charter.model_copy(update={"goals": [goal]})
    [state] = await goal_states(record.ledger, hive.path, with_one_goal, record.when)
    drafts = [x for x in await open_drafts(record.ledger, hive.path) if x.goal == goal.id]
    builder, own, period = await _history(record, hive, goal, before)
    series = builder.series()
    end = builder.end if before else record.now
    charts = [metric_chart(x, end, is_now=not before) for x in series[:_MAX_CHARTS]]
    left_out = f"{len(series) - _MAX_CHARTS:,} more cells or metrics are not drawn." * (
        len(series) > _MAX_CHARTS
    )
    notes = [x for x in (left_out, *period) if x]
    with_change, others = [x for x in own if x.change], [x for x in own if not x.change]
    sections = [
        Section("Drafted prompts", [Listing([draft_entry(record, hive, x) for x in drafts])]),
        Section("Metric", [*charts, Block("", (), [], notes)], "No tick has read it yet."),
        Section(
            "Gate", [*gate_charts(goal, own)], "No trial on this page has measured it." * bool(goal.gates)
        ),
        Section("Params", [await _params(record, hive, charter, goal)]),
        Section("Trials and changes", [_listing(record, hive, goal, with_change)]),
        Section("Settings", [Block("", (), [*_settings(charter, goal)])]),
        Section("Other receipts", [_listing(record, hive, goal, others)]),
    ]
    note = [describe_goal(goal), *state_note(state), await tick_note(record, hive) if goal.enabled else ""]
    title, buttons = hive.prefixed(f"Goal {goal.id}"), [switch_button(hive, goal, state)]
    return Page(title, sections, badge_of(record, state), note, buttons)


async def _history(
    record: Record, hive: ArgusHive, goal: Goal, before: int | None
) -> tuple[SeriesBuilder, list[Receipt], list[Value]]:
    """Return the goal's series, its own receipts oldest first, and a note about any that are omitted."""
    path, builder, own = f"{hive.path}/receipts", SeriesBuilder(goal.id), []
    newest = await record.ledger.scan(path, RECEIPTS, after=before, limit=1, reverse=True)
    last = newest[0].seq if newest else 0
    skipped = max(last - MAX_RECEIPTS, 0)
    for after in range(skipped, last, _READ_BATCH):
        rows = await record.ledger.scan(path, RECEIPTS, after=after, limit=min(_READ_BATCH, last - after))
        for receipt in rows:
            builder.add(receipt)
            own += [receipt] * (receipt.goal == goal.id)
    address = hive.address("goal", goal.id)
    links = [
        *([Link("Earlier", {**address, "before": skipped + 1})] if skipped else ()),
        *([Link("Latest", address)] if before else ()),
    ]
    return (
        builder,
        own,
        [f"This page covers the receipts {skipped + 1:,} to {last:,}.", *links] if links else [],
    )


def _listing(record: Record, hive: ArgusHive, goal: Goal, receipts: Sequence[Receipt]) -> Listing:
    entries = [receipt_entry(hive, x) for x in reversed(receipts[-_MAX_ENTRIES:])]
    if len(entries) == len(receipts):
        return Listing(entries)
    query = {"find": "receipts", "key": goal.id} | ({"cell": hive.at} if hive.at else {})
    return Listing(entries, f"These are the latest {len(entries)} of {len(receipts):,}.", Link("All", query))


def _settings(charter: Charter, goal: Goal) -> Iterator[tuple[str, str]]:
    yield "Window", f"{span(goal.window)}, with at least {counted(goal.min_samples, 'sample')}"
    if goal.direction != "observe":
        yield "Worth keeping", f"{goal.min_delta_pct:g}% {goal.direction} or better"
        yield "Gate", goal.quality_gate or "none"
        yield "A trial lasts", f"from {span(goal.window)} to {span(charter.trial_seconds(goal))}"
    if goal.note:
        yield "Note", goal.note


async def _params(record: Record, hive: ArgusHive, charter: Charter, goal: Goal) -> Block:
    """List the params that argus may tune, as of its last tick, with their current values from the graph."""
    tunables = {} if goal.direction == "observe" else (await last_tick(record.ledger, hive.path)).tunables
    rows: list[Sequence[Value]] = [
        (
            Link(node.path, {"cell": node.path}),
            name,
            _current_value(node, name),
            _origin(node, name),
            _allowed_values(rule),
        )
        for node in record.graph.nodes
        if goal.cell in (None, node.path)
        for name in tunables.get(node.path, ())
        if (rule := charter.rule(node.path, name))
    ]
    note = [f"These are the first {_MAX_ROWS} of {len(rows):,}."] if rows[_MAX_ROWS:] else []
    return Block("", ("Cell", "Param", "Now", "Set by", "May change"), rows[:_MAX_ROWS], note)


def _current_value(node: NodeView, name: str) -> Value:
    if name not in (values := node.params | node.tuned):
        return "its default"
    value = values[name]
    if isinstance(value, dict) and "name" in value:  # A model's spec.
        value = value["name"]
    return Verbatim(value) if isinstance(value, str) else literal(value)


def _origin(node: NodeView, name: str) -> str:
    return "tuning" if name in node.tuned else "the graph" if name in node.params else "its class"


def _allowed_values(rule: Rule) -> str:
    if rule.draft:
        return "by a draft" + ", once you approve it" * rule.needs_approval
    if rule.choices:
        return f"among {', '.join(map(literal, rule.choices))}"
    bounds = [f"{word} {x:g}" for word, x in (("from", rule.min), ("up to", rule.max)) if x is not None]
    return " ".join(bounds) or "by steps, if it is a number"
