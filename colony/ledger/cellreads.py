"""The reads that a running cell causes: its overflowed mail, and its tables."""

from colony.codec import decoder
from colony.ledger.database import Database
from colony.ledger.records import Letter
from colony.tables import Key, Span

decode_letter = decoder(Letter)


async def read_mail(database: Database, cell: int, weight: int) -> list[Letter]:
    """Return the cell's oldest letters, up to the first that takes them past `weight`."""
    rows = await database.read(
        """SELECT letter FROM mail WHERE id IN (
               SELECT id FROM (
                   SELECT id, sum(weight) OVER (ORDER BY id) - weight AS before
                   FROM (SELECT id, weight FROM mail WHERE cell = ? ORDER BY id LIMIT 4096))
               WHERE before < ?)
           ORDER BY id""",
        cell,
        weight,
    )
    return [decode_letter(letter) for (letter,) in rows]


async def read_rows(database: Database, cell: int, span: Span) -> dict[Key, bytes]:
    where, bounds = "", []
    if span.only is not None:
        where, bounds = "AND key = ?", [span.only]
    elif span.after is not None:
        where, bounds = f"AND key {'<' if span.reverse else '>'} ?", [span.after]
    order = "DESC" if span.reverse else "ASC"
    sql = f"SELECT key, row FROM cell_rows WHERE cell = ? AND name = ? {where} ORDER BY key {order} LIMIT ?"
    return dict(await database.read(sql, cell, span.table, *bounds, span.limit))
