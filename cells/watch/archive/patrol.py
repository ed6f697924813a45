"""The daily patrol: find anomalies that nothing flagged, and flag each once while it lasts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import anyio.lowlevel

from cells.alerts.incident_keys import source_key
from cells.alerts.messages import Flag, Quote
from cells.text import figure, short_line, span
from cells.watch.archive import overdue_lines, siblings
from cells.watch.archive.amounts import amounts_in
from cells.watch.archive.drift import LEAST_DAYS, Drift, Measure, drift_of, measure_of
from cells.watch.archive.history import MAX_LOGS
from cells.watch.archive.ingest import MAX_GAUGES
from cells.watch.archive.line_kinds import OTHER, template_of, wording_of
from cells.watch.archive.overdue_lines import Uptime
from cells.watch.archive.rows import (
    GAUGES,
    HOUR,
    LOGS,
    MAX_TEXT,
    TOLD,
    TRACKS,
    GaugeHistory,
    KindHistory,
    LogActivity,
    ReportedAnomaly,
    bounded,
    hour_of,
    name_of,
)
from cells.watch.archive.store import ArchiveStore
from cells.watch.reading.message_shapes import Level
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.flags import key_of
from cells.watch.sentinel.noise import is_noise
from colony.words import counted

MAX_FLAGS = 8
_MAX_TRACKS = 50_000
_MISSED_PATROLS = 3
"""An anomaly has ended once this many patrols in a row have not found it."""


class _PatrolFinding(NamedTuple):
    priority: float
    name: str
    flag: Flag


async def patrol(store: ArchiveStore, at: float) -> list[Flag]:
    at, found = bounded(at), list[_PatrolFinding]()
    now, logs = hour_of(at), await store.first(LOGS, MAX_LOGS)
    uptimes, written = _uptimes(logs, now), {(each.log, each.host): _active_hours(each, now) for each in logs}
    tracks = await store.between(TRACKS, "", "~", _MAX_TRACKS)
    tracks = [x for x in tracks if x.latest.number and not x.frame and not is_noise(_record(x))]
    related = defaultdict[tuple[str, str, str], list[KindHistory]](list)
    for track in (each for each in tracks if len(each.hours) > 1):
        for name in track.program, track.kind[:16]:
            related[track.log, track.host, name].append(track)
    for track in tracks:
        if len(track.hours) >= 4 and (uptime := uptimes.get(track.host)):
            alike = (
                x for name in (track.program, track.kind[:16]) for x in related[track.log, track.host, name]
            )
            found += _stopped(track, written.get((track.log, track.host), range(0)), uptime, alike, at)
            found += _drifting(track, uptime, at)
            await anyio.lowlevel.checkpoint()
    for gauge in await store.first(GAUGES, MAX_GAUGES):
        found += _drifting_gauge(gauge, at)
    found += [_sibling_outlier(each, at) for each in siblings.unlike(tracks, uptimes, now)]
    return await _unreported(store, found)


async def _unreported(store: ArchiveStore, found: list[_PatrolFinding]) -> list[Flag]:
    """Flag what is not yet reported. One incident's anomalies of one kind share a flag.

    For example, all the lines of a job stop together.
    """
    store.usage.patrols += 1
    number, flags = store.usage.patrols, dict[tuple[str, str], Flag]()
    for _, name, flag in sorted(found, key=lambda each: (-each.priority, each.name)):
        reported = await store.edit(TOLD, name)
        if reported is None or number - reported.patrol > _MISSED_PATROLS:
            group = flag.key, flag.kind
            if group in flags and ") CMD (" in flag.summary:  # Each cron job gets its own flag.
                group = flag.key, name
            if group not in flags and len(flags) >= MAX_FLAGS:
                continue
            flags.setdefault(group, flag)
        reported = reported or store.add(TOLD, ReportedAnomaly(name))
        reported.patrol, reported.filed = number, store.usage.age
    store.save()
    return list(flags.values())


def _active_hours(log: LogActivity, now: int) -> range:
    return range(hour_of(log.first), max((hour for hour in log.hours if hour <= now), default=-1) + 1)


def _uptimes(logs: list[LogActivity], now: int) -> dict[str, Uptime]:
    hours, boots = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for log in logs:
        hours[log.host].update(hour for hour in log.hours if hour <= now)
        boots[log.host].update(map(hour_of, log.boots))
    return {host: Uptime(sorted(each), frozenset(boots[host])) for host, each in hours.items() if each}


def _stopped(
    track: KindHistory, log: range, uptime: Uptime, related: Iterator[KindHistory], at: float
) -> Iterator[_PatrolFinding]:
    if track.level >= Level.WARNING or wording_of(track.kind) == OTHER:
        return
    if late := overdue_lines.overdue(track.hours, log, uptime):
        last, slack = max(track.hours), 2 * late.period / HOUR + 1
        # An upgrade may reword a line, and a new container has a new name.
        replacements = (x for x in related if x.level < Level.WARNING and -1 <= min(x.hours) - last <= slack)
        if not any(uptime.hours[-1] - max(each.hours) <= slack for each in replacements):
            silence = span(max(at - track.latest.at, 0))
            text = f"a line that came every {span(late.period)} has not come for {silence}"
            history = f"It came {counted(sum(track.hours.values()), 'time')} in {span(late.life * HOUR)}."
            priority = 2 + 0.1 * (") CMD (" in track.latest.text) - 0.1 * ("session" in track.latest.text)
            yield _PatrolFinding(priority, *_flag(track, "routine_stopped", track.kind, text, at, history))


def _drifting(track: KindHistory, uptime: Uptime, at: float) -> Iterator[_PatrolFinding]:
    today, counts = hour_of(at) // 24, Counter[int]()
    for hour, count in track.hours.items():
        counts[hour // 24] += count
    if len(counts) <= LEAST_DAYS:
        return
    if max(counts.values()) >= 20:
        up = Counter(hour // 24 for hour in uptime.hours)
        first, whole = min(counts), 0.9 * median(up.values())
        by_day = {day: float(counts[day]) for day, hours in up.items() if day >= first and hours >= whole}
        if drift := drift_of(by_day, today, Measure.COUNT):
            text = f"the daily count of a line {_describe_drift(drift)}"
            priority = 1.5 if track.level >= Level.WARNING else 0.5
            yield _PatrolFinding(priority, *_flag(track, "slow_drift", track.kind, text, at))
    amounts = amounts_in(track.latest.text)
    for index, amount in enumerate(amounts):
        by_day = {day: x[index].mean for day, x in track.numbers.items() if len(x) == len(amounts)}
        measure = measure_of(amount.label if not amount.unit else "", amount.unit)
        if amount.is_level and (drift := drift_of(by_day, today, measure, amount.label)):
            text = f"a number {_describe_drift(drift, amount.scale, amount.unit)}"
            yield _PatrolFinding(
                _priority(drift), *_flag(track, "slow_drift", f"{track.kind} {index}", text, at)
            )


def _drifting_gauge(gauge: GaugeHistory, at: float) -> Iterator[_PatrolFinding]:
    by_day, name = {day: each.mean for day, each in gauge.days.items()}, gauge.name
    if drift := drift_of(by_day, hour_of(at) // 24, measure_of(name), name):
        summary, quote = (
            short_line(f"{name} {_describe_drift(drift)}", MAX_TEXT),
            Quote(0, f"{name} is {figure(gauge.value)}"),
        )
        kind, key = "slow_drift", source_key(gauge.source, name)
        flag = Flag(gauge.source, 0, at, kind, name, "notice", key, summary, [quote], "digest", fact=kind)
        yield _PatrolFinding(_priority(drift), f"{kind} {gauge.key}", flag)


def _priority(drift: Drift) -> float:
    return 1.0 if drift.days_left is None else 1.6 + 14 / (drift.days_left + 7)


def _describe_drift(drift: Drift, scale: float = 1.0, unit: str = "") -> str:
    first, last = (f"{figure(each / scale)}{unit}" for each in (drift.first, drift.last))
    rose = drift.last > drift.first
    text = f"{'rose' if rose else 'fell'} from {first} to {last} in {counted(drift.days, 'day')}"
    if drift.days_left is None:
        return text
    left = counted(max(round(drift.days_left), 1), "day")
    return f"{text}, and would reach {100 if rose else 0}{unit} in {left}"


def _sibling_outlier(outlier: siblings.SiblingOutlier, at: float) -> _PatrolFinding:
    low, high = min(outlier.others), max(outlier.others)
    theirs = "none" if not high else f"{high:,} each" if low == high else f"{low:,} to {high:,}"
    own = counted(outlier.lines, "error" if outlier.errors else "line")
    who = outlier.track.program if outlier.name == outlier.track.host else outlier.name
    text = f"{who} wrote {own} in a day, and its {len(outlier.others)} siblings {theirs}"
    name = name_of(outlier.track.host, outlier.track.program, outlier.name, str(outlier.errors))
    return _PatrolFinding(
        1.8 if outlier.errors else 0.8, *_flag(outlier.track, "unlike_siblings", name, text, at)
    )


def _record(track: KindHistory) -> LogRecord:
    line = track.latest
    message = line.text.partition(": ")[2] if track.program else line.text
    return LogRecord(line.number, line.at, track.host, track.program, "", 6, message, line.text)


def _flag(
    track: KindHistory, kind: str, name: str, text: str, at: float, history: str = ""
) -> tuple[str, Flag]:
    line = track.latest
    key, file = key_of(track.source, _record(track), template_of(track.kind)), line.file or track.log
    summary = short_line(f"{track.host}{': ' * bool(track.host)}{text}: {line.text}", MAX_TEXT)
    subject, quotes = track.program or line.text[:120], [Quote(line.number, line.text)]
    return f"{kind} {name}", Flag(
        *(track.source, line.number, at, kind, subject, "notice", key, summary, quotes, "digest"),
        history=history,
        file="" if file == track.source else file,
        host=track.host,
        fact=f"{kind} {name_of(name)}",
    )
