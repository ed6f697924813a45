"""Everything that happened since the last commit, and the statements that record it. No I/O."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter

from msgspec.json import encode as to_json

from colony.codec import encode
from colony.ledger.drivers import Row, Statement
from colony.ledger.records import OVERHEAD, Dead, Letter, Turn
from colony.tables import Changes

_ROWS_A_STATEMENT = 1000
_MAX_DETAIL_CHARACTERS = 16_000
_trace = attrgetter("trace")

_APPENDED = {
    "dead_letters": "at, cell, trace, code, detail, letter",
    "failures": "at, cell, letter, error",
    "scores": "at, cell, letter, name, value",
    "model_calls": "at, cell, letter, model, seconds, prompt_tokens, reused_tokens, output_tokens, "
    "first_token_seconds, evictions",
}
_KEYED = {"timers": "cell, key", "asks": "cell, key", "attempts": "cell", "overlays": "cell"}


class Batch:
    def __init__(self) -> None:
        self.weight = 0
        """About the bytes that it holds. Zero means that there is nothing to commit."""
        self.letters: list[Letter] = []
        self.turns: list[Turn] = []
        self.waiting: dict[int, Letter] = {}
        """The batch's own letters that no turn has consumed yet."""
        self.consumed: list[int] = []
        """Letters of earlier batches, whose rows of `mail` can go."""
        self.states: dict[int, bytes] = {}
        self.rows: dict[int, Changes] = {}
        self._appended: dict[str, list[Row]] = {}
        self._keyed: dict[str, dict[Row, Row | None]] = {}
        self._last: list[Statement] = []

    def append(self, table: str, *row: object) -> None:
        self._appended.setdefault(table, []).append(row)
        self.weight += _weigh(row)

    def appended(self, table: str) -> Sequence[Row]:
        return self._appended.get(table, ())

    def set(self, table: str, key: Row, values: Row | None) -> None:
        """Replace the row with this key, or with None delete it."""
        self._keyed.setdefault(table, {})[key] = values
        self.weight += _weigh(values or ())

    def change_rows(self, cell: int, changes: Changes) -> None:
        self.rows.setdefault(cell, {}).update(changes)
        self.weight += sum(OVERHEAD + len(row or b"") for row in changes.values())

    def bury(self, letter: Letter, at: float, code: Dead, detail: str) -> None:
        self.append(
            "dead_letters", at, letter.cell, letter.trace, code.value, storable(detail), encode(letter)
        )

    def finish_with(self, statements: Sequence[Statement]) -> None:
        """Add statements that run after all the rest."""
        self._last += statements
        self.weight += sum(_weigh(values) for _, values in statements)

    def statements(self, at: float, last_id: int) -> Iterator[Statement]:
        if traces := {*map(_trace, self.letters), *map(_trace, self.turns)}:
            segment = at, last_id, min(traces), pack_traces(*traces), encode(self.turns), encode(self.letters)
            yield "INSERT INTO segments VALUES (NULL, ?, ?, ?, ?, ?, ?)", segment
        if self.consumed:
            yield (
                "DELETE FROM mail WHERE id IN (SELECT value FROM json_each(?))",
                [to_json(self.consumed).decode()],
            )
        mail = [(x.id, x.cell, x.trace, OVERHEAD + len(x.body), encode(x)) for x in self.waiting.values()]
        yield from insert("mail", mail)
        yield from insert("states", list(self.states.items()))
        rows = {
            (cell, *key): None if row is None else (row,)
            for cell, changes in self.rows.items()
            for key, row in changes.items()
        }
        yield from _replace("cell_rows", "cell, name, key", rows)
        for table, changed in self._keyed.items():
            yield from _replace(table, _KEYED[table], changed)
        for table, appended in self._appended.items():
            yield from insert(f"{table} ({_APPENDED[table]})", appended)
        yield from self._last


def storable(text: str) -> str:
    """Keep the end of an error's text, where a traceback has its cause, and escape what is no Unicode."""
    return text[-_MAX_DETAIL_CHARACTERS:].encode(errors="backslashreplace").decode()


def pack_traces(*traces: int) -> bytes:
    return struct.pack(f"<{len(traces)}q", *traces)


def insert(table: str, rows: Sequence[Row]) -> Iterator[Statement]:
    for values, flat in _many(rows):
        yield f"INSERT OR REPLACE INTO {table} VALUES {values}", flat


def delete(table: str, columns: str, keys: Sequence[Row]) -> Iterator[Statement]:
    # A join, because SQLite answers `(a, b) IN (VALUES ...)` with a scan, at best of the rows that share `a`.
    same = " AND ".join(f"t.{name} = v.column{n}" for n, name in enumerate(columns.split(", "), 1))
    for values, flat in _many(keys):
        found = f"SELECT t.rowid FROM (VALUES {values}) AS v CROSS JOIN {table} AS t ON {same}"
        yield f"DELETE FROM {table} WHERE rowid IN ({found})", flat


def _replace(table: str, columns: str, changed: Mapping[Row, Row | None]) -> Iterator[Statement]:
    yield from delete(table, columns, [key for key, values in changed.items() if values is None])
    yield from insert(table, [key + values for key, values in changed.items() if values is not None])


def _many(rows: Sequence[Row]) -> Iterator[Statement]:
    # Many rows in one statement: `executemany` fights the busy event loop for the GIL once a row.
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        chunk = rows[start : start + _ROWS_A_STATEMENT]
        one = f"({','.join('?' * len(chunk[0]))})"
        yield ",".join([one] * len(chunk)), list(chain.from_iterable(chunk))


def _weigh(values: Sequence[object]) -> int:
    return OVERHEAD + sum(len(value) for value in values if isinstance(value, str | bytes))
