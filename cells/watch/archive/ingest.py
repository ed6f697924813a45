"""Write lines and gauge samples to the archive's tables."""

from collections import Counter, defaultdict
from typing import Any

from msgspec import structs

from cells.alerts.redaction import redact
from cells.watch.archive import line_kinds
from cells.watch.archive.amounts import amounts_in
from cells.watch.archive.rows import (
    DAY,
    GAUGE_HOURS,
    GAUGES,
    HOUR,
    HOURS,
    LOGS,
    MORE,
    PAGES,
    READERS,
    TRACKS,
    ArchivedLine,
    ArchiveReadPosition,
    ArchiveTemplatePage,
    DayStats,
    ExtraLines,
    GaugeHistory,
    GaugeHour,
    KindHistory,
    KindHour,
    LogActivity,
    Samples,
    bounded,
    hour_key,
    hour_of,
    key_of_hour,
    name_of,
)
from cells.watch.archive.store import ArchiveStore
from cells.watch.messages import Lines
from cells.watch.reading.lines import log_name
from cells.watch.reading.message_shapes import Level
from cells.watch.reading.records import LogRecord, read_records
from cells.watch.reading.tracebacks import TracebackPart
from cells.watch.sentinel.line_features import LineFeatures, features_of, level_of

FIRST_LINES = 3
"""The first lines of each kind in each hour. These and the latest are kept for the archive's `days`."""
ALL_LINES = 30
"""After this many lines of a kind in an hour, only one is kept every `SPACING` seconds."""
SPACING = 120
SAMPLE_PERIOD = 300
MAX_GAUGES = 500
_MAX_VALUE = 1e30
_MAX_BOOTS = 32
_ZEROED = bytes.maketrans(b"123456789", b"000000000")


class ArchiveWriter:
    """Writes the lines and samples of one turn. Save the store afterwards."""

    def __init__(self, store: ArchiveStore) -> None:
        self._store, self._age = store, store.usage.age
        self._names: dict[tuple[str, str, bytes], str] = {}

    async def lines(self, lines: Lines) -> None:
        store, source = self._store, lines.source[-900:]
        reader = await store.edit(READERS, source) or store.add(READERS, ArchiveReadPosition(source))
        reader.filed = self._age
        records = [each for each in read_records(reader.place, lines) if each.message]
        await self._write(source, lines.file or lines.source, records)

    async def check(self, source: str, line: ArchivedLine) -> None:
        """A failing check is stored as an error with line number 0."""
        await self._write(source[-900:], source, [LogRecord(0, line.at, "", "", "", 3, line.text, line.text)])

    async def samples(self, samples: Samples) -> None:
        store, source = self._store, samples.source
        for at, name, value in samples.values:
            if not (abs(value) < _MAX_VALUE and (gauge := await self._gauge(source, name))):
                continue
            at, key = bounded(at), hour_key(hour_of(at), name_of(source))
            row = await store.edit(GAUGE_HOURS, key) or store.add(GAUGE_HOURS, GaugeHour(key, source))
            times, values = row.series.setdefault(gauge.name, ([], []))
            if times and at // SAMPLE_PERIOD <= times[-1] // SAMPLE_PERIOD:
                times.pop(), values.pop()
            times.append(at)
            values.append(value)
            day = int(at // DAY)
            gauge.days[day] = _add_value(gauge.days.get(day), value)
            _drop_old(gauge.days, day, store.days)
            gauge.at, gauge.value, gauge.filed = at, value, self._age

    async def _gauge(self, source: str, name: str) -> GaugeHistory | None:
        store, key = self._store, name_of(source) + name_of(name)
        if (gauge := await store.edit(GAUGES, key)) or store.usage.gauges >= MAX_GAUGES:
            return gauge
        store.usage.gauges += 1
        return store.add(GAUGES, GaugeHistory(key, source, redact(name)[:120]))

    async def _write(self, source: str, file: str, records: list[LogRecord]) -> None:
        groups = defaultdict[tuple[str, str, str, int], list[LogRecord]](list)
        levels: dict[tuple[str, str, str, int], int] = {}
        log = log_name(file)
        for record, features in zip(records, features_of(records), strict=True):
            record.at = bounded(record.at)
            cache_key = (
                source,
                record.program,
                b"" if features.request else record.message.encode().translate(_ZEROED),
            )
            if features.request or (name := self._names.get(cache_key)) is None:
                name = self._names[cache_key] = await self._classify(source, record, features)
            group = record.host, line_kinds.program_of(record), name, int(record.at // HOUR)
            groups[group].append(record)
            if group not in levels or record.priority <= 4:
                levels[group] = max(levels.get(group, 0), level_of(record, features))
            if features.boot:
                boots = (await self._log(log, record)).boots
                boots[:] = [*boots, record.at][-_MAX_BOOTS:]
        for group, alike in groups.items():
            host, program, name, hour = group
            written = await self._log(log, alike[0])
            written.hours[hour] = written.hours.get(hour, 0) + len(alike)
            _drop_old(written.hours, hour, self._store.days * 24)
            kind, level = name + name_of(log, host, program), int(levels[group])
            rotated = "" if file == log else file
            row = await self._hour(KindHour(key_of_hour(hour, host, kind), log, host, level), alike, rotated)
            track = await self._store.edit(TRACKS, kind) or self._store.add(
                TRACKS,
                KindHistory(kind, source, log, host, program, row.lines[-1], frame=_is_frame(alike[0])),
            )
            self._update_history(track, row, len(alike))

    async def _classify(self, source: str, record: LogRecord, features: LineFeatures) -> str:
        if not features.request and (redacted := redact(record.message)) != record.message:
            record = structs.replace(record, message=redacted)
            [features] = features_of([record])
        store, key = self._store, f"{features.page} {source}"
        page = await store.edit(PAGES, key) or store.add(PAGES, ArchiveTemplatePage(key))
        if page.filed != self._age:
            line_kinds.forget_old(page, self._age, store.days)
        return line_kinds.classify(page, record, features, self._age, store.days)

    async def _log(self, log: str, record: LogRecord) -> LogActivity:
        store, key = self._store, name_of(log, record.host)
        row = await store.edit(LOGS, key) or store.add(LOGS, LogActivity(key, log, record.host, record.at))
        row.first, row.filed = min(row.first, record.at), self._age
        return row

    async def _hour(self, fresh: KindHour, records: list[LogRecord], file: str) -> KindHour:
        store = self._store
        row = await store.edit(HOURS, fresh.key) or store.add(HOURS, fresh)
        row.level, count = max(row.level, fresh.level), sum(row.minutes.values())
        slots = {minute * 60 // SPACING for minute in row.minutes}
        for minute, lines in Counter(int(each.at % HOUR // 60) for each in records).items():
            row.minutes[minute] = row.minutes.get(minute, 0) + lines
        for index, record in enumerate(records, count):
            slot = int(record.at % HOUR // SPACING)
            is_kept = index < ALL_LINES or slot not in slots
            if not (is_kept or record is records[-1]):
                continue
            slots.add(slot)
            line = ArchivedLine(record.at, record.line, line_kinds.text_of(record), file)
            row.lines[FIRST_LINES:] = [line]
            if is_kept and index >= FIRST_LINES:
                more = await store.edit(MORE, row.key) or store.add(MORE, ExtraLines(row.key))
                more.lines.append(line)
                row.has_more = index > FIRST_LINES
        return row

    def _update_history(self, track: KindHistory, row: KindHour, count: int) -> None:
        hour, days = row.number, self._store.days
        if hour not in track.hours and track.level < Level.ERROR:
            values, day = [each.value for each in amounts_in(row.lines[0].text)], hour // 24
            known = track.numbers.get(day)
            if values and (known is None or len(known) == len(values)):
                track.numbers[day] = [
                    _add_value(known[n] if known else None, x) for n, x in enumerate(values)
                ]
                _drop_old(track.numbers, day, days)
        track.hours[hour] = track.hours.get(hour, 0) + count
        _drop_old(track.hours, hour, days * 24)
        track.latest, track.level, track.filed = row.lines[-1], max(track.level, row.level), self._age


def _is_frame(record: LogRecord) -> bool:
    return record.indented or features_of([record])[0].part in (
        TracebackPart.FRAME,
        TracebackPart.CHAIN,
        TracebackPart.PYTHON,
    )


def _add_value(day: DayStats | None, value: float) -> DayStats:
    if day is None:
        return DayStats(1, value, value, value)
    return DayStats(day.count + 1, day.total + value, min(day.low, value), max(day.high, value))


def _drop_old(history: dict[int, Any], latest: int, length: int) -> None:
    """Drop the earliest entries once they are too old. One line with a wrong timestamp drops at most two."""
    for _ in range(2):
        if len(history) > length + 1 or 1 < abs(latest - next(iter(history))) / length < 2:
            del history[next(iter(history))]
