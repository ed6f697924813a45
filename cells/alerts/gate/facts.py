"""A fact: one thing that is wrong with an incident's subject, and what the operator knows of it. No I/O."""

from typing import Literal

from msgspec import Struct

from cells.alerts.messages import RANK, Flag, weight

HOUR, DAY = 3600.0, 86400.0
Level = Literal["warning", "critical"]

STALE_AFTER: dict[Level, float] = {"critical": 1.5 * DAY, "warning": 8 * DAY}
"""An event that has not recurred for this long is past. The times allow for a daily or a weekly job."""


class Fact(Struct):
    """The flags of one incident that share a `fact_name`, and come all from logs or all from checks."""

    flag: Flag
    """The latest, with its evidence."""
    first: float
    """When it began, or began again after it was past."""
    last: float
    count: int = 0
    alerts: bool = False
    """It is worth a push: by its floor, or as the council's candidate."""
    known: Level | None = None
    """The level that the operator knows of, from a push, a digest or their own `ack`."""
    news: bool = False
    """It waits for a push."""
    unsaid: bool = False
    """It needs no push of its own, and no alert has mentioned it yet."""
    recurred: bool = False
    """It has happened again since the operator was told."""
    ended: bool = False
    eased: float | None = None
    """When it ended, or dropped below the level that the operator knows of."""
    ignored: bool = False

    @property
    def level(self) -> Level:
        """A notice that is pushed counts as a warning. A council's verdict never makes a fact critical."""
        return "critical" if self.flag.severity == "critical" and self.flag.floor == "alert" else "warning"

    @property
    def is_open(self) -> bool:
        return self.alerts and not (self.ended or self.ignored)

    def is_about(self, flag: Flag) -> bool:
        return self.flag.fact_name == flag.fact_name and bool(self.flag.line) == bool(flag.line)

    def is_stale(self, now: float) -> bool:
        return now - self.last > STALE_AFTER[self.level]

    def add(self, flag: Flag, now: float) -> None:
        self.count += flag.count
        if self.eased is not None and now - self.eased >= HOUR:
            # It has been better for long enough, so getting worse counts as news again.
            self.known, self.eased = None if self.ended else self.level, None
        # Less severe flags must not keep a more severe fact open, or they would hide its return.
        eases = not flag.count and not (self.news and self.level == "critical")
        if self.ended or eases or weight(flag) >= weight(self.flag):
            self.flag, self.last, self.ended = flag, now, False
            self.alerts |= flag.floor == "alert"
        if RANK[self.level] >= RANK[self.known]:
            self.eased = None
        elif self.eased is None:
            self.eased = now

    def end(self, now: float) -> None:
        self.ended, self.eased, self.recurred = True, now, False
