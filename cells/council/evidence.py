"""A sitting's evidence: what was given, and what each seat has looked up."""

from collections import defaultdict
from typing import Any

from cells.council.ballots import Line
from cells.council.seat_tools import Lookup, LookupFailed, call_text, look_up
from cells.text import one_line


class Evidence:
    """Other seats see what a seat finds only after `share`, so that the first votes are independent."""

    def __init__(self, lines: list[Line], max_lines: int) -> None:
        self.shared = list(lines)
        self.failing: dict[str, str] = {}
        """The tools whose last call failed, each with the cause."""
        self._lines = list(lines)
        self._max_lines = max_lines
        self._found: dict[str, list[Line]] = defaultdict(list)
        self._calls: dict[str, dict[str, str]] = defaultdict(dict)

    def all(self) -> list[Line]:
        return list(self._lines)

    def found_by(self, seat: str) -> list[Line]:
        return list(self._found[seat])

    def calls_by(self, seat: str) -> list[str]:
        return list(self._calls[seat].values())

    def share(self) -> None:
        self.shared = self.all()
        self._found.clear()

    async def look_up(self, seat: str, lookup: Lookup, arguments: dict[str, Any]) -> str | None:
        """Run a tool. Return the call and its outcome as text, or None if the seat repeats a call."""
        if (call := call_text(lookup.offer.name, arguments)) in self._calls[seat]:
            return None
        try:
            texts = await look_up(lookup, arguments)
            result = "" if texts else " found nothing"
            self.failing.pop(lookup.offer.name, None)
        except LookupFailed as error:
            texts, result = [], f" failed: {one_line(str(error), 200)}"
            self.failing[lookup.offer.name] = one_line(str(error), 200)
        for text in texts:
            line = next((x for x in self._lines if x.text == text), None)
            if line is None and len(self._lines) >= self._max_lines:
                result = " found more than there is room for"
                break
            if line is None:
                self._lines.append(line := Line(max((x.line for x in self._lines), default=0) + 1, text))
            if line not in self.shared and line not in self._found[seat]:
                self._found[seat].append(line)
        self._calls[seat][call] = one_line(call, 200) + result
        return self._calls[seat][call]
