"""Access to the archive's tables for one turn, with size accounting and retention by age and size."""

from collections import defaultdict
from typing import Any, TypeVar

from msgspec import msgpack

from cells.watch.archive.rows import (
    ARRIVALS,
    DAY,
    GAUGE_HOURS,
    GAUGES,
    HOURS,
    LOGS,
    MORE,
    PAGES,
    READERS,
    TOLD,
    TRACKS,
    RetentionBatch,
)
from colony import Context, State, Table

RowT = TypeVar("RowT")

MORE_DAYS = 3
_BY_HOUR: dict[str, Table[Any]] = {table.name: table for table in (MORE, HOURS, GAUGE_HOURS)}
_HISTORIES: tuple[Table[Any], ...] = TRACKS, PAGES, GAUGES, LOGS, READERS, TOLD
_KEYS_PER_BATCH = 200
_ROWS_PER_SWEEP = 128


class ArchiveState(State):
    sizes: dict[str, int] = {}
    """The bytes of each table."""
    age: float = 0.0
    """How long the archive has run. A pause or a jump of the clock counts as a day at most."""
    clock: float | None = None
    arrivals: int = 0
    gauges: int = 0
    patrols: int = 0
    swept: dict[str, str] = {}
    """For each table of histories, the last key that was checked for age."""
    swept_at: float = 0.0
    batches: int = 0
    """How many batches are buffered."""
    waiting: int = 0
    """How many lines and samples they hold."""
    waiting_since: float = 0.0

    def tick(self, now: float) -> None:
        self.age += min(max(now - (now if self.clock is None else self.clock), 0), DAY)
        self.clock = now


class ArchiveStore:
    """A row that `edit` returns or `add` takes may be changed in place until `save`."""

    def __init__(self, ctx: Context[ArchiveState], days: int, size: float) -> None:
        self.usage, self.days = ctx.state, days
        self._ctx, self._size = ctx, size
        self._edited: dict[tuple[str, str], tuple[Table[Any], Any, int]] = {}

    async def get(self, table: Table[RowT], key: str) -> RowT | None:
        return await self._ctx.table(table).get(key)

    async def between(
        self, table: Table[RowT], low: str, high: str, limit: int, reverse: bool = False
    ) -> list[RowT]:
        """Return up to `limit` rows whose keys lie between the two."""
        rows, after, page = list[RowT](), high if reverse else low, 16
        while (page := min(2 * page, 512, limit - len(rows))) > 0:
            found = await self._ctx.table(table).scan(after=after, limit=page, reverse=reverse)
            inside = [row for row in found if low < _key(table, row) < high]
            rows += inside
            if len(inside) < page:
                break
            after = _key(table, inside[-1])
        return rows

    async def first(self, table: Table[RowT], limit: int, after: str = "") -> list[RowT]:
        return await self._ctx.table(table).scan(after=after, limit=limit)

    async def edit(self, table: Table[RowT], key: str) -> RowT | None:
        if known := self._edited.get((table.name, key)):
            row: RowT = known[1]
            return row
        if (stored := await self.get(table, key)) is not None:
            self._edited[table.name, key] = table, stored, _bytes(key, stored)
        return stored

    def add(self, table: Table[RowT], row: RowT) -> RowT:
        self._edited[table.name, _key(table, row)] = table, row, 0
        return row

    def save(self) -> None:
        made = defaultdict[tuple[str, str], list[str]](list)
        for (name, key), (table, row, before) in self._edited.items():
            self._ctx.table(table).put(row)
            self._count(table, _bytes(key, row) - before)
            if not before and name in _BY_HOUR:
                made[key[:8], name].append(key)
        self._edited.clear()
        for (_, name), keys in sorted(made.items()):
            for start in range(0, len(keys), _KEYS_PER_BATCH):
                self.usage.arrivals += 1
                key = f"{_queue(name)}{self.usage.arrivals:012d}"
                arrival = RetentionBatch(key, self.usage.age, name, keys[start : start + _KEYS_PER_BATCH])
                self._ctx.table(ARRIVALS).put(arrival)
                self._count(ARRIVALS, _bytes(key, arrival))

    async def trim(self) -> None:
        """Histories may use half of the size limit. Of the rest, busy hours' extra lines expire first."""
        usage = self.usage
        if usage.age - usage.swept_at >= DAY / 24:
            usage.swept_at = usage.age
            for table in _HISTORIES:
                await self._sweep(table, over_limit=False)
        while sum(usage.sizes.get(table.name, 0) for table in _HISTORIES) > self._size / 2:
            largest = max(_HISTORIES, key=lambda table: usage.sizes.get(table.name, 0))
            await self._sweep(largest, over_limit=True)
        await self._drop_oldest(_queue(MORE.name), min(MORE_DAYS, self.days))
        await self._drop_oldest(_queue(HOURS.name), self.days)

    async def _drop_oldest(self, queue: str, days: int) -> None:
        after = queue
        while (found := await self.first(ARRIVALS, 1, after)) and found[0].key.startswith(queue):
            arrival, table = found[0], _BY_HOUR[found[0].table]
            if self.usage.age - arrival.filed <= days * DAY and sum(self.usage.sizes.values()) <= self._size:
                return
            for key in arrival.keys:
                if (row := await self.get(table, key)) is not None:
                    self._delete(table, row)
            self._delete(ARRIVALS, arrival)
            after = arrival.key

    async def _sweep(self, table: Table[Any], over_limit: bool) -> None:
        """Delete the expired ones among the next rows, and their stalest quarter too if `over_limit`."""
        rows = await self.first(table, _ROWS_PER_SWEEP, self.usage.swept.get(table.name, ""))
        if not rows and not (rows := await self.first(table, _ROWS_PER_SWEEP)):
            self.usage.sizes[table.name] = 0
        self.usage.swept[table.name] = _key(table, rows[-1]) if len(rows) == _ROWS_PER_SWEEP else ""
        for index, row in enumerate(sorted(rows, key=lambda row: row.filed)):
            if self.usage.age - row.filed > self.days * DAY or (over_limit and index <= len(rows) // 4):
                self._delete(table, row)

    def _delete(self, table: Table[RowT], row: RowT) -> None:
        self._ctx.table(table).delete(key := _key(table, row))
        self._count(table, -_bytes(key, row))
        self.usage.gauges -= table.name == GAUGES.name

    def _count(self, table: Table[Any], change: int) -> None:
        self.usage.sizes[table.name] = self.usage.sizes.get(table.name, 0) + change


def _queue(table: str) -> str:
    return "more " if table == MORE.name else "rest "


def _key(table: Table[RowT], row: RowT) -> str:
    key: str = getattr(row, table.key or "")
    return key


def _bytes(key: str, row: object) -> int:
    return len(key) + len(msgpack.encode(row))
