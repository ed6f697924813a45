"""Rate limit for repeated flags. Held flags are counted, and sent later."""

from collections.abc import Iterator

from cells.alerts.messages import Flag, Recovered, changed

REPEAT_AFTER = 600.0
_MAX_UPDATE_INTERVAL = 6 * 3600.0
_MAX_FACTS = 256


def is_update_due(since: float, last_update: float, now: float) -> bool:
    """Whether a lasting fact is due for an update. The longer it has lasted, the rarer the updates."""
    return abs(now - last_update) >= min(max(REPEAT_AFTER, (now - since) / 10), _MAX_UPDATE_INTERVAL)


class RepeatLimiter:
    """`last_sent` has when each fact was last flagged, and `held` its newest flag since, with the count."""

    def __init__(self, last_sent: dict[str, float], held: dict[str, Flag]) -> None:
        self._last_sent = last_sent
        self._held = held

    def limit(self, flag: Flag) -> Iterator[Flag]:
        name = f"{flag.key}\n{flag.fact_name}\n{flag.severity} {flag.floor}"
        if earlier := self._held.pop(name, None):
            flag = changed(flag, count=flag.count + earlier.count)
        if name in self._last_sent and abs(flag.at - self._last_sent[name]) < REPEAT_AFTER:
            self._held[name] = flag
            return
        # Keep the order, so that an older, less severe flag never arrives last.
        yield from self.flush(flag.key)
        self._last_sent.pop(name, None)
        self._last_sent[name] = flag.at
        if len(self._last_sent) > _MAX_FACTS:
            del self._last_sent[oldest := next(iter(self._last_sent))]
            if oldest in self._held:
                yield self._held.pop(oldest)
        yield flag

    def flush(self, key: str | None = None) -> Iterator[Flag]:
        for name in [name for name, flag in self._held.items() if key in (None, flag.key)]:
            yield self._held.pop(name)

    def recover(self, recovery: Recovered) -> Iterator[Flag | Recovered]:
        """Yield the held flags, then the recovery. If the fault returns, it is flagged at once."""
        yield from self.flush(recovery.key)
        for name in [name for name in self._last_sent if name.startswith(f"{recovery.key}\n")]:
            del self._last_sent[name]
        yield recovery
