"""The council's simple queries. Their words and numbers come from a model, and may be anything."""

import math
import re

from cells.alerts.messages import Observation
from cells.text import span
from cells.watch.archive import history
from cells.watch.archive.anomalies import LONG_ABSENCE
from cells.watch.archive.gauge_changes import gauge_change_of, observe_gauge
from cells.watch.archive.history import KindWindow
from cells.watch.archive.line_kinds import is_about_one_job, template_of
from cells.watch.archive.messages import Count, Counted, Gauges, NewBefore, Search
from cells.watch.archive.rows import (
    DAY,
    HOUR,
    HOURS,
    ArchivedLine,
    KindHistory,
    KindHour,
    bounded,
    hour_key,
    hour_of,
    key_of_hour,
)
from cells.watch.archive.store import ArchiveStore
from cells.watch.reading.lines import log_name
from colony.words import counted

MAX_ANSWERS = 8
PERIODS = 12
MAX_SEARCHED = 20_000
"""The most rows that a search reads. A row is one kind of line in one hour."""
_MAX_NEAR = 3000
_MAX_KINDS = 400
_MAX_COUNTED = 400
_WORDS = re.compile(r"[a-z]{2,}").findall


def plain_words(words: str) -> list[str]:
    return [word for each in words[:400].lower().split() if (word := each.strip("\"'`,;*"))][:12]


def _range(since: float, until: float) -> tuple[float, float]:
    low, high = bounded(since), bounded(math.inf if math.isnan(until) else until)
    return min(low, high), max(low, high)


async def search(store: ArchiveStore, query: Search) -> list[Observation]:
    (since, until), words = _range(query.since, query.until), plain_words(query.words)
    hosts = await history.hosts_like(store, query.host or None)
    found: dict[str, Observation] = {}
    low, high, oldest_needed = hour_key(hour_of(since)), hour_key(hour_of(until) + 1), -1
    for _ in range(MAX_SEARCHED // 500):
        hours = await store.between(HOURS, low, high, 500, reverse=True)
        for hour in (each for each in hours if each.host in hosts.names and each.number >= oldest_needed):
            known = found.get(template := template_of(hour.kind))
            if known and hour_of(known.at) > hour.number:
                continue
            for line in reversed(await history.lines_of(store, hour)):
                text = line.text.lower()
                if since <= line.at <= until and all(word in text for word in words):
                    if not known or line.at > known.at:
                        found[template] = hour.observe(line, _count_note(hour))
                    oldest_needed = hour.number if len(found) >= MAX_ANSWERS else -1
                    break
        if len(hours) < 500 or hours[-1].number < oldest_needed:
            break
        high = hours[-1].key
    return sorted(found.values(), key=lambda each: (each.at, each.line), reverse=True)[:MAX_ANSWERS]


def _count_note(hour: KindHour) -> str:
    count = sum(hour.minutes.values())
    return f"{count:,} like it in that hour" if count > 1 else ""


async def locate(store: ArchiveStore, like: Observation, hours: list[KindHour]) -> KindHour | None:
    """Return the hour that has the line. One that was not stored lies between two of its kind that were."""
    log, number, words = log_name(like.source), hour_of(like.at), set(_WORDS(like.text[:1000].lower()))
    best, best_score = None, 0.5
    for hour in hours:
        is_near = hour.log == log and hour.number == number
        if is_near and like.line and hour.lines[0].number <= like.line <= hour.lines[-1].number:
            lines = await history.lines_of(store, hour)
            if any(each.number == like.line and abs(each.at - like.at) < 60 for each in lines):
                return hour
            is_flood = sum(hour.minutes.values()) > len(lines) and int(like.at % HOUR // 60) in hour.minutes
        else:
            is_flood = False
        own = set(_WORDS(hour.lines[0].text.lower()))
        shared = 2 * len(own & words) / (len(own) + len(words) or 1)
        if (score := shared + 0.5 * is_flood + 0.05 * is_near) > best_score:
            best, best_score = hour, score
    return best


async def count(store: ArchiveStore, query: Count) -> Counted:
    (since, until), like = _range(query.since, query.until), query.like
    at, hosts = bounded(like.at), await history.hosts_like(store, like.host or None)
    hour = await locate(store, like, await history.hours_between(store, at - HOUR, at, _MAX_NEAR, hosts))
    hour = hour or await locate(
        store, like, await history.hours_between(store, since, until, _MAX_NEAR, hosts)
    )
    if hour is None:
        return Counted()
    tracks = await alike(store, hour)
    numbers = sorted({n for each in tracks for n in each.hours if hour_of(since) <= n <= hour_of(until)})
    if not numbers:
        return Counted()
    if until - since > 2 * store.days * DAY:  # Such a long range means all stored hours.
        since, until = max(since, numbers[0] * HOUR), min(until, (numbers[-1] + 1) * HOUR)
    length, counts, last, reads = max(until - since, 1) / PERIODS, [0] * PERIODS, None, 0
    for number in reversed(numbers):
        start = number * HOUR
        is_split = (start - since) // length != (start + HOUR - 1 - since) // length
        for track in (each for each in tracks if number in each.hours):
            parts = {0: track.hours[number]}
            is_latest = last is None or hour_of(last.at) == number
            if (is_split or is_latest) and (reads := reads + 1) <= _MAX_COUNTED:
                row = await store.get(HOURS, key_of_hour(number, track.host, track.kind))
                parts = row.minutes if row else parts
                for line in await history.lines_of(store, row) if row and is_latest else ():
                    if row and since <= line.at <= until and (last is None or line.at >= last.at):
                        last = row.observe(line)
            for minute, lines in parts.items():
                if since - 60 < (began := start + 60 * minute) <= until:
                    counts[min(max(int((began - since) // length), 0), PERIODS - 1)] += lines
    return Counted(sum(counts), [(since + n * length, each) for n, each in enumerate(counts)], last)


def family_of(hour: KindHour) -> str:
    """Return the prefix that the names of similar kinds share."""
    return hour.kind[:16] if is_about_one_job(hour.lines[0].text) else template_of(hour.kind)


async def alike(store: ArchiveStore, hour: KindHour) -> list[KindHistory]:
    """Return the kinds that have lines like the hour's, in its log and on its host."""
    tracks = await history.tracks_of(store, family_of(hour))
    return [each for each in tracks if (each.log, each.host) == (hour.log, hour.host)]


async def gauges(store: ArchiveStore, query: Gauges) -> list[Observation]:
    at, words, moved = bounded(query.at), plain_words(query.words), []
    for series in await history.series_between(store, at - DAY - 6 * HOUR, at + 900):
        if all(word in f"{series.source} {series.name}".lower() for word in words):
            moves = [
                move for end in (at, at + 900) if (move := gauge_change_of(series.times, series.values, end))
            ]
            if moves:
                move = max(moves, key=lambda each: round(each.strength, 1))
                moved.append((move.strength, observe_gauge(series, move)))
    return [each for _, each in sorted(moved, key=lambda each: -each[0])[:MAX_ANSWERS]]


async def new_before(store: ArchiveStore, query: NewBefore) -> list[Observation]:
    until = bounded(query.at)
    since = bounded(until - (HOUR if math.isnan(query.seconds) else abs(query.seconds)))
    hosts = await history.hosts_like(store, query.host or None)
    hours = await history.hours_between(store, since, until, _MAX_NEAR, hosts)
    firsts: dict[tuple[str, str, str], tuple[KindWindow, ArchivedLine]] = {}
    for window in history.windows_of(hours).values():
        key, line = (
            (family_of(window.hours[0]), window.hours[0].log, window.hours[0].host),
            window.lines[0],
        )
        if key not in firsts or line.at < firsts[key][1].at:
            firsts[key] = window, line
    found = list[Observation]()
    inside = [each for each in firsts.values() if since <= each[1].at <= until]
    for window, line in sorted(inside, key=lambda each: -each[1].at)[:_MAX_KINDS]:
        hour = window.hours[0]
        tracks = await alike(store, hour)
        last = max((n for each in tracks for n in each.hours if n < hour.number), default=None)
        # In the archive's first hour, each routine line is the first of its kind.
        is_young = line.at - hosts.watched < HOUR and sum(sum(x.hours.values()) for x in tracks) > 2
        if all(each.frame for each in tracks) or (last is None and is_young):
            continue
        if last is None or line.at - last * HOUR >= LONG_ABSENCE:
            novelty = "new" if last is None else f"back after {span(line.at - last * HOUR)}"
            found.append(window.observe(line, f"{novelty}, {counted(window.count(since, until), 'time')}"))
        if len(found) == MAX_ANSWERS:
            break
    return found[::-1]
