"""Buffering the flags from a log's backlog until the whole backlog has been read. No I/O.

After downtime a log may show a fault, and its recovery a thousand lines later. Only at the end is it known
which faults are still active and should be sent first.
"""

from collections.abc import Iterator

from msgspec import Struct

from cells.alerts.messages import Flag, Recovered, changed, weight

PAUSE = 3.0
"""A log that has sent nothing for this long has been read to its end."""
_MAX_HOLD_SECONDS = 300.0
_MAX_HELD = 200
_MAX_LIVE_AGE = 30.0
_FEW_LINES = 100


def is_live(age: float, lines: int, since_last: float) -> bool:
    """Whether a batch was read as it was written. `age` is the age of its last line.

    A log in another time zone always looks old. So a small batch that came after a wait also counts as live.
    """
    return age < _MAX_LIVE_AGE or (lines < _FEW_LINES and 0.9 <= since_last <= 60)


class Backlog(Struct):
    sources: dict[str, float] = {}
    """The logs whose backlog is still being read, each with the time of its last batch."""
    since: float = 0.0
    flags: list[Flag] = []
    recoveries: list[Recovered] = []

    def hold(self, message: Flag | Recovered, now: float) -> None:
        if not (self.flags or self.recoveries):
            self.since = now
        if isinstance(message, Recovered):
            self.end(message)
            same = (message.key, message.facts)
            self.recoveries = [*(x for x in self.recoveries if (x.key, x.facts) != same), message]
            return
        for earlier in [x for x in self.flags if (x.key, x.fact_name) == (message.key, message.fact_name)]:
            if weight(earlier) <= weight(message):
                self.flags.remove(earlier)
                message = changed(message, count=earlier.count + message.count)
        self.flags.append(message)

    def end(self, recovery: Recovered) -> None:
        """Note a recovery, which may come from another log."""
        self.flags = [changed(x, ended=recovery) if _ends(recovery, x) else x for x in self.flags]

    def is_due(self, now: float) -> bool:
        held = len(self.flags) + len(self.recoveries)
        return (
            not self.sources or held >= _MAX_HELD or (held > 0 and abs(now - self.since) >= _MAX_HOLD_SECONDS)
        )

    def release(self) -> Iterator[Flag | Recovered]:
        """Yield the faults that have ended, then the active ones, most severe and newest first."""
        flags, recoveries, self.flags, self.recoveries = self.flags, self.recoveries, [], []
        yield from recoveries
        yield from (flag for flag in flags if flag.ended)
        live = (flag for flag in flags if not flag.ended)
        yield from sorted(live, key=lambda flag: (weight(flag), flag.lasting, flag.at), reverse=True)


def _ends(recovery: Recovered, flag: Flag) -> bool:
    return flag.key == recovery.key and not flag.ended and flag.at <= recovery.at and recovery.ends(flag)
