"""Who reports a node, who may relaunch it, and when. No I/O, no lock and no election: the order is fixed."""

import math
from collections.abc import Collection, Sequence

from colony import backoff

DAY = 86400.0


def successor(ring: Sequence[str], node: str) -> str:
    return ring[(ring.index(node) + 1) % len(ring)]


def must_report(ring: Sequence[str], node: str, other: str, alive: Collection[str]) -> bool:
    """In a ring only the nearest living predecessor reports a node, so the operator gets one alert."""
    if other not in ring:
        return True
    while (node := successor(ring, node)) != other:
        if node in alive:
            return False
    return True


def recent(relaunches: Sequence[float], now: float) -> list[float]:
    """Return the last day's relaunches. A recovery does not reset them, so a crash loop is capped too."""
    return [min(at, now) for at in relaunches if now - at < DAY]


def may_relaunch(relaunches: Sequence[float], first_wait: float, cap: int, now: float) -> bool:
    if len(relaunches) >= cap:
        return False
    return not relaunches or now - relaunches[-1] >= backoff(len(relaunches), first_wait, math.inf)
