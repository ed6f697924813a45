"""Reading keyed cells' timers, which may not fit in memory, from disk and from uncommitted batches."""

from collections.abc import Iterator

from colony.ledger.committer import Committer
from colony.ledger.database import Database
from colony.ledger.records import Address, TimerRecord

TimerPosition = tuple[float, int, str, str]
"""A timer's due time, node, key and name. Timers are in this order."""

_COLUMNS = ", ".join(TimerRecord.__struct_fields__)


class KeyTimers:
    def __init__(self, database: Database, committer: Committer) -> None:
        self._database = database
        self._committer = committer

    def of(self, address: Address, pattern: str = "") -> dict[str, TimerRecord]:
        """Return a key's timers whose names begin with `pattern`."""
        found: dict[str, TimerRecord | None] = {}
        for batch in self._committer.unwritten:
            found = batch.timers.get(address, {}) | found
            if address[0] in batch.emptied:
                break
        else:
            sql = f"SELECT name, {_COLUMNS} FROM timers WHERE node = ? AND key = ? AND name BETWEEN ? AND ?"
            rows = self._database.read_now(sql, *address, pattern, f"{pattern}\U0010ffff")
            found = {name: TimerRecord(*timer) for name, *timer in rows} | found
        return {name: timer for name, timer in found.items() if timer and name.startswith(pattern)}

    def page(
        self, after: TimerPosition, limit: int
    ) -> tuple[list[tuple[TimerPosition, TimerRecord]], TimerPosition | None]:
        """Return the timers after a position, and the position that the page ends at, or None at the end."""
        rows = self._database.read_now(
            f"""SELECT node, key, name, {_COLUMNS} FROM timers INDEXED BY timers_of_keys
                WHERE key <> '' AND (due, node, key, name) > (?, ?, ?, ?)
                ORDER BY due, node, key, name LIMIT ?""",
            *after,
            limit,
        )
        found: dict[tuple[int, str, str], TimerRecord | None] = {
            row[:3]: TimerRecord(*row[3:]) for row in rows
        }
        last = (rows[-1][3], *rows[-1][:3]) if len(rows) == limit else None
        for batch in reversed(self._committer.unwritten):
            found = {name: timer for name, timer in found.items() if name[0] not in batch.emptied}
            found |= _of_keys(batch.timers)
        placed = (((timer.due, *name), timer) for name, timer in found.items() if timer)
        return [(place, x) for place, x in placed if after < place and (last is None or place <= last)], last


def _of_keys(
    timers: dict[Address, dict[str, TimerRecord | None]],
) -> Iterator[tuple[tuple[int, str, str], TimerRecord | None]]:
    for (node, key), changed in timers.items():
        if key:
            yield from (((node, key, name), timer) for name, timer in changed.items())
