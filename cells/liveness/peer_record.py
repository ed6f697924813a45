"""The stored record of each sibling, and the flags and recoveries made from it. No I/O."""

from msgspec import Struct

from cells.alerts.messages import Flag, Quote, Recovered, Severity, changed
from cells.liveness.standings import Sign, Standing, last_work
from cells.text import span

_REFRESH_SECONDS = 3600.0


class PeerRecord(Struct):
    node: str
    since: float
    """The start of the current uninterrupted period of watching."""
    looked: float = 0.0
    standing: Standing = "unknown"
    signs: dict[str, Sign] = {}
    reported: Standing | None = None
    reported_at: float = 0.0
    relaunches: list[float] = []
    gave_up: bool = False

    def report(self, watcher: str) -> Flag | None:
        """Return a flag if the standing is worse than what has been reported, or a refresh is due."""
        is_worse = self.reported not in (self.standing, "silent")
        if not is_worse and abs(self.looked - self.reported_at) < _REFRESH_SECONDS:
            return None
        self.reported, self.reported_at = self.standing if is_worse else self.reported, self.looked
        if self.reported == "unknown":
            summary = f"{self.node} is unknown: {watcher} can read no sign of it"
            return changed(self._flag("node_unknown", "warning", summary), count=int(is_worse))
        last = last_work(self.signs)
        how_long = f"for {span(self.looked - last)}" if last else "since it started"
        summary = f"{self.node} has done no work {how_long}, says {watcher}"
        return changed(self._flag("node_silent", "critical", summary), count=int(is_worse))

    def recoveries(self) -> list[Recovered]:
        return [Recovered(key, self.looked, f"{self.node} is working again", True) for key in self._close()]

    def unproven(self, now: float) -> list[Recovered]:
        summary = f"{self.node} is no longer watched"
        return [Recovered(key, now, summary, True, unproven=True) for key in self._close()]

    def _close(self) -> list[str]:
        keys = [self._key] * bool(self.reported) + [f"{self._key}#relaunch"] * self.gave_up
        self.reported, self.gave_up = None, False
        return keys

    def relaunched(self, watcher: str, how: str, now: float) -> Flag:
        summary = f"{watcher} ran its command to relaunch {self.node}: {how}"
        return Flag(
            self._key, 0, now, "relaunch", self.node, "notice", self._key, summary, [Quote(0, summary)]
        )

    def give_up(self, watcher: str) -> Flag:
        self.gave_up = True
        summary = (
            f"{watcher} has used its {len(self.relaunches)} relaunches a day, and {self.node} is still silent"
        )
        return self._flag("relaunch_cap", "warning", summary, "#relaunch")

    def evidence(self) -> dict[str, str]:
        def describe(sign: Sign) -> str:
            age = f"last work {span(self.looked - sign.at)} ago" if sign.at else "no work seen"
            return f"{age}; {'' if sign.readable else 'unreadable: '}{sign.note}" if sign.note else age

        return {name: describe(sign) for name, sign in self.signs.items()}

    @property
    def _key(self) -> str:
        return f"node:{self.node}"

    def _flag(self, kind: str, severity: Severity, summary: str, suffix: str = "") -> Flag:
        quotes = [Quote(0, f"{name}: {text}") for name, text in self.evidence().items()]
        key = self._key + suffix
        return Flag(
            self._key, 0, self.looked, kind, self.node, severity, key, summary, quotes, "alert", lasting=True
        )
