"""A cell's state, tables and keys."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from colony.ledger.cell_contents import MAX_COUNTED
from colony.page.builtin.cell.viewed_cell import MAX_PREVIEW_BYTES, ViewedCell, capped_count, shortened
from colony.page.extension import NotFound
from colony.page.values import Block, Link, Section, Value, Verbatim
from colony.tables import Key, checked_key
from colony.words import counted, did_you_mean

_TABLES_PER_PAGE, _ROWS_PER_PAGE, _KEYS_IN_SUMMARY, _KEYS_PER_PAGE = 25, 50, 10, 50
_MAX_STATE_PREVIEW_BYTES = 64 << 10
_MAX_STATE_CHARACTERS, _MAX_ROW_CHARACTERS, _MAX_KEY_STATE_CHARACTERS = 2000, 500, 200


async def state(cell: ViewedCell) -> Section:
    # A keyed cell usually has state only under its keys, so its own empty section is hidden.
    empty = "No turn has changed it." * bool(cell.query.key or cell.query.show or not cell.node.keyed_by)
    if cell.query.show == "state":
        value = await cell.contents.state(cell.address)
        return Section("State", [await cell.full_value(value, show="state")] if value else [], empty)
    if not (value := await cell.contents.state(cell.address, _MAX_STATE_PREVIEW_BYTES)):
        return Section("State", [], empty)
    text, is_whole = cell.preview(value, _MAX_STATE_CHARACTERS, indent=True)
    note = () if is_whole else [cell.link(f"The whole state, of {value.size:,} bytes", show="state")]
    return Section("State", [Block("", (), [[text]] if value.data else [], note)])


async def tables(cell: ViewedCell) -> Section:
    found = await cell.contents.tables(
        cell.address, cell.query.after if cell.query.show else None, _TABLES_PER_PAGE + 1
    )
    names = list(found)[:_TABLES_PER_PAGE]
    rows = [(cell.link(_label(x), table=x), capped_count(found[x], "row")) for x in names]
    more = [cell.link("More tables", show="tables", after=names[-1])] if len(found) > _TABLES_PER_PAGE else []
    return Section("Tables", [Block("", (), rows, more)], "There are none here." * bool(cell.query.show))


async def table(cell: ViewedCell, name: str) -> Section:
    query, total = cell.query, await cell.contents.count_rows(cell.address, name)
    if not total:
        hint = did_you_mean(name, await cell.contents.tables(cell.address, None, _TABLES_PER_PAGE))
        raise NotFound(f"{cell.node.path} has no rows in a table called {name!r:.80}{hint}")
    after = None if query.after is None else _parse_row_key(query.after)
    found = await cell.contents.rows(
        cell.address, name, after, _ROWS_PER_PAGE + 1, MAX_PREVIEW_BYTES, reverse=query.reverse
    )
    rows = [
        (
            cell.link(_label(key), table=name, row=_format_row_key(key)),
            cell.preview(value, _MAX_ROW_CHARACTERS)[0],
        )
        for key, value in found[:_ROWS_PER_PAGE]
    ]
    order = "from the last key" if query.reverse else "in the order of their keys"
    note: list[Value] = [
        f"{len(rows):,} of {counted(total, 'row')}, {order}. Click a key to see its whole row"
    ]
    if after is not None or query.reverse:
        note.append(cell.link("From the first", table=name))
    if total > 1 and (after is not None or not query.reverse):
        note.append(cell.link("From the last", table=name, reverse=1))
    if len(found) > _ROWS_PER_PAGE:
        last = _format_row_key(found[_ROWS_PER_PAGE - 1][0])
        note.append(cell.link("Next", table=name, after=last, reverse=int(query.reverse)))
    return Section(f"Table {_label(name)}", [Block("", ("Key", "Row"), rows, note)])


async def row(cell: ViewedCell, name: str, written: str) -> Section:
    key = _parse_row_key(written)
    if not (value := await cell.contents.row(cell.address, name, key)):
        raise NotFound(
            f"the table {name!r:.80} of {cell.node.path} has no row {key!r:.80}; it may be deleted"
        )
    facts = Block("", (), [("Table", cell.link(_label(name), table=name)), ("Key", Verbatim(repr(key)))])
    return Section("Row", [facts, await cell.full_value(value, table=name, row=written)])


async def keys(cell: ViewedCell) -> Section:
    path, after = cell.node.path, (cell.query.after or "") if cell.query.show else ""
    limit = _KEYS_PER_PAGE if cell.query.show else _KEYS_IN_SUMMARY
    found = await cell.contents.keys(cell.node.id, after, limit + 1, MAX_PREVIEW_BYTES)
    rows: list[Sequence[Value]] = [
        (
            Link(_label(key), {"cell": path, "key": key}),
            cell.preview(value, _MAX_KEY_STATE_CHARACTERS)[0] if value else "none",
        )
        for key, value in found[:limit]
    ]
    if not rows and not after:
        return Section(
            "Keys", [], "No key has anything stored." * bool(cell.node.keyed_by or cell.query.show)
        )
    count = await cell.contents.count_keys(cell.node.id)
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


def _format_row_key(key: Key) -> str:
    """Format a row's key for a URL. Text that looks like a number or a quoted string is quoted."""
    return str(key) if _parse_row_key(str(key)) == key else json.dumps(key)


def _parse_row_key(written: str) -> Key:
    if re.fullmatch(r'-?[0-9]{1,19}|".*"', written):
        with suppress(ValueError):
            return checked_key(json.loads(written))
    return written
