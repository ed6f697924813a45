"""Parse the numbers in a line that measure something, as opposed to ids, addresses and times."""

import re
from typing import NamedTuple

MAX_AMOUNTS = 6

_NUMBER = re.compile(
    r"(?<![\w.+/#-])(?<!\d[:,])(\d{1,3}(?:,\d{3})+|\d{1,15}(?:\.\d{1,9})?)"
    r"( ?(?:%|(?i:[kmgt]i?b)\b|[KMGT]\b|[mun]?s\b|°?C\b))?(?![\w-]|[.:,]\d|/\d+/)"
)
_IDS = frozenset(
    re.findall(
        r"\w+",
        "id pid ppid tid uid gid port task job session request req line seq sequence serial version build "
        "rev revision step epoch batch iteration run cycle round tick block height offset index number no "
        "order invoice user process uptime up ts time timestamp code status generation snapshot attempt "
        "sector inode slot worker message msg mail event record item entry row document file chunk page "
        "frame packet transaction txn ticket",
    )
)
_NAMES = re.compile(r"[A-Za-z_]+").findall
_NAME_AFTER = re.compile(r"(?: [A-Za-z()]+(?![\w=:])){0,2}").match
_LEVELS = re.compile(
    r"(?i)rss|heap|mem|queue|backlog|pending|lag|behind|conn|open|fds?\b|descriptor|handle|thread|size|use|usage"
    r"|free|avail|left|remain|temp|load|latenc|wait|idle|active|sector|error|drop|entries|inode|rpm|clients|depth|days"
).search
_SCALES = {"k": 2.0**10, "m": 2.0**20, "g": 2.0**30, "t": 2.0**40}


class Amount(NamedTuple):
    value: float
    """Sizes are in bytes, and milliseconds in seconds."""
    written: str
    label: str
    """The words around it."""
    scale: float

    @property
    def unit(self) -> str:
        return self.written.lstrip("0123456789.,")

    @property
    def is_level(self) -> bool:
        """Whether it says how much there is of something. A bare number that rises is mostly a counter."""
        return bool(self.unit or _LEVELS(self.label))


def amounts_in(text: str) -> list[Amount]:
    found, end = [], 0
    for number in _NUMBER.finditer(text):
        before, end, unit = (
            text[max(number.start() - 32, end) : number.start()],
            number.end(),
            number[2] or "",
        )
        names = _NAMES(before)[-2:]
        if not unit and names and (names[-1].lower() in _IDS or names[-1].endswith(("_id", "Id", "ID"))):
            continue
        unit = unit.strip()
        scale = 1e-3 if unit == "ms" else 1 if unit.endswith("s") else _SCALES.get(unit[:1].lower(), 1)
        after = None if before.endswith("=") else _NAME_AFTER(text, end)
        label = " ".join(names) + (after[0] if after else "")
        found.append(Amount(float(number[1].replace(",", "")) * scale, number[0], label, scale))
        if len(found) == MAX_AMOUNTS:
            break
    return found
