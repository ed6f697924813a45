"""The page of a trace: a waterfall of its hops, or one hop in full."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from colony.ledger.hop_work import WorkLimits
from colony.ledger.traces import DeadLettered, Handled, TracedHop, TracePart, Unhandled
from colony.page.builtin.formatting import duration, trace_link
from colony.page.builtin.hop import (
    HOP_PAGE_LIMITS,
    LIST_LIMITS,
    MAX_BODY_BYTES,
    badge_of,
    buttons_of,
    hop_entry,
    hop_link,
    hop_sections,
    title_of,
)
from colony.page.extension import Extension, NotFound, View
from colony.page.record import Record
from colony.page.values import Badge, Block, Link, Listing, Page, Section, Span, Time, Value
from colony.words import counted

HOPS_PER_PAGE = 100

_Id = Annotated[int, Meta(ge=0, le=1 << 62)]


class TraceQuery(Struct, frozen=True, forbid_unknown_fields=True):
    trace: _Id
    hop: _Id | None = None
    after: _Id = 0
    """The id of the last hop on the previous page."""
    page: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    """The page number, for one hop's attempts, steps and model calls."""


async def _read(record: Record, query: TraceQuery) -> Page:
    traces, number = record.ledger.traces, query.trace if query.hop is None else query.hop
    trace = await traces.trace_of(number) or query.trace
    if query.hop is not None or trace != query.trace:
        part = await traces.one(trace, number, limits := replace(HOP_PAGE_LIMITS, page=query.page - 1))
        if not part.hops:
            raise await _not_found(record, f"hop {number} of trace {trace}", number)
        return _hop_page(part, limits)
    part = await traces.part(trace, query.after, HOPS_PER_PAGE, MAX_BODY_BYTES, LIST_LIMITS)
    if not part.hops:
        later = f" after hop {query.after}" * bool(query.after)
        raise await _not_found(record, f"hop of trace {trace}{later}", None if query.after else trace)
    return _trace_page(record, trace, query.after, part)


async def _not_found(record: Record, what: str, number: int | None) -> NotFound:
    sent = (await record.ledger.totals()).envelopes
    if number is None:
        return NotFound(f"no {what} is on record")
    if 0 < number <= sent:
        return NotFound(f"no {what} is on record; the quota deletes the oldest records")
    return NotFound(f"no {what} is on record; the latest envelope there has the id {sent}")


def _hop_page(part: TracePart, limits: WorkLimits) -> Page:
    [hop] = part.hops
    envelope = hop.envelope
    note: list[Value] = [f"Hop {envelope.id}", trace_link(envelope.trace), Time(hop.at, "sent")]
    if envelope.parent is not None:
        note.append(Link("The trace from here on", {"trace": envelope.trace, "after": envelope.id - 1}))
    sections = [_pruned_section(part), *hop_sections(hop, limits)]
    return Page(title_of(hop), sections, badge_of(hop), note, buttons_of(hop))


def _pruned_section(part: TracePart) -> Section:
    if part.pruned_until is None:
        return Section("Pruned", [])
    text = (
        "The quota has deleted the start of this trace, with its failed attempts, steps and model "
        "calls. Of that part only waiting mail and dead letters are left."
    )
    return Section("Pruned", [Block("", (), [], [text, Time(part.pruned_until, "the record begins after")])])


def _trace_page(record: Record, trace: int, after: int, part: TracePart) -> Page:
    hops, is_whole = part.hops, not (after >= trace or part.has_more or part.pruned_until is not None)
    times = {hop.envelope.id: _times(hop, record.now) for hop in hops}
    start, end = min(x[0] for x in times.values()), max(x[2] for x in times.values())
    entries = []
    for hop, depth in _in_tree_order(hops):
        sent, began, ended = ((at - start) / (end - start or 1) for at in times[hop.envelope.id])
        tone = "plain" if (badge := badge_of(hop)).tone == "good" else badge.tone
        entry = hop_entry(hop, Span(sent, began, ended, tone, depth), start)
        entries.append(replace(entry, opened=True) if len(hops) == 1 else entry)
    note: list[Value] = [
        Time(start, "began" if hops[0].envelope.id == trace else "this part began"),
        f"{counted(len(hops), 'hop')}{'' if is_whole else ' on this page'}, over {duration(end - start)}",
    ]
    if after >= trace:
        note += ["Earlier hops are left out", Link("First page", {"trace": trace})]
    text, more = "A thin line is the time before the turn, and a bar is the turn.", None
    if part.has_more:
        text += f" The trace continues after hop {hops[-1].envelope.id}."
        more = Link("Later hops", {"trace": trace, "after": hops[-1].envelope.id})
    if trouble := [x for x in hops if badge_of(x).tone == "bad"] if len(hops) > 10 else []:
        note.append(
            hop_link(trouble[0], f"{trouble[0].envelope.hop['route']} is {badge_of(trouble[0]).text}")
        )
    sections = [_pruned_section(part), Section("Hops", [Listing(entries, text, more)])]
    title = f"Trace {trace}" + f": {hops[0].envelope.hop['route']}" * (hops[0].envelope.id == trace)
    return Page(title, sections, _summary(hops, is_whole), note)


def _summary(hops: Sequence[TracedHop], is_whole: bool) -> Badge:
    here = "" if is_whole else " here"
    if dead := sum(isinstance(x.fate, DeadLettered) for x in hops):
        return Badge(counted(dead, "dead letter") + here, "bad")
    if waiting := [x for x in hops if isinstance(x.fate, Unhandled) or x.fate == "awaited"]:
        is_stuck = any(badge_of(x).tone == "bad" for x in waiting)
        return Badge(f"{len(waiting):,} waiting{here}", "bad" if is_stuck else "warn")
    if not is_whole:
        return Badge("partial")
    return Badge("handled", "good") if all(isinstance(x.fate, Handled) for x in hops) else Badge("ended")


def _times(hop: TracedHop, now: float) -> tuple[float, float, float]:
    """Return when the hop was sent and its turn began and ended, in order even if the clock went back."""
    match hop.fate:
        case Handled(at, seconds):
            return hop.at, max(at - seconds, hop.at), max(at, hop.at)
        case DeadLettered(at):
            ended = at
        case Unhandled() | "awaited":
            ended = now
        case _:
            ended = hop.at
    return hop.at, max(ended, hop.at), max(ended, hop.at)


def _in_tree_order(hops: Sequence[TracedHop]) -> Iterator[tuple[TracedHop, int]]:
    """Yield each hop with its depth. A hop whose parent is not in `hops` has depth 0."""
    children: dict[int | None, list[TracedHop]] = {}
    ids = {hop.envelope.id for hop in hops}
    for hop in hops:
        children.setdefault(hop.envelope.parent if hop.envelope.parent in ids else None, []).append(hop)
    todo = [(hop, 0) for hop in reversed(children[None])]
    while todo:
        hop, depth = todo.pop()
        yield hop, depth
        todo += ((each, depth + 1) for each in reversed(children.get(hop.envelope.id, [])))


extension = Extension(views=[View("trace", TraceQuery, _read)])
