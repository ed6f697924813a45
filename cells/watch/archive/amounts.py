"""The numbers in a line that measure something, as opposed to ids, addresses and times."""

import re
from typing import NamedTuple

MAX_AMOUNTS = 6

_NUMBER = re.compile(
    r"(?<![\w.+/#-])(?<!\d[:,])(\d{1,3}(?:,\d{3})+|\d{1,15}(?:\.\d{1,9})?)"
    r"( ?(?:%|(?i:[kmgt]i?b)\b|[KMGT]\b|[mun]?s\b|°?C\b))?(?![\w-]|[.:,]\d|/\d+/)"
)
_ID = re.compile(
    r"(?i)(?:\b(?:[a-z]?p?id|uid|gid|port|task|job|session|request|req|line|seq\w*|serial|version|build|rev\w*|step"
    r"|epoch|batch|iteration|run|cycle|round|tick|block|height|offset|index|number|no|order|invoice|user|process"
    r"|uptime|up|ts|time(?:stamp)?(?=\W+$)|code|status|generation|snapshot|attempt|sector|inode|slot|worker)"
    r"|_id|[a-z](?-i:Id))\W{1,4}$|\w\[$"
).search
_LEVELS = re.compile(
    r"(?i)rss|heap|mem|queue|backlog|pending|lag|behind|conn|open|fds?\b|descriptor|handle|thread|size|us(?:ed|age)"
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
    found = []
    for number in _NUMBER.finditer(text):
        before, unit = text[max(number.start() - 24, 0) : number.start()], (number[2] or "").strip()
        if unit or not _ID(before):
            scale = 1e-3 if unit == "ms" else 1 if unit.endswith("s") else _SCALES.get(unit[:1].lower(), 1)
            value = float(number[1].replace(",", "")) * scale
            label = " ".join([*before.split()[-2:], *text[number.end() :].split(None, 2)[:2]])
            found.append(Amount(value, number[0], label, scale))
            if len(found) == MAX_AMOUNTS:
                break
    return found
