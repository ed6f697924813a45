"""The findings and the report of `check_db`. Equal findings are grouped and counted. No I/O."""

import re
from typing import Literal

from msgspec import Struct

from colony.receipts import Fault
from colony.words import counted

MAX_FINDINGS = 1000
MAX_CAUSES = 10
"""Per cell and kind of value. An error's text may quote the value, and so differ for each."""
_MAX_CHARACTERS = 300

FindingKind = Literal[
    "class", "params", "keyed_by", "state", "row", "mail", "timer",
    "kept_mail", "dead_letter", "ask", "wait", "step",
]  # fmt: skip

_NOUNS = {
    "state": "state",
    "row": "row",
    "mail": "waiting message",
    "timer": "timer",
    "kept_mail": "kept message",
    "dead_letter": "dead letter",
    "ask": "recorded ask",
    "wait": "recorded wait",
    "step": "recorded step",
}


class UpgradeFinding(Struct):
    path: str
    kind: FindingKind
    name: str
    """The type, the table or the step."""
    field: str
    """Such as `items[].owner`. Empty if the cause is not in a single field."""
    why: str
    key: str = ""
    """In a keyed cell, the first key that has this."""
    row: int | str | None = None
    """The key of the first such row."""
    count: int = 1

    def __str__(self) -> str:
        what = (
            f"{counted(self.count, _NOUNS[self.kind])} of {self.name}" if self.kind in _NOUNS else self.kind
        )
        first = [f"key {self.key!r:.80}"] * bool(self.key) + [f"row {self.row!r:.80}"] * (
            self.row is not None
        )
        where = f" ({'first: ' * (self.count > 1)}{', '.join(first)})" * bool(first)
        return ": ".join(filter(None, (self.path, what + where, self.field, self.why)))


class UpgradeReport(Struct, frozen=True):
    unreadable: list[UpgradeFinding]
    unchecked: list[UpgradeFinding]
    warnings: list[UpgradeFinding]
    """Findings that do not stop the new version, such as a stored field that it will not read."""
    faults: tuple[Fault, ...]
    """Why the door would refuse the root document."""
    checked: dict[str, int]
    """How many values were read, by kind."""

    @property
    def ok(self) -> bool:
        return not (self.unreadable or self.faults)


class UpgradeFindings:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str], dict[tuple[str, str], UpgradeFinding]] = {}
        self._size = 0

    def add(self, found: UpgradeFinding) -> None:
        found.why = " ".join(found.why.split())[:_MAX_CHARACTERS]
        causes = self._groups.get((found.path, found.kind, found.name), {})
        if (found.field, found.why) not in causes:
            if self._size >= MAX_FINDINGS and not causes:
                why = f"more than {MAX_FINDINGS:,} findings; fix the others, and check again"
                found = UpgradeFinding("", found.kind, "other cells", "", why)
            elif len(causes) >= MAX_CAUSES or self._size >= MAX_FINDINGS:
                found.field, found.why = "", "other causes"
        causes = self._groups.setdefault((found.path, found.kind, found.name), {})
        if (first := causes.setdefault((found.field, found.why), found)) is found:
            self._size += 1
        else:
            first.count += 1

    def listed(self) -> list[UpgradeFinding]:
        found = (x for causes in self._groups.values() for x in causes.values())
        return sorted(found, key=lambda x: (not x.path, x.path))


def field_and_cause(error: BaseException) -> tuple[str, str]:
    """Split a decoder's error into field and cause. List indexes are removed, to group equal errors."""
    why, _, place = str(error).partition(" - at `$")
    field = re.sub(r"\[[^]]*]", "[]", place.partition("`")[0])
    if missing := re.search(r"missing required field `([^`]*)`", why):
        field += f".{missing[1]}"
    return field.lstrip("."), why if isinstance(error, ValueError) else f"{type(error).__name__}: {why}"
