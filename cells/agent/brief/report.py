"""Builds the brief from the seats' remarks, and formats it as text. No I/O."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct

from cells.agent.brief.excerpts import Tree
from cells.agent.brief.seats import SEATS
from cells.council import Skill
from cells.text import short_line
from colony.words import counted

RemarkVerdict = Literal["problem", "sound", "nothing_found", "unsure", "failed"]
"""Where another seat would say `sound`, the critic has only `nothing_found`."""

_UNREAD_SHOWN = 15
_NO_REASON = "no reason passed the checks in time"


class Remark(Struct, frozen=True):
    seat: str
    path: str
    first: int
    last: int
    verdict: RemarkVerdict
    line: int | None = None
    quote: str = ""
    """That line, from the file and not from the model."""
    reason: str = ""
    """One seat gives the reason for all that share its verdict. For a failed seat, this is the error."""
    belief: float | None = None
    """The seat's probability that there is a problem."""


class ExcerptReview(Struct, frozen=True):
    """The seats' remarks on one excerpt."""

    remarks: list[Remark]
    tokens: int


class ExamResult(Struct, frozen=True):
    passed: bool
    right: int
    asked: int
    summary: str


class Disagreement(Struct, frozen=True):
    path: str
    line: int
    remarks: list[Remark]


class Unread(Struct, frozen=True):
    path: str
    ranges: list[tuple[int, int]]
    lines: int
    reason: str = ""


class Brief(Struct, frozen=True):
    commit: str
    seats: list[str]
    lines: int
    lines_read: int
    disagreements: list[Disagreement]
    problems: list[Remark]
    """Those that no seat disputes."""
    unread: list[Unread]
    remarks: list[Remark]
    model: str
    exam: ExamResult
    tokens: int
    """The tokens used for reading, not counting the exam."""


def brief_of(tree: Tree, model: str, skill: Skill, readings: Sequence[ExcerptReview]) -> Brief:
    seats = [seat.name for seat in SEATS]
    remarks = sorted((x for each in readings for x in each.remarks), key=lambda x: (x.path, x.first))
    by_excerpt: dict[tuple[str, int], list[Remark]] = {}
    for remark in remarks:
        if remark.verdict != "failed":  # A failed seat does not count as having read it.
            by_excerpt.setdefault((remark.path, remark.first), []).append(remark)
    disagreements, problems = [], []
    for (path, first), said in by_excerpt.items():
        said.sort(key=lambda x: x.line is None)
        against, praise = ([x for x in said if x.verdict == verdict] for verdict in ("problem", "sound"))
        if against and praise:
            disagreements.append(Disagreement(path, against[0].line or first, against + praise))
        else:
            problems += against
    gaps: dict[str, list[tuple[int, int]]] = {}
    for excerpt in tree.excerpts:
        if (excerpt.path, excerpt.first) not in by_excerpt:
            ranges = gaps.setdefault(excerpt.path, [])
            joined = ranges.pop()[0] if ranges and ranges[-1][1] + 1 == excerpt.first else excerpt.first
            ranges.append((joined, excerpt.last))
    unread = [Unread(path, ranges, sum(b - a + 1 for a, b in ranges)) for path, ranges in gaps.items()]
    unread.sort(key=lambda gap: (-gap.lines, gap.path))
    unread += [Unread(path, [], 0, why) for path, why in tree.skipped.items()]
    lines = sum(len(excerpt.lines) for excerpt in tree.excerpts)
    read = lines - sum(gap.lines for gap in unread)
    exam = ExamResult(skill.weight > 0, skill.right, skill.asked, f"{model} {skill}")
    tokens = sum(each.tokens for each in readings)
    return Brief(
        tree.commit, seats, lines, read, disagreements, problems, unread, remarks, model, exam, tokens
    )


def as_text(brief: Brief) -> Iterator[str]:
    missed = brief.lines - brief.lines_read
    share = f"{brief.lines_read:,} of {counted(brief.lines, 'line')}"
    yield f"Commit {brief.commit[:10]}: {', '.join(brief.seats)} read {share}."
    yield f"{short_line(brief.exam.summary)}."
    if failed := [remark for remark in brief.remarks if remark.verdict == "failed"]:
        yield f"{counted(len(failed), 'reading')} failed: {short_line(failed[0].reason)}"
    yield from ("", f"Disagreements: {len(brief.disagreements)}")
    for dispute in brief.disagreements:
        yield f"  {short_line(dispute.path)}:{dispute.line}"
        for remark, names in _sides(dispute.remarks):
            if remark.line is None:
                yield f"    {names}, {remark.verdict}: {_NO_REASON}"
                continue
            yield f"    {names}, {remark.verdict}, line {remark.line}: {short_line(remark.reason)}"
            yield f"      | {short_line(remark.quote)}"
    problems = list(_sides(brief.problems))
    yield from ("", f"Problems that nobody disputes: {len(problems)}")
    for remark, names in problems:
        if remark.line is None:
            yield f"  {short_line(remark.path)}:{remark.first}-{remark.last}  {names}: {_NO_REASON}"
            continue
        yield f"  {short_line(remark.path)}:{remark.line}  {names}: {short_line(remark.reason)}"
        yield f"      | {short_line(remark.quote)}"
    yield from ("", f"Nobody looked at {counted(missed, 'line')}, in {counted(len(brief.unread), 'file')}")
    for gap in brief.unread[:_UNREAD_SHOWN]:
        ranges = ",".join(f"{first}-{last}" for first, last in gap.ranges)
        yield f"  {short_line(gap.path)}{f':{ranges}' if ranges else f' ({gap.reason})'}"
    if len(brief.unread) > _UNREAD_SHOWN:
        yield f"  and {counted(len(brief.unread) - _UNREAD_SHOWN, 'more file')}; --json lists them"


def _sides(remarks: Sequence[Remark]) -> Iterator[tuple[Remark, str]]:
    """Yield each verdict on each excerpt once: its first remark, and the seats that gave it."""
    for _, group in groupby(remarks, lambda x: (x.path, x.first, x.verdict)):
        side = list(group)
        yield side[0], " + ".join(x.seat for x in side)
