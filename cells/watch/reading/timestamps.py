"""The timestamp formats of logs.

Each pattern has four groups: the syslog priority, the part of the timestamp that changes at most once a
minute, the seconds, and what follows them (a zone or a year). That split lets the slow part be cached.
"""

import calendar
import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})"
# journalctl names months in the user's language.
_FOREIGN_MONTHS = (
    *("jan|ene|gen", "f[eé][bv]", "m[aä]r|mrt|mrz", "a[bpv]r", "ma[gijy]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|aoû|ago", "se[pt]", "o[cktu]t", "nov", "d[eé][csz]|dic"),
)
_DAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) )?"
_PRIORITY = r"\s{0,8}(?:<(\d{1,3})>(?:1 )?)?"
_SECONDS = r"(\d\d(?:[.,]\d{1,9})?)"
_ZONE = r"(Z| ?[+-]\d\d:?\d\d|[+-]\d\d| UTC| GMT|)"
_ISO = rf"(\d{{4}}[-/]\d\d[-/]\d\d(?:[T ]| - )\d\d:\d\d):{_SECONDS}{_ZONE}"
_SYSLOG = rf"({_MONTH} {{1,2}}\d\d? \d\d:\d\d):{_SECONDS}"
_YEAR = 365.25 * 86400
_DIGITS = re.compile(r"\d+").findall

Fields = tuple[int, ...]
"""Year, month, day, hour and minute. The year is 0 where the log leaves it out."""


def _numbers(text: str) -> Fields:
    return tuple(map(int, _DIGITS(text)))


def _numeric(minute: str, _: str) -> Fields:
    return _numbers(minute)


def _month_first(minute: str, year: str) -> Fields:
    return int(year or 0), _MONTHS.index(minute[:3]) + 1, *_numbers(minute)


def month_named(text: str) -> int | None:
    """Return the month whose name `text` begins with."""
    return next((n for n, name in enumerate(_FOREIGN_MONTHS, 1) if re.match(name, text, re.IGNORECASE)), None)


def _foreign(minute: str, _: str) -> Fields:
    return 0, month_named(minute) or 0, *_numbers(minute)


def _day_first(minute: str, _: str) -> Fields:
    day, year, *rest = _numbers(minute)
    return year, _MONTHS.index(minute[3:6]) + 1, day, *rest


def _compact(minute: str, _: str) -> Fields:
    year, *rest = map(int, re.findall(r"\d\d", minute))
    return 2000 + year, *rest


def _klog(minute: str, _: str) -> Fields:
    return 0, int(minute[:2]), *_numbers(minute[2:])


class Style(NamedTuple):
    pattern: str
    fields: Callable[[str, str], Fields] | None
    """None if the timestamp is only a number of seconds."""
    clock: Literal["wall", "uptime"] = "wall"
    syslog: bool = False
    """A host and a program usually follow."""


STYLES = (
    Style(rf"{_PRIORITY}\[?{_DAY}{_ISO}\]?(?: [A-Z]{{1,3}}[SD]?T(?= \S+ \S+:))?", _numeric, syslog=True),
    Style(rf"{_PRIORITY}\[?{_DAY}{_SYSLOG}( \d{{4}}(?=\]))\]", _month_first),
    # Collectors put a few fields of their own before a syslog line.
    Style(
        rf"{_PRIORITY}(?:(?:\S*\d\S*|-) (?:\S+ ){{0,3}}?)??{_DAY}{_SYSLOG}( 20\d\d(?= )|)",
        _month_first,
        syslog=True,
    ),
    Style(rf"{_PRIORITY}\[ *()(\d{{1,9}}\.\d{{3,9}})()\]", None, "uptime"),
    Style(rf"{_PRIORITY}(?:- )?()(1\d{{9}}(?:\.\d{{1,9}})?)()(?= )", None),
    Style(rf"{_PRIORITY}(\d{{6}} \d{{4}})(\d\d)()(?= )", _compact),
    Style(
        rf"{_PRIORITY}(?:\S+ ){{1,4}}\[?(\d\d[/ ]{_MONTH}[/ ]\d{{4}}[: ]\d\d:\d\d):{_SECONDS}{_ZONE}\]?",
        _day_first,
    ),
    # These two use lookahead, because the level comes before the time or is attached to it.
    Style(rf"{_PRIORITY}(?=[IWEF](\d{{4}} \d\d:\d\d):{_SECONDS}())", _klog),
    Style(
        rf"""{_PRIORITY}(?=(?:\S{{1,20}} +\[?|.{{0,200}}?\b(?:time|ts|t|timestamp)"?[=:] ?"?){_ISO})""",
        _numeric,
    ),
    Style(
        rf"{_PRIORITY}((?i:{'|'.join(_FOREIGN_MONTHS)})[a-z]?\.? {{1,2}}\d\d? \d\d:\d\d):{_SECONDS}()",
        _foreign,
        syslog=True,
    ),
)


@lru_cache(maxsize=256)
def _fields(style: int, minute: str, tail: str) -> Fields | None:
    read = STYLES[style].fields
    assert read is not None
    year, month, day, hour, minutes = fields = read(minute, tail)
    possible = 1 <= month <= 12 and 1 <= day <= 31 and hour < 24 and minutes < 60
    return fields if possible and (not year or 1970 <= year < 9000) else None


@lru_cache(maxsize=256)
def _epoch(year: int, rest: Fields, tail: str) -> float:
    month, day, hour, minutes = rest
    parts = (year, month, day, hour, minutes, 0, 0, 0, -1)
    zone = tail.strip().replace(":", "")
    if not zone or zone.isdigit():
        return time.mktime(parts)
    offset = int(zone[1:3]) * 3600 + int(zone[3:] or 0) * 60 if zone[0] in "+-" else 0
    return calendar.timegm(parts) + (offset if zone[0] == "-" else -offset)


def start_of_minute(style: int, minute: str, tail: str, latest: float) -> float | None:
    """Return None for an impossible date. If the year is missing, use the last one not after `latest`."""
    if (fields := _fields(style, minute, tail)) is None:
        return None
    stated, rest = fields[0], fields[1:]
    if stated:
        return _epoch(stated, rest, tail)
    bound = time.gmtime(latest + 86400)  # No time zone is a full day ahead of UTC.
    newest = bound.tm_year - (rest[:2] > (bound.tm_mon, bound.tm_mday))
    for year in newest, newest - 1:
        if 1970 <= year < 9000 and (start := _epoch(year, rest, tail)) <= latest:
            return start
    return None


def latest_plausible(previous: float | None, written: float) -> float:
    """Return the upper bound for a timestamp with no year: half a year after the previous one.

    For the first timestamp it is the time the file was written, plus a day to allow for time zones.
    """
    return written + 86400 if previous is None else previous + _YEAR / 2
