"""Read a view's values without a browser."""

import msgspec

from colony.page import Block, Link, Listing, Record, Verbatim


async def read_view(admin, view, query, **record):
    """Return the view's page. The values of `query` are converted to text first, as in a URL."""
    await admin.flush()
    fields = {"graph": await admin.ledger.graph(), "now": admin.clock(), "health": admin.health(), **record}
    wanted = msgspec.convert({name: str(x) for name, x in query.items()}, view.query, strict=False)
    return await view.read(Record(admin.ledger, **fields), wanted)


def section(page, title):
    [found] = [x for x in page.sections if x.title == title]
    return found


def parts_of(value, kind):
    """Return every value of this class inside a page or a part of one, in order."""
    if isinstance(value, kind):
        return [value]
    inner = msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else value
    return [x for each in inner for x in parts_of(each, kind)] if isinstance(inner, list | tuple) else []


def text_of(value):
    return " ".join(parts_of(value, str))


def rows_of(value):
    def plain(x):
        return x.text if isinstance(x, Link | Verbatim) else x

    return [[plain(x) for x in row] for block in parts_of(value, Block) for row in block.rows]


def entries_of(value):
    return [x for listing in parts_of(value, Listing) for x in listing.entries]


def address(value, text):
    """Return where the first link that begins with this text leads, or None."""
    return next((x.query for x in parts_of(value, Link) if x.text.startswith(text)), None)
