"""Reading TOML within limits.

tomllib's time and memory grow with the square of a key's depth: 40 KB of `a.a.a...` take 1.5 GiB. So the
text is measured first, in one pass that builds nothing. That pass does not check syntax. It only has to read
the text as tomllib does up to the first error, where tomllib stops.
"""

import re
import tomllib
from typing import Any

from colony.door.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_VALUES, MAX_NESTING
from colony.errors import ColonyError

MAX_TABLE_LEVELS = 1_000_000
"""The sum of the depths of the tables that headers and dotted keys name. `[a.b.c]` counts 1 + 2 + 3."""
MAX_NUMBER_CHARACTERS = 10_000
"""tomllib takes over 100 bytes of memory for each digit."""

# Closing quotes are optional, so that a string with no end is not searched again from each later quote.
_PART = r"""[\w:+-]++|"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?"""
_DOTTED = rf"(?:{_PART})(?:[ \t]*+\.[ \t]*+(?:{_PART})){{0,{MAX_NESTING}}}"
_LONG_BASIC = r'''"""(?:[^"\\]++|\\[\s\S]|"[^"\\]|"\\[\s\S]|""[^"\\]|""\\[\s\S])*+"{0,5}'''
_LONG_LITERAL = r"'''[\s\S]*?(?:'{3,5}|\Z)"
_ANYWHERE = (
    rf"(?P<text>{_LONG_BASIC}|{_LONG_LITERAL})|(?P<word>{_DOTTED})(?P<key>[ \t]*+=)?|(?P<open>[\[{{])|#.*"
)
_PARTS = re.compile(_PART, re.ASCII)
_OUTSIDE_BRACKETS = re.compile(rf"^[ \t]*+\[\[?[ \t]*+(?P<header>{_DOTTED})|{_ANYWHERE}", re.ASCII | re.M)
_INSIDE_BRACKETS = re.compile(rf"{_ANYWHERE}|(?P<close>[\]}}])", re.ASCII)


class TomlLimitExceeded(ColonyError):
    """Parsing the document would take too much time or memory."""


def parse_toml(text: str) -> dict[str, Any]:
    """Like `tomllib.loads`, but first raise `ColonyError` if the text is past the door's limits."""
    if len(text) > MAX_DOCUMENT_BYTES:
        raise TomlLimitExceeded(f"a document may take at most {MAX_DOCUMENT_BYTES:,} bytes")
    _measure(text)
    return tomllib.loads(text)


def _measure(text: str) -> None:
    brackets: list[int] = []  # The depth of each array and inline table that is open.
    table = depth = values = levels = position = 0
    after_key = False
    while token := (_INSIDE_BRACKETS if brackets else _OUTSIDE_BRACKETS).search(text, position):
        kind, position = token.lastgroup, token.end()
        if kind is None:  # A comment.
            continue
        if kind == "close":
            brackets.pop()
            continue
        values += 1
        if kind == "header":
            table = depth = _count_parts(token["header"])
            levels += _sum_to(depth)
        elif kind == "key":
            outer = brackets[-1] if brackets else table
            depth = outer + _count_parts(token["word"])
            levels += _sum_to(depth - 1) - _sum_to(outer)
        elif kind == "open":
            depth = depth if after_key or not brackets else brackets[-1] + 1
            brackets.append(depth)
        elif kind == "word" and position - token.start() > MAX_NESTING:
            # A key with no `=` is an error, but tomllib finds that out only at its end.
            if (parts := _count_parts(token[0])) > MAX_NESTING:
                depth = parts
            elif len(token[0]) > MAX_NUMBER_CHARACTERS and token[0][0] not in "\"'":
                raise _limit_error(f"a number may have at most {MAX_NUMBER_CHARACTERS:,} characters", token)
        after_key = kind == "key"
        if depth > MAX_NESTING:
            raise _limit_error(f"a document may nest at most {MAX_NESTING} levels deep", token)
        if values > MAX_DOCUMENT_VALUES:
            raise _limit_error(f"a document may hold at most {MAX_DOCUMENT_VALUES:,} keys and values", token)
        if levels > MAX_TABLE_LEVELS:
            limit = f"headers and dotted keys may name at most {MAX_TABLE_LEVELS:,} levels of tables in all"
            raise _limit_error(f"{limit}, where [a.b.c] counts 1 + 2 + 3", token)


def _count_parts(key: str) -> int:
    return len(_PARTS.findall(key)) if '"' in key or "'" in key else key.count(".") + 1


def _sum_to(number: int) -> int:
    return number * (number + 1) // 2


def _limit_error(limit: str, token: re.Match[str]) -> TomlLimitExceeded:
    line = token.string.count("\n", 0, token.start()) + 1
    return TomlLimitExceeded(f"{limit} (at line {line})")
