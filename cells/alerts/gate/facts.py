"""One thing that is wrong with an incident's subject, and what the operator knows of it. No I/O."""

from typing import Literal

from msgspec import Struct

from cells.alerts.messages import RANK, Flag, weight

HOUR, DAY = 3600.0, 86400.0
Level = Literal["warning", "critical"]

STILL: dict[Level, float] = {"critical": 1.5 * DAY, "warning": 8 * DAY}
"""An event that has not recurred for this long is past. Both leave slack for a daily or a weekly job."""


class Fact(Struct):
    """The flags of one incident that share a `fact_name`, and come all from logs or all from checks."""

    flag: Flag
    """The latest, with its evidence."""
    first: float
    """When it began, or began anew after it was past."""
    last: float
    count: int = 0
    alerts: bool = False
    """It is worth a push: by its floor, or as the council's candidate."""
    known: Level | None = None
    """How grave the operator knows it to be, from a push, a digest or their own `ack`."""
    news: bool = False
    """It waits for a push."""
    unsaid: bool = False
    """It asks for no push of its own, and no message has named it yet."""
    recurred: bool = False
    """It has happened again since the operator was told."""
    ended: bool = False
    eased: float | None = None
    """When it ended, or became less grave than the operator knows."""
    ignored: bool = False

    @property
    def level(self) -> Level:
        """A notice that comes as far as a push is a warning. No verdict makes anything critical."""
        return "critical" if self.flag.severity == "critical" and self.flag.floor == "alert" else "warning"

    @property
    def is_open(self) -> bool:
        return self.alerts and not (self.ended or self.ignored)

    def is_about(self, flag: Flag) -> bool:
        return self.flag.fact_name == flag.fact_name and bool(self.flag.line) == bool(flag.line)

    def is_still(self, now: float) -> bool:
        return now - self.last > STILL[self.level]

    def add(self, flag: Flag, now: float) -> None:
        self.count += flag.count
        if self.eased is not None and now - self.eased >= HOUR:
            # It has been better for long enough that to worsen is news again.
            self.known, self.eased = None if self.ended else self.level, None
        # Lesser flags must not keep a graver fact alive, or they would hide its return.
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
