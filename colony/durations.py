"""Lengths of time as people write them in params: `90s`, `5m`, `1h30m`."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|[smhdw]) ?"


def seconds(duration: str) -> float:
    """Return the seconds in a duration such as `250ms`, `5m` or `1h30m`, or raise `ValueError`."""
    if not re.fullmatch(f"(?:{_PART}){{1,6}}", duration.strip()):
        raise ValueError(
            f"{duration!r} is no duration; write a number and a unit, as in 30s, 5m, 1h30m or 2d"
        )
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_PART, duration))
