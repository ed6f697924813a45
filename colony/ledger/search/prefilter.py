"""Ruling out stored bytes without decoding them. No I/O.

MessagePack stores a string as its UTF-8, so a row can hold a text only if it holds the text's bytes in some
case. Bytes that differ only by case are mapped to one, and then a plain `find` does the rest.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence

_ALSO_FOLDED_TO = {"σ": "ς", "μ": "µ"}  # noqa: RUF001
_MAY_BE_SHARP_S = re.compile("ss+|^s|s$", re.IGNORECASE)

Clause = Sequence[str | bytes]
"""A row must hold one of these. A string may be there in either case."""


def _cases(character: str) -> set[str]:
    folded = character.casefold()
    forms = {character, folded, folded.upper(), character.title(), _ALSO_FOLDED_TO.get(folded, folded)}
    return {x for x in forms if len(x) == 1 and len(x.encode()) == len(character.encode())}


def _keeps_its_length(character: str) -> bool:
    return {character.casefold(), character.upper()} <= _cases(character)


def _fixed_part(text: str) -> str:
    """Return the longest part with the same byte length in either case, so without "ß" or "SS"."""
    marked = "".join(x if _keeps_its_length(x) else "\0" for x in _MAY_BE_SHARP_S.sub("\0", text))
    return max(marked.split("\0"), key=len)


def _table(characters: Iterable[str]) -> bytes:
    table = bytes(range(256))
    for character in characters:
        for form in _cases(character):
            for one, other in zip(character.encode(), form.encode(), strict=True):
                table = table.replace(table[other : other + 1], table[one : one + 1])
    return table


class Prefilter:
    """Passes all bytes that meet every clause, and a few that do not."""

    def __init__(self, clauses: Iterable[Clause]) -> None:
        fixed = [[_fixed_part(x) if isinstance(x, str) else x for x in clause] for clause in clauses]
        fixed = [clause for clause in fixed if all(clause)]
        letters = {c for clause in fixed for x in clause if isinstance(x, str) for c in x}
        table = _table(sorted(letters))
        self._table = None if table == bytes(range(256)) else table
        self._clauses = [[self.fold(x.encode() if isinstance(x, str) else x) for x in xs] for xs in fixed]

    @property
    def passes_all(self) -> bool:
        return not self._clauses

    def fold(self, data: bytes) -> bytes:
        return data.translate(self._table) if self._table else data

    def passes(self, data: bytes) -> bool:
        folded = self.fold(data)
        return all(any(x in folded for x in clause) for clause in self._clauses)

    def passing(self, data: bytes, ends: Sequence[int]) -> list[int]:
        """Return the indexes of the rows that pass. `data` is all the rows, and each ends at its `ends`."""
        folded, rows = self.fold(data), set(range(len(ends)))
        for clause in self._clauses:
            held = set()
            for pattern in clause:
                place = folded.find(pattern)
                while place >= 0:
                    held.add(row := bisect_right(ends, place))
                    place = folded.find(pattern, ends[row])
            if not (rows := rows & held):
                break
        return sorted(rows)
