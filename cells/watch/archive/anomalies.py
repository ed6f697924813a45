"""Find anomalies in one kind of line before a failure. Weights are log-odds."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from cells.text import span
from cells.watch.archive.amounts import Amount, amounts_in
from cells.watch.archive.history import KindWindow
from cells.watch.archive.line_kinds import OTHER, wording_of
from cells.watch.archive.rows import DAY, HOUR, ArchivedLine, KindHistory
from colony.words import counted

LONG_ABSENCE = 2 * DAY
_NEW, BURST, _RARE, _STOPPED, ROUTINE = -3.0, -2.0, -4.0, -4.5, -6.0
_LEVEL, _PLURAL, _COUNTER = -1.0, -2.4, -3.8
"""The weights of a changing number: a size or level, a count of things, and a number with no unit."""
_WARMUP_SECONDS = 1800.0
_BURST_LINES, _BURST_FACTOR = 20, 5
_POINTS = 12


class LineAnomaly(NamedTuple):
    weight: float
    note: str
    lines: Sequence[ArchivedLine]
    """Any of these may be quoted for it."""
    ongoing: bool = False
    """It went on until its last line, so its nearness to the failure is judged by that."""


def is_frequent(window: KindWindow, hours: int) -> bool:
    """Whether it is clear from these hours alone that the line is routine."""
    return hours >= 6 and len(window.hours) >= hours - 1


def novelty(window: KindWindow, track: KindHistory, first_seen: float, until: float) -> LineAnomaly | None:
    """`first_seen` is the time of the host's first line on record."""
    lines = [each for each in window.lines if each.at <= until]
    if not lines:
        return None
    first, count = lines[0], window.count(lines[0].at, until)
    took = lines[-1].at - first.at
    often = f", {counted(count, 'time')} in {span(took)}" if count > 1 and took >= 1 else ""
    earlier = sorted(hour for hour in track.hours if hour < window.hours[0].number)
    repeats = 0.7 if count >= 10 and took >= 300 else 0.0
    if wording_of(window.kind) == OTHER:  # Lines of many wordings: each may be new.
        return LineAnomaly(_NEW - 0.7, "an uncommon line", lines) if count <= 40 else None
    if not earlier:
        if first.at - first_seen >= max(_WARMUP_SECONDS, 4 * took / max(count - 1, 1) if count > 2 else 0):
            return LineAnomaly(_NEW + repeats, f"new{often}", lines, bool(repeats))
        return LineAnomaly(_NEW - 0.7, f"first on record{often}", lines) if count <= 2 or took < 600 else None
    absence = first.at - earlier[-1] * HOUR
    usual = max((b - a for a, b in pairwise(earlier)), default=0) * HOUR
    if absence >= max(LONG_ABSENCE, 1.5 * usual):
        return LineAnomaly(_NEW - 0.3 + repeats, f"back after {span(absence)}{often}", lines, bool(repeats))
    if len(window.hours) <= 3 and len(earlier) <= 0.15 * (first.at - first_seen) / HOUR:
        # A line that often appeared before without harm is less likely to be the cause now.
        weight = _RARE + (0.5 if len(earlier) <= 2 else -0.5 if len(earlier) >= 6 else 0)
        return LineAnomaly(weight, f"rare, last seen {span(absence)} earlier", lines)
    return None


def burst(
    window: KindWindow, track: KindHistory | None, first_seen: float, until: float
) -> LineAnomaly | None:
    """Compare its busiest ten minutes of the last two hours with what came before."""
    if sum(sum(each.minutes.values()) for each in window.hours[-4:]) < _BURST_LINES:
        return None
    last = KindWindow(window.hours[-4:]).minutes()
    recent = [(at, count) for at, count in last if until - 2 * HOUR < at <= until]
    peak, peak_at, inside, low = 0, 0.0, 0, 0
    for at, count in recent:
        inside += count
        while recent[low][0] <= at - 600:
            inside, low = inside - recent[low][1], low + 1
        peak, peak_at = max((peak, peak_at), (inside, recent[low][0]))
    before = int((until - 2 * HOUR) // HOUR)
    if peak < _BURST_LINES or before * HOUR - first_seen < HOUR:
        return None
    # An earlier hour's lines may have come all at once, as those of a nightly job do.
    hours = [each for each in window.hours if each.number < before]
    counts = sorted(sum(each.minutes.values()) for each in hours)
    usual = counts[len(counts) * 3 // 4] / 6 if counts else 0
    if peak < _BURST_FACTOR * max(usual, 1) or any(max(each.minutes.values()) * 2 > peak for each in hours):
        return None
    began = next(at for at, count in recent if at >= peak_at or count >= max(peak / 20, usual, 2))
    now = max((count for hour, count in track.hours.items() if hour >= before), default=0) if track else 0
    known = sum(count >= now / 2 for hour, count in track.hours.items() if hour < before) if track else 0
    lines = [each for each in window.lines if began <= each.at <= until]
    note = f"a burst: {peak:,} in 10 minutes, usually {max(round(usual), 1) if counts else 'none'}"
    return LineAnomaly(BURST - min(known, 2), note, lines, ongoing=True) if lines else None


def stopped(window: KindWindow, until: float) -> LineAnomaly | None:
    if len(window.hours) < 4 or not 600 <= until - window.lines[-1].at <= 6 * HOUR:
        return None
    if until - window.lines[-1].at < 3 * HOUR / max(len(each.minutes) for each in window.hours):
        return None
    times = [at for at, _ in window.minutes()]
    longest, silence = max(b - a for a, b in pairwise(times)), until - times[-1]
    if len(times) < 8 or silence < 3 * longest:
        return None
    return LineAnomaly(
        _STOPPED, f"the last of a line that came at least every {span(longest)}", window.lines[-1:]
    )


def climb(window: KindWindow, until: float) -> LineAnomaly | None:
    """Find a number that has kept rising or falling up to the failure, or has left its range by far."""
    lines = [each for each in window.lines if each.at <= until + 1]
    if len(lines) < 4 or lines[-1].text == lines[0].text == lines[len(lines) // 2].text:
        return None
    if not (last := amounts_in(lines[-1].text)) or lines[-1].at - lines[0].at < 120:
        return None
    # Most numbers go up and down, which three earlier lines usually show.
    some = [amounts_in(lines[len(lines) * n // 4].text) for n in range(3)]
    if not any(
        _is_beyond(x.value, [y[n].value for y in some if len(y) == len(last)]) for n, x in enumerate(last)
    ):
        return None
    # Sample at growing distances, so that both a short climb and a long one have enough points.
    ratio = (len(lines) / 4) ** (1 / (_POINTS - 4))
    offsets = sorted({*range(4), *(round(4 * ratio**n) - 1 for n in range(_POINTS - 3))}, reverse=True)
    points = [(lines[-1 - offset], amounts_in(lines[-1 - offset].text)) for offset in offsets]
    points = [each for each in points if len(each[1]) == len(last)]
    best = None
    for index, amount in enumerate(last):
        if found := _trend([amounts[index].value for _, amounts in points], amount):
            weight, (line, amounts) = found[0], points[found[1]]
            verb = "rose" if amount.value > amounts[index].value else "fell"
            note = (
                f"{verb} from {amounts[index].written} to {amount.written} in {span(lines[-1].at - line.at)}"
            )
            if best is None or weight > best.weight:
                best = LineAnomaly(weight, note, lines[-1:], ongoing=True)
    return best


def _is_beyond(value: float, earlier: list[float]) -> bool:
    return bool(earlier) and not 0.95 * min(earlier) <= value <= 1.05 * max(earlier)


def _trend(values: list[float], amount: Amount) -> tuple[float, int] | None:
    """Return the weight of the change that ends the values, and the index where it began."""
    if len(values) < 4:
        return None
    last = values[-1]
    sign = 1 if last > sorted(values)[len(values) // 3] else -1
    start, slack = len(values) - 1, 0.06 * (max(values) - min(values))
    while start and sign * (values[start] - values[start - 1]) >= -slack:
        start -= 1
    while start < len(values) - 1 and sign * (values[start + 1] - values[start]) <= 0:
        start += 1
    first, steps = values[start], sum(sign * (b - a) > 0 for a, b in pairwise(values[start:]))
    weight = _LEVEL if amount.is_level else _PLURAL if amount.label.endswith("s") else _COUNTER
    is_large = max(first, last) >= 1.5 * min(first, last) or (
        amount.unit in ("%", "C", "°C") and abs(last - first) >= 15
    )
    is_record = all(sign * (last - each) > 0.3 * abs(last - first) for each in values[:start])
    if is_large and is_record and (steps >= 5 or (steps >= 3 and not start)):
        return weight - (0.0 if steps >= 5 else 0.8), start
    earlier = values[:-3]
    if (
        len(earlier) >= 6
        and min(earlier) > 0
        and (last >= 4 * max(earlier) or 10 * last <= min(earlier) >= 5)
    ):
        return weight - 1.2, len(earlier) - 1
    return None
