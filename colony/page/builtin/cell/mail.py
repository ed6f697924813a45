"""What a cell has yet to handle: its mail and its timers."""

from collections.abc import Sequence

from msgspec.structs import replace

from colony.ledger.cell_contents import WaitingMessage
from colony.page.builtin.cell.subject import LARGEST_PREVIEWED, Subject, shortened
from colony.page.builtin.formatting import cell_link
from colony.page.builtin.stuck import held_entry
from colony.page.extension import NotFound
from colony.page.values import Badge, Block, Entry, Link, Listing, Section, Time, Value

_FIRST, _A_PAGE = 10, 50
_CHARACTERS_OF_A_BODY = 1000
_LARGEST_TIMER = 64 << 10


async def waiting(it: Subject) -> Section:
    total, limit = await it.contents.count_mail(it.whose), _A_PAGE if it.query.show else _FIRST
    found = await it.contents.mail(it.whose, it.query.skip, limit, LARGEST_PREVIEWED) if total else []
    note = list(it.pages("Messages", len(found), total, _A_PAGE, exact=True, show="mail"))
    held = []
    if total > len(found) and not it.query.show:
        shown = {x.envelope.id for x in found}
        held = await it.contents.held(it.whose, limit, LARGEST_PREVIEWED)
        if held := [x for x in held if x.envelope.id not in shown]:
            note.insert(1, f"before them, {len(held)} from further on that failed")
    if note and it.node.keyed_by and not it.query.key:
        note.insert(1, "in the order of their keys")
    entries = [_entry(it, x) for x in (*held, *found)]
    return Section("Waiting mail", [Listing(entries), Block("", (), [], note)], "There is none.")


async def kept(it: Subject) -> Section:
    total, limit = await it.contents.count_kept(it.whose), _A_PAGE if it.query.show else _FIRST
    found = await it.contents.kept(it.whose, it.query.skip, limit, LARGEST_PREVIEWED) if total else []
    entries = [replace(_entry(it, x), badge=Badge("kept")) for x in found]
    pages = Block("", (), [], it.pages("Messages", len(found), total, _A_PAGE, show="kept"))
    return Section("Mail kept for a wait", [Listing(entries), pages], "There is none." * bool(it.query.show))


async def message(it: Subject, number: int) -> Section:
    if not (found := await it.contents.message(it.node.id, number)):
        raise NotFound(f"message {number} does not wait for {it.node.path}; it may have been handled")
    entry = replace(_line(it, found), blocks=[Block("", (), _facts(found))], opened=True)
    return Section(f"Message {number}", [Listing([entry]), await it.whole(found.body, message=number)])


def _entry(it: Subject, mail: WaitingMessage) -> Entry:
    body, is_whole = it.preview(mail.body, _CHARACTERS_OF_A_BODY, indent=True)
    note = () if is_whole else [it.link("The whole body", message=mail.envelope.id)]
    return replace(_line(it, mail), blocks=[Block("", (), [("Body", body), *_facts(mail)], note)])


def _line(it: Subject, mail: WaitingMessage) -> Entry:
    envelope = mail.envelope
    title = f"{envelope.hop['route']} from {envelope.sender or 'outside'}"
    if envelope.key and not it.query.key:
        title += f", key {shortened(envelope.key, 80)!r}"
    if mail.waits_for is not None:
        until = "with no limit" if mail.until is None else Time(mail.until, "until")
        note = [f"waits for {mail.waits_for}", until]
        return Entry(str(envelope.id), Badge("its turn waits"), title, note, mail.sent)
    if mail.held:
        held = held_entry(replace(mail.held, cause=it.mask.scrub(mail.held.cause)))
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


async def timers(it: Subject) -> Section:
    is_page = bool(it.query.show)
    total, limit = await it.contents.count_timers(it.whose), _A_PAGE if is_page else _FIRST
    largest, characters = (_LARGEST_TIMER, 8 * _LARGEST_TIMER) if is_page else (LARGEST_PREVIEWED, 200)
    found = await it.contents.timers(it.whose, it.query.skip, limit, largest) if total else []
    bodies = [it.preview(x.body, characters) for x in found]
    has_keys = not it.query.key and any(x.key for x in found)
    rows: list[list[Value]] = [
        [
            Time(x.due),
            *([Link(shortened(x.key, 40), cell_link(it.node.path, x.key).query)] * has_keys),
            shortened(x.name, 80),
            f"{x.every:,g} s" if x.every else "",
            x.type,
            body,
        ]
        for x, (body, _) in zip(found, bodies, strict=True)
    ]
    note = list(it.pages("Timers", len(found), total, _A_PAGE, show="timers"))
    if not is_page and not all(is_whole for _, is_whole in bodies):
        note.append(it.link("With whole bodies", show="timers"))
    head = "Due", *["Key"] * has_keys, "Name", "Every", "Message", "Body"
    return Section("Timers", [Block("", head, rows, note)], "There are none.")
