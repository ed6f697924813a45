"""A cell's state, tables and keys."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from colony.ledger.cell_contents import MAX_COUNTED
from colony.page.builtin.cell.subject import LARGEST_PREVIEWED, Subject, roughly_counted, shortened
from colony.page.extension import NotFound
from colony.page.values import Block, Link, Section, Value, Verbatim
from colony.tables import Key, checked_key
from colony.words import counted, did_you_mean

_TABLES, _ROWS, _FIRST_KEYS, _KEYS = 25, 50, 10, 50
_LARGEST_STATE_PREVIEWED = 64 << 10
_CHARACTERS_OF_STATE, _CHARACTERS_OF_A_ROW, _CHARACTERS_OF_A_KEYS_STATE = 2000, 500, 200


async def state(it: Subject) -> Section:
    # A keyed cell seldom has a state of its own, beside those of its keys.
    empty = "No turn has changed it." * bool(it.query.key or it.query.show or not it.node.keyed_by)
    if it.query.show == "state":
        value = await it.contents.state(it.address)
        return Section("State", [await it.whole(value, show="state")] if value else [], empty)
    if not (value := await it.contents.state(it.address, _LARGEST_STATE_PREVIEWED)):
        return Section("State", [], empty)
    text, is_whole = it.preview(value, _CHARACTERS_OF_STATE, indent=True)
    note = () if is_whole else [it.link(f"The whole state, of {value.size:,} bytes", show="state")]
    return Section("State", [Block("", (), [[text]] if value.data else [], note)])


async def tables(it: Subject) -> Section:
    found = await it.contents.tables(it.address, it.query.after if it.query.show else None, _TABLES + 1)
    names = list(found)[:_TABLES]
    rows = [(it.link(_label(x), table=x), roughly_counted(found[x], "row")) for x in names]
    more = [it.link("More tables", show="tables", after=names[-1])] if len(found) > _TABLES else []
    return Section("Tables", [Block("", (), rows, more)], "There are none here." * bool(it.query.show))


async def table(it: Subject, name: str) -> Section:
    query, total = it.query, await it.contents.count_rows(it.address, name)
    if not total:
        hint = did_you_mean(name, await it.contents.tables(it.address, None, _TABLES))
        raise NotFound(f"{it.node.path} has no rows in a table called {name!r:.80}{hint}")
    after = None if query.after is None else _row_key(query.after)
    found = await it.contents.rows(
        it.address, name, after, _ROWS + 1, LARGEST_PREVIEWED, reverse=query.reverse
    )
    rows = [
        (it.link(_label(key), table=name, row=_in_address(key)), it.preview(value, _CHARACTERS_OF_A_ROW)[0])
        for key, value in found[:_ROWS]
    ]
    order = "from the last key" if query.reverse else "in the order of their keys"
    note: list[Value] = [f"{len(rows):,} of {counted(total, 'row')}, {order}. A key leads to its whole row"]
    if after is not None or query.reverse:
        note.append(it.link("From the first", table=name))
    if total > 1 and (after is not None or not query.reverse):
        note.append(it.link("From the last", table=name, reverse=1))
    if len(found) > _ROWS:
        last = _in_address(found[_ROWS - 1][0])
        note.append(it.link("Next", table=name, after=last, reverse=int(query.reverse)))
    return Section(f"Table {_label(name)}", [Block("", ("Key", "Row"), rows, note)])


async def row(it: Subject, name: str, written: str) -> Section:
    key = _row_key(written)
    if not (value := await it.contents.row(it.address, name, key)):
        raise NotFound(f"the table {name!r:.80} of {it.node.path} has no row {key!r:.80}; it may be deleted")
    facts = Block("", (), [("Table", it.link(_label(name), table=name)), ("Key", Verbatim(repr(key)))])
    return Section("Row", [facts, await it.whole(value, table=name, row=written)])


async def keys(it: Subject) -> Section:
    path, after = it.node.path, (it.query.after or "") if it.query.show else ""
    limit = _KEYS if it.query.show else _FIRST_KEYS
    found = await it.contents.keys(it.node.id, after, limit + 1, LARGEST_PREVIEWED)
    rows: list[Sequence[Value]] = [
        (
            Link(_label(key), {"cell": path, "key": key}),
            it.preview(value, _CHARACTERS_OF_A_KEYS_STATE)[0] if value else "none",
        )
        for key, value in found[:limit]
    ]
    if not rows and not after:
        return Section("Keys", [], "No key has anything stored." * bool(it.node.keyed_by or it.query.show))
    count = await it.contents.count_keys(it.node.id)
    how_many = f"over {MAX_COUNTED:,}" if count > MAX_COUNTED else f"{count:,}"
    note: list[Value] = [f"{counted(len(rows), 'key')} shown, in order; {how_many} in all with a state"]
    if after:
        note.append(Link("From the first", {"cell": path, "show": "keys"}))
    if len(found) > limit:
        note.append(Link("Next", {"cell": path, "show": "keys", "after": found[limit - 1][0]}))
    if after or len(found) > limit:
        note.append(f"Any key is at ?cell={path}&key=KEY")
    return Section("Keys", [Block("", ("Key", "State"), rows, note)])


def _label(key: Key) -> str:
    text = str(key)
    return shortened(text, 40) if text.strip() else repr(text)


def _in_address(key: Key) -> str:
    """A row's key is a number or text, so text that could be taken for something else is quoted."""
    return str(key) if _row_key(str(key)) == key else json.dumps(key)


def _row_key(written: str) -> Key:
    if re.fullmatch(r'-?[0-9]{1,19}|".*"', written):
        with suppress(ValueError):
            return checked_key(json.loads(written))
    return written
