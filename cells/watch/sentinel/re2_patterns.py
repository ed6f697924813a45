"""Regular expressions on RE2, which matches in time linear in the length of the line."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import re2  # type: ignore[import-untyped]

MAX_INSTRUCTIONS = 20_000
_SET_BYTES = 64 << 20

_SPACES = "\xa0\u2007\u202f"
_PLAIN_SPACES = str.maketrans(_SPACES, " " * len(_SPACES))
_NOT_ASCII = r"\x{80}-\x{10FFFF}"
_ESCAPE = r"\\u[0-9a-fA-F]{4}|\\."
_TOKEN = re.compile(rf"{_ESCAPE}|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]\\])*\]|\{{,\d+\}}", re.DOTALL)
_BOUNDARY = re.compile(r"(?<!\\)\\b(?=[^\x00-\x7f])|(?<=[^\x00-\x7f])\\b")


def plain_spaces(text: str) -> str:
    return text if text.isascii() else text.translate(_PLAIN_SPACES)


@lru_cache(maxsize=1024)
def from_python(pattern: str) -> str:
    r"""Translate Python's regex syntax where RE2's differs. Above all, RE2's `\w` is ASCII only."""
    return _TOKEN.sub(_translate_token, _BOUNDARY.sub("", plain_spaces(pattern)))


def _translate_token(found: re.Match[str]) -> str:
    token = found[0]
    if token[0] == "[":
        # With `\w` on both sides of the range, a neighbouring hyphen keeps its meaning.
        return re.sub(_ESCAPE, lambda x: rf"\w{_NOT_ASCII}\w" if x[0] == r"\w" else _character(x[0]), token)
    if token[0] == "{":
        return "{0" + token[1:]
    spellings = {r"\w": rf"[\w{_NOT_ASCII}]", r"\W": rf"[^\w{_NOT_ASCII}]", r"\Z": r"\z"}
    return spellings.get(token) or _character(token)


def _character(escape: str) -> str:
    if escape.lower() in (r"\xa0", r"\u00a0"):
        return " "
    return rf"\x{{{escape[2:]}}}" if len(escape) == 6 else escape


def _options() -> Any:
    options = re2.Options()
    options.log_errors = False
    return options


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern, _options())


def why_refused(pattern: str) -> str | None:
    try:
        size = _compiled(pattern).programsize
    except re2.error as error:
        return str(error.args[0].decode(errors="replace"))[:120]
    return "it is too large; use smaller repeat counts" if size > MAX_INSTRUCTIONS else None


def captures(pattern: str, text: str) -> dict[str, str] | None:
    """Search the text. Return the non-empty named groups, or None if there is no match."""
    found = _compiled(pattern).search(text)
    return found and {name: captured for name, captured in found.groupdict().items() if captured}


class PatternSet:
    """Searches for many patterns in one pass."""

    def __init__(self, patterns: Sequence[str]) -> None:
        options = _options()
        options.max_mem = _SET_BYTES
        self._patterns, self._set = patterns, re2.Set.SearchSet(options)
        try:
            for pattern in patterns:
                self._set.Add(pattern)
            self._set.Compile()
        except re2.error:  # Each fits, but together they are too large.
            self._set = None

    def matching(self, text: str) -> Sequence[int]:
        """Return the indexes of the patterns that match, in order."""
        if self._set is None:
            return [index for index, each in enumerate(self._patterns) if _compiled(each).search(text)]
        return sorted(found) if (found := self._set.Match(text)) else ()
