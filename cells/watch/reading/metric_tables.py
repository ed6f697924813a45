"""Reading metric series from a table (CSV) that has a time and one or more values in each row."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cells.watch.reading.table_dates import ORDERS, parse_times
from colony import ColonyError
from colony.words import counted

MAX_COLUMNS = 100
HEADER_LINES = 20
MAX_WAITING_ROWS = 1_200_000
"""Even at one row per second, this many rows reach a day above 12, which settles the date order."""
_TIME_NAMES = frozenset(
    ("timestamp", "time", "date", "datetime", "date time", "ts", "time stamp", "last_changed")
)
_NO_VALUE = frozenset(("", "nan", "null", "none", "na", "n/a", "[n/a]", "-", "unavailable", "unknown"))
# In any language: #DIV/0!, #N/A, #NV, #NAME?, LibreOffice's Err:502, and a column that is too narrow.
_ERROR = re.compile(r"#[^\sa-z]{1,20}|Err:\d{3}")
# Matches a malformed time, but not the label of a total or of a row of units.
_LIKE_A_TIME = re.compile(
    r"^\d[^a-z]*$|\d[-/.:]\d+[-/.:]\d|\d:\d\d|\b(?:19|20)\d\d\b(?! rows)", re.IGNORECASE
)
_WRITE_ISO = "write it as 2026-01-31 14:05:00"
_MEASURE = re.compile(r"([+\u2212-]?[\d.,' \u00a0\u202f]*\d(?:[eE][+-]?\d+)?)\s?([^\s\d.,][^\s\d]{0,7})?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


class Header(NamedTuple):
    line: int
    """0 if the table has none."""
    delimiter: str
    names: list[str]
    time: int


class TableSample(NamedTuple):
    line: int
    at: float
    name: str
    value: float


class Skipped:
    """Counts the skipped rows and cells of a table, with the first example of each kind."""

    def __init__(self) -> None:
        self._kinds: dict[str, tuple[int, int, str]] = {}

    def note(self, kind: str, line: int, text: str) -> None:
        count, line, text = self._kinds.get(kind, (0, line, text))
        self._kinds[kind] = count + 1, line, text

    def __str__(self) -> str:
        return "; ".join(
            f"{kind} on line {line} ({text!r:.40}){f' and {count - 1:,} more' * (count > 1)}"
            for kind, (count, line, text) in self._kinds.items()
        )


def find_header(path: Path, first: list[str]) -> Header | None:
    """Return None if the file that begins with these lines is a log."""
    named = bool({".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes})
    for number, text in enumerate(first[:HEADER_LINES], 1):
        for delimiter in ",;\t|":
            cells = _cells(text, delimiter)
            names = [cell.lower() for cell in cells]
            times = [index for index, name in enumerate(names) if name in _TIME_NAMES]
            if times and sum(map(bool, names)) > 1 and (named or "value" in names):
                if len(cells) > MAX_COLUMNS:
                    raise ColonyError(f"{path} has {len(cells):,} columns; the limit is {MAX_COLUMNS}")
                return Header(number, delimiter, cells, times[0])
            if len(cells) == 2 and (named or number == 1) and _is_row(cells):
                return Header(number - 1, delimiter, ["timestamp", "value"], 0)
    if named and any(first):
        raise ColonyError(f"{path} has no header such as timestamp,value in its first {HEADER_LINES} lines")
    return None


def read_samples(path: Path, header: Header, lines: Iterable[str], skipped: Skipped) -> Iterator[TableSample]:
    """Yield the table's samples.

    If there is a column called `value`, only that is read; otherwise every column whose first entry is a
    number. An `entity_id` column, as Home Assistant writes it, names each row's series.
    """
    names = [name.lower() for name in header.names]
    columns = [names.index("value")] if "value" in names else None
    entity = names.index("entity_id") if "entity_id" in names and "state" in names else None
    units: dict[str, str] = {}
    last, backward_steps = -math.inf, 0
    for number, at, cells in _with_times(path, header, _rows(header, lines), skipped):
        try:
            if any(cells[len(names) :]):
                raise ValueError(f"it has {len(cells)} fields, and the header {len(names)}")
            # A clock that is set back causes only one step backwards.
            last, backward_steps = at, backward_steps + 1 if at < last else 0
            if backward_steps >= 3:
                raise ValueError("the rows run backwards in time; sort them oldest first")
            if entity is not None:
                state = cells[names.index("state")]
                found = [(cells[entity], state)] if _is_number(state) else []
            else:
                columns = columns or [
                    i
                    for i, cell in enumerate(cells)
                    if names[i:] and names[i] and i != header.time and _is_number(cell)
                ]
                if not columns:
                    raise ValueError("it has no column of numbers")
                found = [(header.names[index], cells[index]) for index in columns]
            for _, text in found:
                if _ERROR.fullmatch(text):
                    skipped.note("an error cell", number, text)
            yield from _samples(number, at, found, header.delimiter, units)
        except ValueError as error:
            raise ColonyError(f"{path}, line {number}: {error}") from None


def _rows(header: Header, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    for number, text in enumerate(lines, 1):
        cells = _cells(text, header.delimiter) if number > header.line else []
        is_comment = text[:1] == "#" and cells and not _ERROR.fullmatch(cells[0])
        if any(cells) and cells != header.names and not is_comment:
            yield number, cells + [""] * (len(header.names) - len(cells))


def _with_times(
    path: Path, header: Header, rows: Iterable[tuple[int, list[str]]], skipped: Skipped
) -> Iterator[tuple[int, float, list[str]]]:
    """Parse each row's time. Buffer ambiguous dates such as 01/02/2026 until a row shows the date order."""
    orders = set(ORDERS)
    waiting: list[tuple[int, list[str]]] = []
    for number, cells in rows:
        text = cells[header.time]
        times = parse_times(text)
        if not times and (_ERROR.fullmatch(text) or not _LIKE_A_TIME.search(text)):
            skipped.note("a row with no time", number, next(filter(None, [text, *cells])))
            continue
        if not orders & times.keys():
            why = f"the rows above have the {' or the '.join(sorted(orders))}" if times else _WRITE_ISO
            raise ColonyError(f"{path}, line {number}: cannot read the time {text!r:.60}; {why}")
        orders &= times.keys()
        if len(orders) == 1 and waiting:
            [order] = orders
            yield from ((line, parse_times(row[header.time])[order], row) for line, row in waiting)
            waiting.clear()
        if waiting or len(candidates := {times[order] for order in orders}) > 1:
            waiting.append((number, cells))
            if len(waiting) > MAX_WAITING_ROWS:
                break
        else:
            yield number, candidates.pop(), cells
    if waiting:
        number, cells = waiting[0]
        raise ColonyError(
            f"{path}, line {number}: cannot read the time {cells[header.time]!r:.60}: none of "
            f"{counted(len(waiting), 'row')} shows whether it has the "
            f"{' or the '.join(sorted(orders))}; {_WRITE_ISO}"
        )


def _samples(
    line: int, at: float, cells: list[tuple[str, str]], delimiter: str, units: dict[str, str]
) -> Iterator[TableSample]:
    """`units` has each series' unit so far. A change from MiB to GiB would look like a drop in value."""
    for name, text in cells:
        digits, unit = measure.groups("") if (measure := _MEASURE.fullmatch(text)) else (text, "")
        if math.isfinite(value := _number(digits, delimiter)):
            if units.setdefault(name, unit) != unit:
                was = units[name] or "no unit"
                raise ValueError(f"{name:.60} changes from {was} to {text!r:.60}; export unformatted numbers")
            if len(units) > MAX_COLUMNS:
                raise ValueError(f"the limit is {MAX_COLUMNS} series")
            yield TableSample(line, at, name, value)


def _cells(text: str, delimiter: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        ]
    except csv.Error:
        return [text]


def _is_missing(text: str) -> bool:
    return text.lower() in _NO_VALUE or bool(_ERROR.fullmatch(text))


def _is_number(text: str) -> bool:
    return _is_missing(text) or bool(_MEASURE.fullmatch(text))


def _is_row(cells: list[str]) -> bool:
    # A log's stamp may have a comma too, as in 17:41:44,747.
    return bool(parse_times(cells[0]) and re.search(r"[\d%]$", cells[1])) and _is_number(cells[1])


def _number(text: str, delimiter: str) -> float:
    if _is_missing(text):
        return math.nan
    plain = re.sub("[ \u00a0\u202f']", "", text.replace("\u2212", "-"))
    # Semicolons separate fields where the comma is the decimal mark.
    if "," in plain and delimiter != ";" and _GROUPED.fullmatch(plain):
        if "." not in plain and plain.count(",") == 1:
            raise ValueError(f"{text!r} may be thousands or a fraction; write numbers as 1234.5")
        plain = plain.replace(",", "")
    try:
        return float(plain.replace(",", "."))
    except ValueError:
        raise ValueError(f"cannot read the number {text!r:.60}; write it as 1234.5") from None
