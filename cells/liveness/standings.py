"""Decide from its signs of life whether a node is alive, silent or unknown. No I/O.

The freshest sign wins. So a sign that is set up wrongly can keep a dead node looking alive for as long as it
keeps changing, but can never make a working node look dead.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

Standing = Literal["alive", "silent", "unknown"]


class Seen(NamedTuple):
    at: float
    """When the node last did work, by our clock, as estimated from this sign."""
    mark: str
    """The sign's raw value. Any change in it counts as work, whatever the other clock says."""


class Unreadable(NamedTuple):
    why: str
    gone: bool = False
    """The host refused the connection. If the sign has been read before, this counts as a reading."""


class Sign(Struct, frozen=True):
    setting: str
    """A digest of where it is read from. What was learnt under another setting does not count."""
    at: float | None = None
    mark: str = ""
    readable: bool = False
    note: str = ""


def update_sign(before: Sign | None, setting: str, reading: Seen | Unreadable, now: float) -> Sign:
    known = before if before and before.setting == setting and before.at is not None else None
    if isinstance(reading, Unreadable):
        at, mark = (known.at, known.mark) if known else (None, "")
        return Sign(setting, at, mark, reading.gone and known is not None, reading.why)
    # A time in the future counts as now, and then ages like any other.
    at = min(reading.at, now) if known is None else known.at if known.mark == reading.mark else now
    return Sign(setting, min(max(at or 0, 0), now), reading.mark, True)


def last_work(signs: Mapping[str, Sign]) -> float | None:
    return max((sign.at for sign in signs.values() if sign.at is not None), default=None)


def standing_of(signs: Mapping[str, Sign], silence: float, now: float) -> Standing:
    if (last := last_work(signs)) is not None and now - last <= silence:
        return "alive"
    return "silent" if any(sign.readable for sign in signs.values()) else "unknown"
