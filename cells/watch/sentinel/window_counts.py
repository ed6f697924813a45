"""Counting matches in a sliding window, in bounded memory."""

MAX_TALLIES = 500
_STEPS = 20

Tallies = dict[str, list[tuple[float, int]]]
"""For each name, pairs of a time and the number of matches at or just after it."""


def tally(tallies: Tallies, name: str, at: float, within: float, times: int = 1, apart: float = 0) -> int:
    """Count a match, and return how many there are in the window that ends at `at`.

    One that comes less than `apart` after the last is not counted. Beyond twenty matches, those that are
    close together leave the window together, up to a twentieth of it early.
    """
    steps = [step for step in tallies.pop(name, ()) if abs(at - step[0]) <= within]
    gap = abs(at - steps[-1][0]) if steps else None
    if gap is None or gap >= apart:
        if gap is not None and len(steps) >= _STEPS and gap < within / _STEPS:
            steps[-1] = steps[-1][0], steps[-1][1] + times
        else:
            steps = [*steps[-3 * _STEPS :], (at, times)]
    tallies[name] = steps
    if len(tallies) > MAX_TALLIES:
        del tallies[next(iter(tallies))]
    return sum(count for _, count in steps)
