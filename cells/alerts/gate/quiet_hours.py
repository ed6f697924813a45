"""Quiet hours and the digest time in the operator's time zone, correct across daylight saving changes."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import count
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_TIME = r"\s*([01]?\d|2[0-3]):([0-5]\d)\s*"


def zone_named(name: str | None) -> tzinfo | None:
    """None stands for the machine's own zone."""
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write one such as Europe/Berlin") from None


def time_of_day(text: str) -> time:
    if not (found := re.fullmatch(_TIME, text)):
        raise ValueError(f"{text!r} is not a time of day; write one such as 09:00")
    return time(int(found[1]), int(found[2]))


def hours_of_day(text: str) -> tuple[time, time]:
    parts = re.split("[-\u2013]", text)
    if len(parts) != 2 or time_of_day(parts[0]) == time_of_day(parts[1]):
        raise ValueError(f"{text!r} is not a range of hours; write one such as 22:00-07:00")
    return time_of_day(parts[0]), time_of_day(parts[1])


def _local(at: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(at, UTC).astimezone(zone)


def end_of_quiet(hours: tuple[time, time], zone: tzinfo | None, at: float) -> float:
    """Return the first time, from `at` on, that is outside the quiet hours."""
    return _first_minute_after_quiet(hours, zone, int(at // 60)) * 60 if _is_quiet(hours, zone, at) else at


@lru_cache(maxsize=64)
def _first_minute_after_quiet(hours: tuple[time, time], zone: tzinfo | None, minute: int) -> int:
    """Step through real minutes, so that a skipped or repeated hour needs no special case."""
    return next(each for each in count(minute) if not _is_quiet(hours, zone, each * 60))


def _is_quiet(hours: tuple[time, time], zone: tzinfo | None, at: float) -> bool:
    (start, end), shown = hours, _local(at, zone).time()
    return start <= shown < end if start < end else shown >= start or shown < end


def next_time(of_day: time, zone: tzinfo | None, after: float) -> float:
    today = _local(after, zone).date()
    moments = (datetime.combine(today + timedelta(days), of_day, zone).timestamp() for days in range(3))
    return next(moment for moment in moments if moment > after)
