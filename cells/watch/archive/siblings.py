"""Detect that one instance of a program, or the program on one host, behaves unlike the others."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cells.watch.archive.line_kinds import wording_of
from cells.watch.archive.overdue_lines import Uptime
from cells.watch.archive.rows import KindHistory
from cells.watch.reading.message_shapes import Level
from cells.watch.sentinel.flags import NO_SERVICE

LEAST_SIBLINGS = 3
LEAST_ERRORS, ERROR_HOURS, ERROR_FACTOR = 10, 3, 10
LEAST_LINES, RATE_FACTOR = 100, 4
_MAX_ALIKE_RATIO = 2
_INSTANCE = re.compile(r"@.+|[-_.]\d{1,3}$")
_NUMBER = re.compile(r"\d{1,3}(?=[^/]*$)")


class SiblingOutlier(NamedTuple):
    track: KindHistory
    """Its commonest error, or else its commonest line."""
    name: str
    errors: bool
    lines: int
    others: list[int]
    """What each sibling had. All are of the last 24 hours."""


@dataclass
class _Member:
    name: str
    up: int
    """The hours of the last 24 in which its host was on."""
    tracks: list[KindHistory] = field(default_factory=list)

    def counts(self, last: int, errors: bool) -> Counter[int]:
        """Return the lines in the 24 hours up to `last`, by their index in `tracks`."""
        hours = range(last - 23, last + 1)
        chosen = ((n, x) for n, x in enumerate(self.tracks) if (x.level >= Level.SUSPECT) == errors)
        return +Counter({n: sum(x.hours.get(hour, 0) for hour in hours) for n, x in chosen})


def unlike(tracks: list[KindHistory], uptimes: dict[str, Uptime], now: int) -> Iterator[SiblingOutlier]:
    groups = defaultdict[tuple[str, ...], dict[str, _Member]](dict)
    up = {host: sum(now - 24 < hour <= now for hour in each.hours) for host, each in uptimes.items()}
    for track in tracks:
        for group, name in _groups_of(track) if up.get(track.host, 0) >= 12 else ():
            groups[group].setdefault(name, _Member(name, up[track.host])).tracks.append(track)
    for group, named in groups.items():
        if len(named) >= LEAST_SIBLINGS and (members := _alike(list(named.values()), now)):
            # Numbered instances share one load. Hosts, and instances with names, each have their own.
            shares_load = group[0] != "host" and all(
                re.search(r"[^a-z]\d+(?:\.log)?$", x.name) for x in members
            )
            if found := _by_errors(members, now) or _by_rate(members, now, shares_load):
                yield found


def _groups_of(track: KindHistory) -> Iterator[tuple[tuple[str, ...], str]]:
    if _INSTANCE.search(track.program):
        yield ("instance", track.host, _INSTANCE.sub("", track.program)), track.program
    elif _NUMBER.search(track.log):
        yield ("log", track.host, track.program, _NUMBER.sub("", track.log)), track.log.rpartition("/")[2]
    if track.host and track.program not in NO_SERVICE:
        yield ("host", track.program), track.host


def _alike(members: list[_Member], now: int) -> list[_Member]:
    """Return the members that are active, and mostly write lines that most of the others write."""
    counts = [each.counts(now, errors=False) for each in members]
    wordings = [
        {wording_of(x.tracks[n].kind) for n in lines} for x, lines in zip(members, counts, strict=True)
    ]
    spread, alike = Counter(wording for each in wordings for wording in each), []
    for member, lines in zip(members, counts, strict=True):
        shared = sum(
            x for n, x in lines.items() if spread[wording_of(member.tracks[n].kind)] > len(members) / 2
        )
        is_settled = min(min(each.hours) for each in member.tracks) <= now - 23
        if is_settled and (2 * shared > lines.total() or (not lines and member.counts(now, errors=True))):
            alike.append(member)
    return alike if len(alike) >= LEAST_SIBLINGS else []


def _by_errors(members: list[_Member], now: int) -> SiblingOutlier | None:
    *rest, worst = sorted(members, key=lambda each: each.counts(now, errors=True).total())
    errors, others = worst.counts(now, errors=True), [x.counts(now, errors=True).total() for x in rest]
    hours = {hour for n in errors for hour in worst.tracks[n].hours if now - 24 < hour <= now}
    # A sibling that does more of the work may have more of the errors.
    busiest = max(1, *(each.counts(now, errors=False).total() for each in rest))
    load = max(worst.counts(now, errors=False).total() / busiest, 1)
    if errors.total() < max(LEAST_ERRORS, ERROR_FACTOR * max(others)) * load or len(hours) < ERROR_HOURS:
        return None
    return SiblingOutlier(worst.tracks[errors.most_common(1)[0][0]], worst.name, True, errors.total(), others)


def _by_rate(members: list[_Member], now: int, shares_load: bool) -> SiblingOutlier | None:
    def rate(member: _Member) -> float:
        return member.counts(now, errors=False).total() * 24 / member.up

    ranked = sorted(members, key=rate)
    for outlier, rest in (ranked[-1], ranked[:-1]), (ranked[0], ranked[1:]):
        own, low, high = rate(outlier), rate(rest[0]), rate(rest[-1])
        is_apart = own >= max(RATE_FACTOR * high, high + LEAST_LINES) or own <= min(
            low / RATE_FACTOR, low - LEAST_LINES
        )
        lines = outlier.counts(now, errors=False)
        if (
            lines
            and is_apart
            and high <= _MAX_ALIKE_RATIO * low
            and (shares_load or _is_a_change(outlier, rest, now))
        ):
            others = [each.counts(now, errors=False).total() for each in rest]
            return SiblingOutlier(
                outlier.tracks[lines.most_common(1)[0][0]], outlier.name, False, lines.total(), others
            )
    return None


def _is_a_change(outlier: _Member, rest: list[_Member], now: int) -> bool:
    """Whether it was like them a week ago or, if that is not stored, on every day up to two days ago."""
    first = min(min(each.hours) for each in outlier.tracks)
    lasts = (
        [now - 168] if first <= now - 191 else [x for x in range(now - 48, now - 168, -24) if x - 23 >= first]
    )
    pairs = [(outlier.counts(x, False).total(), rest[len(rest) // 2].counts(x, False).total()) for x in lasts]
    return bool(pairs) and all(0 < max(pair) <= _MAX_ALIKE_RATIO * min(pair) for pair in pairs)
