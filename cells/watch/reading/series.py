"""Tables of a time and one or more values to a row."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from colony import ColonyError

MAX_COLUMNS = 100
HEADER_LINES = 20
_TIME_NAMES = frozenset(
    ("timestamp", "time", "date", "datetime", "date time", "ts", "time stamp", "last_changed")
)
_NO_VALUE = frozenset(
    ("", "nan", "null", "none", "na", "n/a", "#n/a", "[n/a]", "-", "unavailable", "unknown")
)
_CLOCK = r"(?:,? +(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)?)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_CLOCK}")
_DAY_FIRST = re.compile(rf"(\d\d?)\.(\d\d?)\.(\d{{4}}){_CLOCK}")
_MEASURE = re.compile(r"([+\u2212-]?[\d.,' \u00a0\u202f]*\d(?:[eE][+-]?\d+)?)\s?([^\s\d.,][^\s\d]{0,7})?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


class Header(NamedTuple):
    line: int
    """0 if the table has none."""
    delimiter: str
    names: list[str]
    time: int


class Sample(NamedTuple):
    line: int
    at: float
    name: str
    value: float


def find_header(path: Path, first: list[str]) -> Header | None:
    """Return None if the file that begins with these lines is a log."""
    named = bool({".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes})
    for number, text in enumerate(first[:HEADER_LINES], 1):
        for delimiter in ",;\t|":
            cells = _cells(text, delimiter)
            names = [cell.lower() for cell in cells]
            times = [place for place, name in enumerate(names) if name in _TIME_NAMES]
            if times and sum(map(bool, names)) > 1 and (named or "value" in names):
                if len(cells) > MAX_COLUMNS:
                    raise ColonyError(f"{path} has {len(cells):,} columns; the limit is {MAX_COLUMNS}")
                return Header(number, delimiter, cells, times[0])
            if len(cells) == 2 and (named or number == 1) and _is_row(cells):
                return Header(number - 1, delimiter, ["timestamp", "value"], 0)
    if named and any(first):
        raise ColonyError(f"{path} has no header such as timestamp,value in its first {HEADER_LINES} lines")
    return None


def read_samples(path: Path, header: Header, lines: Iterable[str]) -> Iterator[Sample]:
    """With a column called `value` only that is read; otherwise every column whose first entry is a
    number. An `entity_id` column, as Home Assistant writes it, names each row's series.
    """
    names = [name.lower() for name in header.names]
    columns = [names.index("value")] if "value" in names else None
    entity = names.index("entity_id") if "entity_id" in names else None
    units: dict[str, str] = {}
    last, falling = -math.inf, 0
    for number, text in enumerate(lines, 1):
        cells = _cells(text, header.delimiter) if number > header.line and text[:1] != "#" else []
        if not any(cells) or cells == header.names:
            continue
        try:
            if any(cells[len(names) :]):
                raise ValueError(f"it has {len(cells)} fields, and the header {len(names)}")
            cells += [""] * (len(names) - len(cells))
            at = _time(cells[header.time])
            # A clock that is put back falls once.
            last, falling = at, falling + 1 if at < last else 0
            if falling >= 3:
                raise ValueError("the rows run backwards in time; sort them oldest first")
            if entity is not None and "state" in names:
                state = cells[names.index("state")]
                found = [(cells[entity], state)] if _is_number(state) else []
                yield from _samples(number, at, found, header.delimiter, units)
                continue
            if columns is None:
                columns = [
                    i for i, cell in enumerate(cells) if names[i] and i != header.time and _is_number(cell)
                ]
                if not columns:
                    raise ValueError("it has no column of numbers")
            found = [(header.names[place], cells[place]) for place in columns]
            yield from _samples(number, at, found, header.delimiter, units)
        except ValueError as error:
            raise ColonyError(f"{path}, line {number}: {error}") from None


def _samples(
    line: int, at: float, cells: list[tuple[str, str]], delimiter: str, units: dict[str, str]
) -> Iterator[Sample]:
    """`units` has each series' unit so far. A switch from MiB to GiB would read as a fall."""
    for name, text in cells:
        digits, unit = measure.groups("") if (measure := _MEASURE.fullmatch(text)) else (text, "")
        if math.isfinite(value := _number(digits, delimiter)):
            if units.setdefault(name, unit) != unit:
                was = units[name] or "no unit"
                raise ValueError(f"{name:.60} changes from {was} to {text!r:.60}; export unformatted numbers")
            if len(units) > MAX_COLUMNS:
                raise ValueError(f"the limit is {MAX_COLUMNS} series")
            yield Sample(line, at, name, value)


def _cells(text: str, delimiter: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        ]
    except csv.Error:
        return [text]


def _is_number(text: str) -> bool:
    return text.lower() in _NO_VALUE or bool(_MEASURE.fullmatch(text))


def _is_row(cells: list[str]) -> bool:
    try:
        _time(cells[0])
    except ValueError:
        return False
    # A log's stamp may have a comma too, as in 17:41:44,747.
    return bool(re.search(r"[\d%]$", cells[1])) and _is_number(cells[1])


def _time(text: str) -> float:
    try:
        if re.fullmatch(r"\d{9,10}(?:\.\d+)?|\d{13}", text):
            return float(text) / (1000 if len(text) == 13 and text.isdigit() else 1)
        if found := _YEAR_FIRST.fullmatch(text) or _DAY_FIRST.fullmatch(text):
            first, month, third, hour, minute, second = (int(part or 0) for part in found.groups())
            year, day = (first, third) if found.re is _YEAR_FIRST else (third, first)
            return datetime(year, month, day, hour, minute, second).timestamp()  # noqa: DTZ001
        return datetime.fromisoformat(text.replace(" UTC", "Z")).timestamp()
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"cannot read the time {text!r:.60}; write it as 2026-01-31 14:05:00") from None


def _number(text: str, delimiter: str) -> float:
    if text.lower() in _NO_VALUE:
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
