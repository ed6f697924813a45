"""Matches flags against mute and ignore patterns: a number, a name, a glob or some words. No I/O."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from msgspec import Struct

from cells.alerts.messages import RANK, Flag, Severity

MAX_PATTERN = 200


def normal(text: str) -> str:
    return " ".join(text.lower().split())


def as_pattern(text: str) -> str:
    return normal(text).removesuffix(".service")


def matches(pattern: str, flag: Flag, number: int = 0) -> bool:
    """`pattern` has been through `as_pattern`.

    Only whole words match, and not parts of a path: `backup` does not match "/backup is full".
    """
    if pattern.isdecimal():
        return pattern == str(number)
    if is_a_name(pattern, flag):
        return True
    texts = map(normal, (flag.summary, *(x.text for x in flag.quotes[-1:])))
    return any(pattern in x and re.search(rf"(?<![\w/-]){re.escape(pattern)}(?![\w/-])", x) for x in texts)


def is_a_name(pattern: str, flag: Flag) -> bool:
    """Whether the pattern names the flag's service, file or source, whatever its line says."""
    return any(name == pattern or fnmatchcase(name, pattern) for name in _names(flag))


def _names(flag: Flag) -> set[str]:
    names = {flag.subject, flag.key, flag.source, flag.file}
    if flag.line:
        names |= {PurePosixPath(flag.file or flag.source).name}
    if "#" not in flag.key:
        names |= {flag.key.partition("/")[2]}
    return {as_pattern(name) for name in names if name}


class Ignored(Struct):
    """An ignore rule."""

    pattern: str
    since: float
    key: str | None = None
    """If the pattern is an incident's number, that incident's key: later incidents get other numbers."""
    facts: dict[str, Severity] = {}
    """That incident's facts. Another fact, or a more severe one, is not ignored."""
    flags: int = 0
    last: str = ""
    """The summary of the last flag that it matched."""

    def is_about_the_line(self, flag: Flag) -> bool:
        """Whether the rule matches by the line's content. Ignoring a whole service labels no lines."""
        return self.catches(flag) and (self.key is not None or not is_a_name(self.pattern, flag))

    def catches(self, flag: Flag) -> bool:
        if self.key is None:
            return matches(self.pattern, flag)
        return flag.key == self.key and RANK[flag.severity] <= RANK[self.facts.get(flag.fact_name)]
