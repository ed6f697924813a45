"""The sections about a cell's waiting mail and timers."""

from collections.abc import Sequence

from msgspec.structs import replace

from colony.ledger.cell_contents import WaitingMessage
from colony.page.builtin.cell.viewed_cell import MAX_PREVIEW_BYTES, ViewedCell, shortened
from colony.page.builtin.formatting import cell_link
from colony.page.builtin.stuck import held_entry
from colony.page.extension import NotFound
from colony.page.values import Badge, Block, Entry, Link, Listing, Section, Time, Value

_IN_SUMMARY, _PER_PAGE = 10, 50
_MAX_BODY_CHARACTERS = 1000
_MAX_TIMER_BYTES = 64 << 10


def _limit(cell: ViewedCell) -> int:
    return _PER_PAGE if cell.query.show else _IN_SUMMARY


async def waiting(cell: ViewedCell) -> Section:
    total, limit = await cell.contents.count_mail(cell.key_scope), _limit(cell)
    found = (
        await cell.contents.mail(cell.key_scope, cell.query.skip, limit, MAX_PREVIEW_BYTES) if total else []
    )
    note = list(cell.paging("Messages", len(found), total, _PER_PAGE, exact=True, show="mail"))
    held = []
    if total > len(found) and not cell.query.show:
        shown = {x.envelope.id for x in found}
        held = await cell.contents.held(cell.key_scope, limit, MAX_PREVIEW_BYTES)
        if held := [x for x in held if x.envelope.id not in shown]:
            note.insert(1, f"listed first: {len(held)} that failed, from later pages")
    if note and cell.node.keyed_by and not cell.query.key:
        note.insert(1, "in the order of their keys")
    entries = [_entry(cell, x) for x in (*held, *found)]
    return Section("Waiting mail", [Listing(entries), Block("", (), [], note)], "There is none.")


async def kept(cell: ViewedCell) -> Section:
    total, limit = await cell.contents.count_kept(cell.key_scope), _limit(cell)
    found = (
        await cell.contents.kept(cell.key_scope, cell.query.skip, limit, MAX_PREVIEW_BYTES) if total else []
    )
    entries = [replace(_entry(cell, x), badge=Badge("kept")) for x in found]
    paging = Block("", (), [], cell.paging("Messages", len(found), total, _PER_PAGE, show="kept"))
    return Section(
        "Mail kept for a wait", [Listing(entries), paging], "There is none." * bool(cell.query.show)
    )


async def message(cell: ViewedCell, number: int) -> Section:
    if not (found := await cell.contents.message(cell.node.id, number)):
        raise NotFound(f"message {number} is not waiting for {cell.node.path}; it may have been handled")
    entry = replace(_line(cell, found), blocks=[Block("", (), _facts(found))], opened=True)
    return Section(f"Message {number}", [Listing([entry]), await cell.full_value(found.body, message=number)])


def _entry(cell: ViewedCell, mail: WaitingMessage) -> Entry:
    body, is_whole = cell.preview(mail.body, _MAX_BODY_CHARACTERS, indent=True)
    note = () if is_whole else [cell.link("The whole body", message=mail.envelope.id)]
    return replace(_line(cell, mail), blocks=[Block("", (), [("Body", body), *_facts(mail)], note)])


def _line(cell: ViewedCell, mail: WaitingMessage) -> Entry:
    envelope = mail.envelope
    title = f"{envelope.hop['route']} from {envelope.sender or 'outside'}"
    if envelope.key and not cell.query.key:
        title += f", key {shortened(envelope.key, 80)!r}"
    if mail.waits_for is not None:
        until = "with no limit" if mail.until is None else Time(mail.until, "until")
        note = [f"waits for {mail.waits_for}", until]
        return Entry(str(envelope.id), Badge("its turn waits"), title, note, mail.sent)
    if mail.held:
        held = held_entry(replace(mail.held, cause=cell.mask.scrub(mail.held.cause)))
        return replace(held, title=title, at=mail.sent, link=None)
    return Entry(str(envelope.id), Badge("pending"), title, at=mail.sent)


def _facts(mail: WaitingMessage) -> list[Sequence[Value]]:
    envelope = mail.envelope
    facts: list[Sequence[Value]] = [
        (
            "Message",
            Link(f"{envelope.id} of trace {envelope.trace}", {"trace": envelope.trace, "hop": envelope.id}),
        )
    ]
    if envelope.key:
        facts.append(("For", cell_link(envelope.target, envelope.key)))
    if mail.held and mail.held.stuck_since:
        facts.append(("Stuck since", Time(mail.held.stuck_since)))
    return facts


async def timers(cell: ViewedCell) -> Section:
    is_page = bool(cell.query.show)
    total, limit = await cell.contents.count_timers(cell.key_scope), _limit(cell)
    max_bytes, characters = (_MAX_TIMER_BYTES, 8 * _MAX_TIMER_BYTES) if is_page else (MAX_PREVIEW_BYTES, 200)
    found = await cell.contents.timers(cell.key_scope, cell.query.skip, limit, max_bytes) if total else []
    bodies = [cell.preview(x.body, characters) for x in found]
    has_keys = not cell.query.key and any(x.key for x in found)
    rows: list[list[Value]] = [
        [
            Time(x.due),
            *([Link(shortened(x.key, 40), cell_link(cell.node.path, x.key).query)] * has_keys),
            shortened(x.name, 80),
            f"{x.every:,g} s" if x.every else "",
            x.type,
            body,
        ]
        for x, (body, _) in zip(found, bodies, strict=True)
    ]
    note = list(cell.paging("Timers", len(found), total, _PER_PAGE, show="timers"))
    if not is_page and not all(is_whole for _, is_whole in bodies):
        note.append(cell.link("Show whole bodies", show="timers"))
    head = "Due", *["Key"] * has_keys, "Name", "Every", "Message", "Body"
    return Section("Timers", [Block("", head, rows, note)], "There are none.")
