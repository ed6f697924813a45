"""One hop of a trace: as a line of the waterfall, and as a page of its own."""

from collections.abc import Iterator, Sequence

from colony.errors import without_traceback
from colony.ledger.hop_work import HopWork, WorkLimits
from colony.ledger.traces import DeadLettered, Dropped, Handled, TracedHop, Unhandled
from colony.page.builtin.dead_letters import dead_letter_buttons
from colony.page.builtin.formatting import as_json, cell_link, duration, from_and_to
from colony.page.builtin.hop_calls import call_block, call_title, kept_steps_block, steps_block, text_value
from colony.page.builtin.stuck import held_buttons
from colony.page.values import Badge, Block, Button, Entry, Link, Section, Span, Time, Value
from colony.words import counted

MAX_BODY_BYTES = 32_000
"""A larger body is shown only on its hop's own page."""
LIST_LIMITS = WorkLimits(failures=3, steps=10, calls=3, texts=30, result_bytes=2000)
HOP_PAGE_LIMITS = WorkLimits(failures=20, steps=200, calls=20, texts=20, result_bytes=20_000)

_KEPT_STEPS_TITLE = "Steps kept for the next attempt"


def hop_link(hop: TracedHop, text: str, page: int = 1) -> Link:
    query = {"trace": hop.envelope.trace, "hop": hop.envelope.id}
    return Link(text, query if page == 1 else query | {"page": page})


def title_of(hop: TracedHop) -> str:
    return f"{hop.envelope.hop['route']}: {from_and_to(hop.envelope)}"


def badge_of(hop: TracedHop) -> Badge:
    match hop.fate:
        case Handled():
            return (
                Badge("retried", "warn")
                if hop.work.failure_count or hop.was_dead
                else Badge("handled", "good")
            )
        case DeadLettered():
            return Badge("dead", "bad")
        case Dropped():
            return Badge("dropped", "warn")
        case Unhandled(stuck_since=since) if since:
            return Badge("stuck", "bad")
        case Unhandled(attempts=attempts, waits_for=None) if attempts:
            return Badge("retrying", "warn")
        case Unhandled() | "awaited":
            return Badge("waiting", "warn")
    return Badge("ended")


def buttons_of(hop: TracedHop) -> list[Button]:
    if isinstance(hop.fate, DeadLettered):
        return dead_letter_buttons(hop.envelope.id)
    return held_buttons(hop.envelope.id) if badge_of(hop).text in ("stuck", "retrying") else []


def hop_entry(hop: TracedHop, span: Span, start: float) -> Entry:
    work = hop.work
    counts = (
        (work.failure_count, "failed attempt"),
        (work.step_count, "step call"),
        (work.call_count, "model call"),
    )
    note = [f"+{duration(hop.at - start)}", *_outcome(hop), *(counted(*x) for x in counts if x[0])]
    own_page = hop_link(hop, f"All of hop {hop.envelope.id}")
    blocks = [Block("", (), [("Hop", own_page), *_facts(hop, whole=False)])]
    if work.failures:
        omitted = _left_out(len(work.failures), work.failure_count, "latest", own_page)
        blocks.append(_failures_block("Failed attempts", work, omitted, whole=False))
    if work.steps:
        blocks.append(
            steps_block("Steps", work.steps, _left_out(len(work.steps), work.step_count, "first", own_page))
        )
    if work.kept_steps:
        omitted = _left_out(len(work.kept_steps), work.kept_count, "first", own_page)
        blocks.append(kept_steps_block(_KEPT_STEPS_TITLE, work.kept_steps, LIST_LIMITS.result_bytes, omitted))
    blocks += (call_block(call_title(x), x, whole=False) for x in work.calls)
    if len(work.calls) < work.call_count:
        blocks.append(Block("", (), [], _left_out(len(work.calls), work.call_count, "first", own_page)))
    title, buttons = title_of(hop), buttons_of(hop)
    return Entry(str(hop.envelope.id), badge_of(hop), title, note, None, blocks, buttons=buttons, span=span)


def hop_sections(hop: TracedHop, limits: WorkLimits) -> list[Section]:
    work, page = hop.work, limits.page

    def paging(size: int, count: int, order: str = "oldest") -> list[Value]:
        if count <= size and not (page and count):
            return []
        first, last = page * size + 1, min((page + 1) * size, count)
        text = (
            f"{first:,} to {last:,} of {count:,}, {order} first"
            if first <= last
            else f"All {count:,} are on earlier pages"
        )
        before = [hop_link(hop, "Previous page", min(page, -(-count // size)))] if page else []
        return [text, *before, *([hop_link(hop, "Next page", page + 2)] if last < count else ())]

    facts = [*(("Outcome" * (not n), x) for n, x in enumerate(_outcome(hop))), *_facts(hop, whole=True)]
    failures = _failures_block("", work, paging(limits.failures, work.failure_count, "latest"), whole=True)
    kept = kept_steps_block("", work.kept_steps, limits.result_bytes, paging(limits.steps, work.kept_count))
    calls = [call_block(call_title(x), x, whole=True) for x in work.calls]
    return [
        Section("Message", [Block("", (), facts)]),
        Section("Failed attempts", [failures]),
        Section("Steps", [steps_block("", work.steps, paging(limits.steps, work.step_count))]),
        Section(_KEPT_STEPS_TITLE, [kept]),
        Section("Model calls", [*calls, Block("", (), [], paging(limits.calls, work.call_count))]),
    ]


def _left_out(listed: int, count: int, which: str, rest: Link) -> list[Value]:
    return [f"These are the {which} {listed:,} of {count:,}", rest] if listed < count else []


def _outcome(hop: TracedHop) -> Iterator[Value]:
    match hop.fate:
        case Handled(at, seconds):
            before = duration(max(at - seconds - hop.at, 0))
            work = hop.work
            # If the turn waited or failed, the record does not show the time spent in the mailbox.
            if work.failure_count or hop.was_dead or any(x.outcome == "replayed" for x in work.steps):
                yield f"handled in {duration(seconds)}, {before} after it was sent"
            else:
                yield f"waited {before}, handled in {duration(seconds)}"
        case DeadLettered(_, code, detail):
            yield f"{code}: {without_traceback(detail):.300}"
        case Dropped(at):
            yield Time(at, "a dead letter, dropped at")
        case Unhandled(waits_for=str(what), waits_until=until):
            yield f"its turn waits for {what}"
            if until is not None:
                yield Time(until, "until")
        case Unhandled(attempts, cause, next_attempt, stuck_since) if attempts or stuck_since:
            yield cause
            if stuck_since:
                yield Time(stuck_since, "stuck since")
            if next_attempt:
                yield Time(next_attempt, "next attempt")
        case Unhandled():
            yield "in its mailbox, or in a turn that has not ended"
        case "awaited":
            yield "kept until a turn waits for it"
        case _:
            yield "handled or dropped much later; its own page says which"
    if hop.was_dead and not isinstance(hop.fate, DeadLettered | Dropped):
        yield "it was a dead letter, and was retried"


def _facts(hop: TracedHop, *, whole: bool) -> Iterator[Sequence[Value]]:
    envelope = hop.envelope
    if envelope.sender:
        yield "From", cell_link(envelope.sender)
    if envelope.target:
        yield "To", cell_link(envelope.target, envelope.key)
    if envelope.parent is not None:
        yield "Caused by", Link(f"hop {envelope.parent}", {"trace": envelope.trace, "hop": envelope.parent})
    yield "Sent", Time(hop.at)
    if isinstance(hop.fate, Handled | DeadLettered):
        yield "Handled" if isinstance(hop.fate, Handled) else "Dead since", Time(hop.fate.at)
    if isinstance(hop.fate, DeadLettered) and not any(
        x.traceback == hop.fate.detail for x in hop.work.failures[:1]
    ):
        yield "Cause", text_value(hop.fate.detail, whole=whole)
    if whole or hop.body_bytes <= MAX_BODY_BYTES:
        yield "Body", text_value(as_json(hop.body).text, whole=whole)
    else:
        yield "Body", hop_link(hop, f"{hop.body_bytes:,} bytes")
    hop_headers = {name: value for name, value in envelope.hop.items() if name != "route"}
    for label, headers in ("Context headers", envelope.context), ("Hop headers", hop_headers):
        if headers:
            yield label, text_value(as_json(headers).text, whole=whole)
    if whole:
        yield "Hops left", f"{envelope.ttl:,}"


def _failures_block(title: str, work: HopWork, note: Sequence[Value], *, whole: bool) -> Block:
    rows: list[Sequence[Value]] = [
        (x.number, Time(x.at), text_value(x.traceback, whole=whole)) for x in work.failures
    ]
    return Block(title, ("Attempt", "Failed", "Traceback"), rows, note)
