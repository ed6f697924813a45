"""The fields of an owner's own rule, and their validation."""

import re
from typing import Literal

from msgspec import Struct

from cells.watch.sentinel.re2_patterns import captures, from_python, why_refused
from colony import seconds

MAX_COUNT = 100_000
MAX_WITHIN = 31 * 86400
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


class OwnRule(Struct, frozen=True, forbid_unknown_fields=True):
    """An owner's own rule."""

    name: str
    match: str
    """A regular expression, searched for in the whole line. Its named groups tell incidents apart."""
    severity: Literal["ignore", "notice", "warning", "critical"] = "warning"
    """A notice goes to the council. An ignored line is hidden from everything, even the hard rules."""
    unless: str = ""
    """A line that also matches this pattern is excluded."""
    count: int = 1
    within: str = "10m"

    def __post_init__(self) -> None:
        if not 0 < len(self.name) <= 80 or not 0 < len(self.match) <= 1000 or len(self.unless) > 1000:
            raise ValueError("a rule needs a name of 1 to 80 characters and patterns of 1 to 1,000")
        if not 1 <= self.count <= MAX_COUNT or not 1 <= seconds(self.within) <= MAX_WITHIN:
            raise ValueError(f"the rule {self.name!r} needs a count of 1 to {MAX_COUNT:,} within 1s to 31d")
        if self.count > 1 and self.severity == "ignore":
            raise ValueError(
                f"the rule {self.name!r} ignores every line that it matches, so it takes no count"
            )
        # Release 0.1 accepted any Python regex. Rejecting such a rule now would stop the whole sentinel.
        if (problem := self.problem) and (self.unless or self.count > 1 or not _is_python_regex(self.match)):
            raise ValueError(problem)

    @property
    def problem(self) -> str | None:
        """Why RE2 cannot run it, and what to change. Such a rule is off."""
        for part, pattern in ("match", self.match), ("unless", self.unless):
            if why := why_refused(from_python(pattern)):
                if _LOOKAROUND.search(pattern):
                    why = "RE2 has no lookahead or lookbehind; put what must not be in the line into `unless`"
                elif _is_python_regex(pattern):
                    why += "; write it in RE2's syntax, which has no backreferences"
                return f"the rule {self.name!r} has no valid regular expression in `{part}`: {why}"
        return None

    def search(self, line: str) -> dict[str, str] | None:
        """Return the named groups, or None if the line does not match. The rule must have no `problem`."""
        if self.unless and captures(from_python(self.unless), line) is not None:
            return None
        return captures(from_python(self.match), line)


def _is_python_regex(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True
