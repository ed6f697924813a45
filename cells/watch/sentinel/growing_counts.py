"""Detecting a growing count in a repeated line, as in "8 bad sectors", then 16, then 24."""

import re

from msgspec import Struct

_SAMPLES = 3
_FACTOR = 1.5
_MIN_SECONDS = 600.0

# Match only numbers named as amounts. Ids, ports, times and attempt numbers rise in normal operation.
_NUMBER = re.compile(r"[ =:](?<!\d:)(\d{1,12})(?![\w:/-]|\.\d)")
_NAMED = re.compile(
    r"(?<![a-z])(?<!retry[ _])(?<!attempt[ _])"
    r"(?:errors|failures|count|total|pending|backlog|queued?|depth|lag|dropped|lost|behind|corrupt\w*)"
    r"\"?(?: is| of| now|:)?$"
).search
_NO_AMOUNT = r"(?:secs|seconds|mins|minutes|hours|days|\w*bytes|retries|tries|attempts|times|was|has|does)\b"
_PLURAL = re.compile(
    rf"(?: (?!{_NO_AMOUNT}|(?:for|from|to|of|on|in|at|with|after|failed|is)\b)[a-z()]+){{0,3}}?"
    rf" (?!{_NO_AMOUNT})[a-z]{{2,}}[a-rtv-z]s\b"
).match
_IDS = ("attempt", "retry", "port", "pid", "id", "line", "error", "code", "status")


class Growth(Struct, array_like=True):
    """For each amount: where its present rise began, when, its latest value, and how many values it had."""

    rises: list[tuple[int, float, int, int]] = []
    over: bool = False
    """The line has no amount, or each has fallen."""

    def note(self, message: str, at: float) -> tuple[int, int] | None:
        """Return the first and the latest value of an amount that has grown, and never fallen."""
        if self.over:
            return None
        values = _amounts(message)
        if len(values) != len(self.rises):
            self.rises = [(value, at, value, 1) for value in values]
        for index, value in enumerate(values):
            first, since, last, steps = self.rises[index]
            # Stop tracking an amount that has fallen: it fluctuates, and will sometimes rise twice by chance.
            steps = -1 if value < last or steps < 0 else steps + (value > last)
            self.rises[index] = first, since, value, steps
        self.over = all(steps < 0 for *_, steps in self.rises)
        for first, since, last, steps in self.rises:
            if steps >= _SAMPLES and last >= _FACTOR * first and at - since >= _MIN_SECONDS:
                return first, last
        return None


def _amounts(message: str) -> list[int]:
    text, amounts = f" {message[:400].lower()}", []
    for found in _NUMBER.finditer(text):
        before = text[max(found.start() - 24, 0) : found.start()]
        if _NAMED(before) or (_PLURAL(text, found.end()) and not before.endswith(_IDS)):
            amounts.append(int(found[1]))
    return amounts[:4]
