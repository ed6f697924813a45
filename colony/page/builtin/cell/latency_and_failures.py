"""The sections about a cell's past turns: latency, model use, scores and failures."""

import math
from collections import defaultdict
from collections.abc import Sequence

from colony.errors import without_traceback
from colony.ledger.activity import MAX_RECENT_CALLS, MAX_RECENT_SCORES, FailureReport, RecentWork
from colony.ledger.records import TurnRecord
from colony.page.builtin.cell.viewed_cell import ViewedCell, shortened
from colony.page.builtin.formatting import cell_link, duration
from colony.page.values import (
    Badge,
    Block,
    Chart,
    Entry,
    Link,
    Listing,
    Section,
    Series,
    Time,
    Value,
    Verbatim,
)
from colony.words import counted

_HOURS = 24
_CHART_POINTS = 40
_FAILURES_IN_SUMMARY, _FAILURES_PER_PAGE = 5, 25
_QUANTILES = {"Median": 0.5, "95%": 0.95, "99%": 0.99, "Longest": 1.0}


async def recent_work(cell: ViewedCell) -> list[Section]:
    activity = await cell.contents.activity(cell.node.id, cell.record.now - _HOURS * 3600)
    return [_latency(activity), _model_use(activity), _scores(activity)]


def _latency(activity: RecentWork) -> Section:
    turns = activity.turns
    note: list[Value] = [f"{counted(len(turns), 'turn')} in the last {_HOURS} hours"]
    if activity.turns_since is not None:
        note = [
            Time(activity.turns_since, f"{counted(len(turns), 'turn')} since"),
            "The colony is busy, so earlier turns are not read",
        ]
    elif activity.pruned:
        note.append("The quota has deleted part of that period")
    if not turns:
        return Section("Latency", [Block("", (), [], note)])
    # A response takes at least its turn, even if the clock was set back meanwhile.
    responses = [max(x.at - x.sent, x.seconds) for x in turns if x.sent is not None]
    measured = {"Turn": sorted(x.seconds for x in turns), "Response": sorted(responses)}
    rows = [
        [name, *(duration(_quantile(ranked, q)) for q in _QUANTILES.values())]
        for name, ranked in measured.items()
        if ranked
    ]
    note.append("A response includes the wait in the mailbox. Failed attempts are not counted")
    return Section("Latency", [Block("", ("", *_QUANTILES), rows, note), *_chart(turns)])


def _quantile(ranked: Sequence[float], quantile: float) -> float:
    return ranked[math.ceil(quantile * len(ranked)) - 1]


def _chart(turns: Sequence[TurnRecord]) -> list[Chart]:
    start, end = min(x.at for x in turns), max(x.at for x in turns)
    if end - start < 1:
        return []
    step, groups = (end - start) / _CHART_POINTS, defaultdict[int, list[float]](list)
    for turn in turns:
        groups[round((turn.at - start) / step)].append(1000 * turn.seconds)
    ranked = [(start + index * step, sorted(group)) for index, group in sorted(groups.items())]
    series = [
        Series(x, [(at, _quantile(each, _QUANTILES[x])) for at, each in ranked]) for x in ("Median", "95%")
    ]
    return [Chart("Turns, in milliseconds", series)]


def _model_use(activity: RecentWork) -> Section:
    rows: list[Sequence[Value]] = [
        (
            Link(shortened(name.rpartition("/")[2], 40), {"models": "all"}),
            f"{x.calls:,}",
            duration(x.seconds / x.calls),
            "unknown" if x.first_token_seconds is None else duration(x.first_token_seconds),
            f"{x.prompt_tokens:,}",
            f"{x.reused_tokens / (x.prompt_tokens or 1):.0%}",
            f"{x.output_tokens:,}",
        )
        for name, x in activity.models.items()
    ]
    head = "Model", "Calls", "Mean call", "Mean first token", "Prompt tokens", "Reused", "Output tokens"
    count = sum(x.calls for x in activity.models.values())
    return Section(
        "Model use", [Block("", head, rows, _coverage_note(count, MAX_RECENT_CALLS, "answered calls"))]
    )


def _scores(activity: RecentWork) -> Section:
    rows = [
        (name, f"{x.count:,}", *(f"{value:,.4g}" for value in (x.mean, x.low, x.high)))
        for name, x in activity.scores.items()
    ]
    note = _coverage_note(sum(x.count for x in activity.scores.values()), MAX_RECENT_SCORES, "scores")
    return Section("Scores", [Block("", ("Name", "Count", "Mean", "Lowest", "Highest"), rows, note)])


def _coverage_note(count: int, limit: int, what: str) -> list[Value]:
    text = f"The latest {limit:,} {what}" if count >= limit else f"The {what} of the last {_HOURS} hours"
    return [text] if count else []


async def failures(cell: ViewedCell) -> Section:
    total = await cell.contents.count_failures(cell.node.id)
    limit = _FAILURES_PER_PAGE if cell.query.show else _FAILURES_IN_SUMMARY
    found = await cell.contents.failures(cell.node.id, cell.query.skip, limit) if total else []
    paging = Block(
        "", (), [], cell.paging("Failures", len(found), total, _FAILURES_PER_PAGE, show="failures")
    )
    return Section("Failures", [Listing([_failure(cell, x) for x in found]), paging], "None is on record.")


def _failure(cell: ViewedCell, failure: FailureReport) -> Entry:
    report, note = cell.mask.scrub(failure.report), list[Value]()
    if failure.message is None:
        note.append("in a background task")
    elif failure.trace is None:
        note.append(f"message {failure.message}, whose trace was not found")
    else:
        hop = {"trace": failure.trace, "hop": failure.message}
        note += failure.type, Link(f"trace {failure.trace}", hop)
    if failure.key:
        note.append(Link(f"key {shortened(failure.key, 40)!r}", cell_link(cell.node.path, failure.key).query))
    title, block = shortened(without_traceback(report), 300), Block("", (), [[Verbatim(report, whole=True)]])
    return Entry(str(failure.id), Badge("failed", "bad"), title, note, failure.at, [block])
