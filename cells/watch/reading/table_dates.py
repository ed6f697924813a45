"""Parsing the dates and times in a metric table (CSV). No I/O."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Literal

from cells.watch.reading.timestamps import month_named

Order = Literal["day first", "month first", "year first"]
ORDERS: tuple[Order, ...] = "day first", "month first", "year first"

_EPOCH = re.compile(r"\d{9,10}(?:\.\d+)?|\d{13}")
_MONTH = r"([^\W\d]{3,10})\.?"
_CLOCK = (
    r"(?:(?:,? +(?:at )?|[T:])(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?(?: ?([AP])\.?M\.?)?"
    r"(?: ?(?:Z|UTC|GMT)()| ?(?:UTC|GMT)?([+-]\d\d(?::?\d\d)?))?)?"
)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
    r"(?:(\d{4}|\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)"
    rf"|(\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH},?[-/ ]?(\d{{4}}|\d\d)"
    rf"|{_MONTH} (\d\d?)(?:st|nd|rd|th)?,? (\d{{4}})){_CLOCK}",
    re.IGNORECASE,
)

Day = tuple[str, str | int, str]
"""Year, month and day."""


def parse_times(text: str) -> dict[Order, float]:
    """Return the timestamp for each date order in which `text` is valid. Empty if it is not a time.

    A date such as 2026-01-31 is unambiguous, so it is returned for every order.
    """
    with suppress(ValueError, OverflowError, OSError):
        if _EPOCH.fullmatch(text):
            return dict.fromkeys(ORDERS, float(text) / (1000 if len(text) == 13 and text.isdigit() else 1))
        if text[4:5] in ("-", "0", "1"):
            return dict.fromkeys(ORDERS, datetime.fromisoformat(text.replace(" UTC", "Z")).timestamp())
    found, times = _DATE.fullmatch(" ".join(text.split())), {}
    for order, day in _day_candidates(found).items() if found else ():
        with suppress(ValueError, OverflowError, OSError):
            assert found
            times[order] = _timestamp(day, found)
    return times


def _day_candidates(found: re.Match[str]) -> dict[Order, Day]:
    first, separator, second, third, day, month, year, leading_month, its_day, its_year = found.groups()[:10]
    if month or leading_month:
        number = month_named(month or leading_month) or 0
        return dict.fromkeys(ORDERS, (year or its_year, number, day or its_day))
    if len(first) == 4:
        return dict.fromkeys(ORDERS, (first, second, third)) if len(third) <= 2 else {}
    if separator == ".":
        return dict.fromkeys(ORDERS, (third, second, first))
    days: dict[Order, Day] = {"day first": (third, second, first), "month first": (third, first, second)}
    return days | {"year first": (first, second, third)} if len(third) <= 2 else days


def _timestamp(day: Day, found: re.Match[str]) -> float:
    hours, minutes, seconds, am_pm, utc, offset = found.groups()[10:]
    year, hour = int(day[0]), int(hours or 0)
    if len(day[0]) < 2 or (am_pm and not 1 <= hour <= 12):
        raise ValueError
    if len(day[0]) == 2:
        year += 2000 if year < 69 else 1900  # The POSIX rule for two-digit years.
    if am_pm:
        hour = hour % 12 + 12 * (am_pm.upper() == "P")
    clock = f"{hour:02}:{minutes or '00'}:{seconds or '00'}{offset or 'Z' * (utc is not None)}"
    return datetime.fromisoformat(f"{year:04}-{int(day[1]):02}-{int(day[2]):02}T{clock}").timestamp()
