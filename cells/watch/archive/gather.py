"""The `Gather` query: when a flag's run of lines began, what may have caused it, and what followed."""

from itertools import pairwise
from typing import NamedTuple

from cells.alerts.messages import Flag, Observation, summary_without_host
from cells.watch.archive import anomalies, history, queries, topics
from cells.watch.archive.anomalies import LineAnomaly
from cells.watch.archive.gauge_changes import gauge_change_of, observe_gauge
from cells.watch.archive.history import Hosts, KindWindow
from cells.watch.archive.line_kinds import OTHER, template_of, text_of, wording_of
from cells.watch.archive.messages import Gathered
from cells.watch.archive.relatedness import terms_of
from cells.watch.archive.rows import (
    DAY,
    HOUR,
    HOURS,
    TRACKS,
    ArchivedLine,
    KindHour,
    bounded,
    hour_of,
    key_of_hour,
)
from cells.watch.archive.store import ArchiveStore
from cells.watch.archive.suspects import SAME_MOMENT, Candidate, SuspectContext, rank
from cells.watch.messages import Lines
from cells.watch.reading.message_shapes import Level, mentions_error
from cells.watch.reading.records import ParserState, read_records

LOOKBACK = DAY
RUN_GAP = 3 * HOUR
"""Lines like the flag's with no longer pause between them are one run."""
AFTERMATH = 600.0
MAX_TIMELINE = 12
_EXITS = "exit", "crash_loop", "job_failed", "oom_kill"
_MAX_HOURS, _MAX_KINDS, _MAX_ROUTINE, _MAX_LINES = 1600, 200, 120, 240


class _FlagRun(NamedTuple):
    """The lines like a flag's."""

    onset: float
    lines: list[Observation] = []
    """The first and the latest."""
    total: int = 0
    hour: KindHour | None = None


async def gather(store: ArchiveStore, flag: Flag) -> Gathered:
    at, hosts = bounded(flag.at), await history.hosts_like(store, flag.host)
    quoted = read_records(
        ParserState(), Lines(flag.source, 0, [x.text for x in flag.quotes[-12:]], at, live=False)
    )
    texts = {quote.line: text_of(x) for quote, x in zip(flag.quotes[-12:], quoted, strict=True)}
    text = texts.get(flag.line) or flag.summary
    hours = await history.hours_between(store, at, at + AFTERMATH, _MAX_HOURS // 2, hosts)
    like = Observation(at, flag.file or flag.source, flag.line, text, host=flag.host)
    run = await _run_of(store, await queries.locate(store, like, hours), at, hosts)
    # A loop's first line may have been another program's, of another template.
    run = run._replace(onset=min([run.onset, *(x.at for x in quoted if 0 <= at - x.at <= LOOKBACK)]))
    since = run.onset - LOOKBACK
    if (onset := hour_of(run.onset)) < hour_of(at):
        hours += await history.hours_between(store, since, run.onset, _MAX_HOURS - len(hours), hosts)
        if onset < hour_of(at) - 1:
            hours += await history.hours_between(store, at - HOUR, at - HOUR, _MAX_HOURS // 8, hosts)
    else:
        hours += await history.hours_between(store, since, at - HOUR, _MAX_HOURS - len(hours), hosts)
    own = queries.family_of(run.hour) if run.hour else "none"
    windows = [x for x in history.windows_of(hours).values() if not x.kind.startswith(own)]
    covered = len({each.number for each in hours if each.number <= onset})
    candidates, followed = await _unusual_lines(store, windows, covered, hosts.watched, run.onset, at)
    gauges, own_gauges = await _gauges(store, flag, run.onset) if hosts.has_gauges else ([], [])
    suspects = rank(_context_of(flag, text, list(texts.values()), run.onset), [*candidates, *gauges])
    timeline = {(x.source, x.line, x.at, x.text): x for x in (*(x.observation for x in suspects), *run.lines)}
    for each in (*own_gauges[:1], *followed):
        if len(timeline) < MAX_TIMELINE:
            timeline.setdefault((each.source, each.line, each.at, each.text), each)
    return Gathered(sorted(timeline.values(), key=lambda each: (each.at, each.line)), suspects, run.total)


def _context_of(flag: Flag, text: str, quoted: list[str], onset: float) -> SuspectContext:
    terms = terms_of(" ".join(dict.fromkeys([text, summary_without_host(flag), *quoted]))[:1500])
    lowered = text.lower()
    if flag.kind.startswith("new_") and topics.matches(topics.HARMLESS, lowered):
        is_trouble = False
    else:
        is_trouble = (
            flag.kind != "new_template" or mentions_error(text) or topics.matches(topics.FAULT, lowered) > 0
        )
    lines = frozenset((flag.file or flag.source, each.line) for each in flag.quotes if each.line)
    return SuspectContext(terms, onset, is_trouble, flag.kind in _EXITS, lines)


async def _run_of(store: ArchiveStore, hour: KindHour | None, at: float, hosts: Hosts) -> _FlagRun:
    if hour is None:
        return _FlagRun(at)
    tracks = await queries.alike(store, hour)
    count = sum(sum(each.hours.values()) for each in tracks)
    numbers = sorted({n for each in tracks for n in each.hours if n <= hour.number} | {hour.number})
    first = next((b for b, a in pairwise(numbers[::-1]) if (b - a) * HOUR > RUN_GAP), numbers[0])
    keys = [key_of_hour(n, x.host, x.kind) for x in tracks for n in {first, hour.number} if n in x.hours]
    rows = [row for key in keys if (row := await store.get(HOURS, key))] or [hour]
    lines = [(line, row) for row in rows for line in row.lines]
    start, row = min(lines, key=lambda each: (each[0].at, each[0].number))
    end, last_row = max(lines, key=lambda each: (each[0].at, each[0].number))
    latest = last_row.observe(end, f"the latest of {count:,} like it" if count > 1 else "the flagged line")
    # A routine line has no onset, and a burst of it is found by the flag.
    is_routine = len(numbers) >= 6 and (at - start.at > 2 * DAY or start.at - hosts.watched < RUN_GAP)
    if is_routine or start is end:
        return _FlagRun(at, [latest], count, hour)
    note = "the first like it" + ("" if first == numbers[0] else " of this run")
    return _FlagRun(min(start.at, at), [row.observe(start, note), latest], count, hour)


async def _unusual_lines(
    store: ArchiveStore, windows: list[KindWindow], hours: int, first_seen: float, onset: float, at: float
) -> tuple[list[Candidate], list[Observation]]:
    """Return the candidates for a cause, and the new lines that came after the onset."""
    found, followed = list[tuple[KindWindow, LineAnomaly, bool]](), list[Observation]()
    windows.sort(key=lambda each: min(abs(onset - each.lines[0].at), abs(onset - each.lines[-1].at)))
    frequent = [each for each in windows if anomalies.is_frequent(each, hours)][:_MAX_ROUTINE]
    for window in [each for each in windows if not anomalies.is_frequent(each, hours)][:_MAX_KINDS]:
        if (track := await store.get(TRACKS, window.kind)) is None or track.frame:
            continue
        if (anomaly := anomalies.novelty(window, track, first_seen, at + AFTERMATH)) is None:
            frequent.append(window)
            continue
        if anomaly.lines[0].at >= onset and anomaly.weight > -4:
            followed.append(window.observe(anomaly.lines[0], f"followed; {anomaly.note}"))
        if anomaly := anomalies.novelty(window, track, first_seen, at + 1):
            found.append((window, anomaly, False))
            if climb := anomalies.climb(window, onset):
                found.append((window, climb._replace(weight=max(climb.weight, anomaly.weight + 0.5)), True))
    for window in frequent[: _MAX_ROUTINE * 3 // 2]:
        if climb := anomalies.climb(window, onset):
            found.append((window, climb, True))
        if anomalies.burst(window, None, first_seen, onset):
            anomaly = anomalies.burst(window, await store.get(TRACKS, window.kind), first_seen, onset)
        elif not (anomaly := anomalies.stopped(window, onset)):
            lines = [each for each in window.lines if 0 <= onset - each.at <= 120][-1:]
            anomaly = LineAnomaly(anomalies.ROUTINE, "routine", lines) if lines else None
        found += [(window, anomaly, False)] if anomaly else []
    found.sort(key=lambda each: -each[1].weight)
    candidates, spare = list[Candidate](), _MAX_LINES - len(found)
    for window, anomaly, is_amount in found[:_MAX_LINES]:
        lines = await _lines_to_quote(store, window, anomaly, onset, spare)
        spare -= len(lines) - 1
        last = max((x.at for x in anomaly.lines if x.at <= onset), default=onset)
        for line in lines:
            began = window.lines[0].at if is_amount else anomaly.lines[0].at if anomaly.ongoing else line.at
            seen, kind = window.observe(line, anomaly.note), window.kind
            kind += str(line.number) if wording_of(kind) == OTHER else ""
            times = began, last if anomaly.ongoing else line.at
            candidates.append(
                Candidate(seen, anomaly.weight, kind, template_of(kind), window.level, *times, is_amount)
            )
    return candidates, sorted(followed, key=lambda each: (each.at, each.line))[:4]


async def _lines_to_quote(
    store: ArchiveStore, window: KindWindow, anomaly: LineAnomaly, onset: float, spare: int
) -> list[ArchivedLine]:
    """Return the first line, and others that differ: one of many upgrades may be the one that matters."""
    lines = list(anomaly.lines)
    if anomaly.ongoing or spare <= 0:
        return lines[:1]
    for hour in [each for each in window.hours if each.has_more and len(lines) > 1][-2:]:
        lines += await history.lines_of(store, hour)
    before = [each for each in lines[1:] if each.at <= onset + SAME_MOMENT and each.text != lines[0].text]
    return [lines[0], *list({each.text: each for each in before}.values())[-min(spare, 40) :]]


async def _gauges(store: ArchiveStore, flag: Flag, onset: float) -> tuple[list[Candidate], list[Observation]]:
    """Return the gauges that moved or are full, and separately the flag's own gauges."""
    candidates, own = [], []
    for series in await history.series_between(store, onset - LOOKBACK - 6 * HOUR, onset):
        if (move := gauge_change_of(series.times, series.values, onset + SAME_MOMENT)) is None:
            continue
        seen = observe_gauge(series, move)
        is_full = "percent" in series.name and series.values[move.end] >= 95
        if series.source == flag.source and (flag.kind != "anomaly" or series.name == flag.subject):
            own += [seen] if move.strength >= 0.3 else []
        elif move.strength >= 0.3 or is_full:
            weight, name = -3.8 + 2.5 * move.strength + is_full, f"{series.source} {series.name}"
            began = series.times[move.start]
            candidates.append(Candidate(seen, weight, name, name, Level.PLAIN, began, seen.at, True))
    return sorted(candidates, key=lambda each: -each.weight)[:20], own
