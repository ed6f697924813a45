"""Rewrite a JSON Schema so that a server's grammar accepts it. Answers are validated by the original.

llama-server puts a pattern unchanged between the quotes of a string, so `.*` runs past the closing quote.
Some versions also silently drop the whole grammar if a pattern has an escape such as `\\d`.
"""

import re
from typing import Any

from colony.llm.schema_refs import parts, without_annotations

_MAX_REPETITIONS = 1999  # llama.cpp's limit.
_NEEDS_ESCAPING = r"\x00-\x1f\x22\x5c"
_CLASSES = {"d": "0-9", "w": "a-zA-Z0-9_", "s": " "}
_ITEM = re.compile(
    r"""
      \[ (?P<negated>\^?) (?P<members>(?:\\.|[^][\\])+) \]
    | \\ (?P<escaped>.)
    | (?P<repetition>[*+?]|\{[0-9]+(?:,[0-9]*)?\}) \??
    | (?P<group>\( (?:\?:|\?P?<\w+>|(?!\?)))
    | .
    """,
    re.VERBOSE | re.DOTALL,
)


class _NotPortable(Exception):
    pass


def portable(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a copy whose patterns are rewritten, or left out where they cannot be."""
    copy = without_annotations(schema)
    for part in parts(copy):
        if isinstance(part.get("maxLength"), int) and part["maxLength"] > _MAX_REPETITIONS:
            del part["maxLength"]
        if isinstance(part.get("pattern"), str):
            try:
                part["pattern"] = _pattern(part["pattern"])
            except _NotPortable:
                del part["pattern"]
    return copy


def _pattern(pattern: str) -> str:
    """The result matches only texts that the pattern does, and none that JSON would have to escape."""
    items = list(_ITEM.finditer(pattern))
    starts = bool(items) and items[0][0] in ("^", r"\A")
    ends = bool(items) and items[-1][0] in ("$", r"\Z", r"\z")
    inner = "".join(map(_item, items[starts : len(items) - ends]))
    anything = f"[^{_NEEDS_ESCAPING}]*"
    return f"^{anything * (not starts)}({inner}){anything * (not ends)}$"


def _item(item: re.Match[str]) -> str:
    if members := item["members"]:
        return _class(members, negated=bool(item["negated"]))
    if escaped := item["escaped"]:
        if escaped in "^$.[](){}|*+?":
            return item[0]
        return _class(f"\\{escaped.lower()}", negated=escaped.isupper())
    if item["group"]:
        return "("
    if item[0] in '(^$[]{}"\\' or item[0] < " ":  # Such as a lookaround, a flag or an inner anchor.
        raise _NotPortable
    if item[0] == ".":
        return _class("", negated=True)
    return item["repetition"] or item[0]


def _class(members: str, *, negated: bool) -> str:
    def unescape(found: re.Match[str]) -> str:
        character = found[0][-1]
        if character in _CLASSES:
            return _CLASSES[character]
        if character.isalnum() or not " " <= character <= "~":
            raise _NotPortable
        return f"\\x{ord(character):02x}" if character in '-^[]"\\&~|' else character

    # A hyphen at the end would make a range with what is added after it.
    plain = re.sub(r"\\.|-$", unescape, members)
    if negated:
        # The sets that \d, \w and \s exclude reach beyond ASCII.
        beyond = r"\x7f-\uffff" * bool(re.search(r"\\[dws]", members))
        return f"[^{plain}{_NEEDS_ESCAPING}{beyond}]"
    try:
        if re.search(f"[{plain}]", '"\\\n\t'):
            raise _NotPortable
    except re.error as error:
        raise _NotPortable from error
    return f"[{plain}]"
