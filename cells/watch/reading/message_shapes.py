"""Masking the numbers, names and paths in a message, and detecting its log level."""

import re
from enum import IntEnum
from functools import lru_cache

from msgspec import Struct

ANY = "*"
MAX_WORDS = 24


class Level(IntEnum):
    INFO = 0
    """The line has a level such as INFO or DEBUG."""
    PLAIN = 1
    WARNING = 2
    SUSPECT = 3
    """The line has no level, but has a word such as "failed"."""
    ERROR = 4


class MessageShape(Struct, frozen=True, cache_hash=True):
    words: tuple[str, ...]
    level: Level


_LEVELS = {
    **dict.fromkeys(
        ("emerg", "emergency", "alert", "crit", "critical", "fatal", "panic", "ftl"), Level.ERROR
    ),
    **dict.fromkeys(("severe", "error", "erro", "err", "failure", "e", "f"), Level.ERROR),
    **dict.fromkeys(("warn", "warning", "wrn", "w"), Level.WARNING),
    **dict.fromkeys(("notice", "info", "inf", "debug", "dbg", "trace", "i"), Level.INFO),
}
LEVEL_WORDS = "|".join(word for word in _LEVELS if len(word) > 1)
_UPPER = frozenset(word.upper() for word in _LEVELS if len(word) > 1)
_MARKED = re.compile(
    rf"""(?i:(?:\[(?:\w+:)?|<|(?:level|lvl|severity)"?[=:] ?"?)({LEVEL_WORDS})\b|^({LEVEL_WORDS}):)"""
    rf"""|^([IWEF])0000 """
)
TROUBLE = re.compile(
    r"(?i)\b(?:errors?|fail(?:s|ed|ures?|ing)?|fatal|panic|critical|corrupt(?:ed|ion)?|denied|refused"
    r"|unable|cannot|can't|could not|couldn't|timed out|unreachable|abort(?:ed|ing)?|crash(?:ed)?|traceback"
    r"|\w*exception|degraded|deadlock|out of memory|expired|unhealthy|[a-z]+(?-i:Error)"
    r"|unreadable|uncorrectable|unavailable|not responding|hang|hung|stuck|exhausted|too many|no route to"
    r"|(?-i:OOM)|mismatch"
    r"|(?:table|queue|buffer|pool) (?:is )?full|(?:connection|i/o|read|write|tx) timeout(?![=:]))\b"
)
_NO_TROUBLE = re.compile(
    r"(?i)(?:error summary: +)?\b(?:0|no|without|zero) (?:\w+ )?(?:errors?|fail\w+)"
    r"""|\b(?:errors?|fail\w+)"?[=:] ?(?:(?:0|none|null|false)\b|<nil>|"")"""
    r"|(?<!\S)(?:--?[a-z][\w-]*|/[\w./-]+)|(?-i:\) CMD \(|; COMMAND=).*"
)
_DATE_WORDS = frozenset(
    "Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
)
_BEFORE_A_NAME = frozenset(("user", "User", "from"))
_JSON = str.maketrans('{},"', "    ")


def mentions_error(message: str) -> bool:
    """Whether the message has an error word. Ignores phrases like "0 errors", paths, options and commands."""
    return bool(TROUBLE.search(_NO_TROUBLE.sub("", message)))


def _masked(text: str) -> tuple[str, ...]:
    words: list[str] = []
    last = ""
    for word in (text.translate(_JSON) if text[:1] == "{" else text).split(None, 2 * MAX_WORDS)[
        : 2 * MAX_WORDS
    ]:
        if "=" in word and (name := word.partition("=")[0]).isidentifier() and "0" not in name:
            # Structured logs put their whole message in a value.
            if name not in ("msg", "level", "message", "err", "error") or "0" in word:
                word = f"{name}={ANY}"
        elif (
            "0" in word
            or word in _DATE_WORDS
            or (last in _BEFORE_A_NAME and word.isalpha() and word.islower() and last != "from")
            or ("/" in word and (word[0] in "/.\"'(" or word.count("/") > 1))
            or (word.count(".") > 1 and last in _BEFORE_A_NAME)
            or (word[0] == "(" and (word == "()" or word.count(".") > 1))
        ):
            word = ANY
        if word != ANY or last != ANY:
            words.append(word[:40])
        last = word
    return tuple(words)


@lru_cache(maxsize=4096)
def _shape(words: tuple[str, ...], marked: str | None) -> MessageShape:
    if marked:
        return MessageShape(words[:MAX_WORDS], _LEVELS[marked.lower()])
    for index, word in enumerate(words[:6]):
        if (bare := word.strip("[]:|")) in _UPPER:
            # What comes before the level is a header: threads, nodes, components.
            return MessageShape(words[index : index + MAX_WORDS], _LEVELS[bare.lower()])
    return MessageShape(words[:MAX_WORDS], Level.SUSPECT if TROUBLE.search(" ".join(words)) else Level.PLAIN)


def shape_of(zeroed: str) -> MessageShape:
    """`zeroed` is a message with every digit replaced by 0."""
    marked = _MARKED.match(zeroed)
    if not marked and ("level" in zeroed or "lvl" in zeroed or "severity" in zeroed):
        marked = _MARKED.search(zeroed, 0, 200)
    return _shape(_masked(zeroed), marked and marked[marked.lastindex or 0])
