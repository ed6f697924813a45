"""Lines that Debian's logcheck calls harmless. Its rules are patterns, so one line is made from each."""

import random
import re
from collections.abc import Iterator
from pathlib import Path
from re import _parser
from typing import Any

POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "xdigit": "0-9a-fA-F",
    "upper": "A-Z",
    "lower": "a-z",
    "space": " ",
    "blank": " ",
    "print": " -~",
    "graph": "!-~",
    "punct": "!-/:-@",
}
_FILLERS = ("host", "42", "A", " ", ".", "-")
"""What stands for a run of characters: the first that its class allows."""
_HEADER = re.compile(r"^.*?(?:\S: |\]: )(?:\[[ \d.]*\] )?")


def harmless_messages(folder: Path) -> list[str]:
    """`folder` is /etc/logcheck. The messages have no time, host or program."""
    rules = {x for file in folder.glob("ignore.d.*/*") for x in file.read_text().splitlines() if x[:1] == "^"}
    messages = set()
    for rule in sorted(rules):
        pattern = re.sub(r"\[:(\w+):\]", lambda found: POSIX_CLASSES[found[1]], rule)
        try:
            line = "".join(_generate(_parser.parse(pattern), random.Random(rule)))
        except (re.error, FutureWarning):
            continue
        if re.search(pattern, line):
            messages.add(_HEADER.sub("", line, 1).strip())
    return sorted(messages)


def _generate(nodes: Any, rng: random.Random) -> Iterator[str]:
    for code, value in nodes:
        match str(code):
            case "LITERAL":
                yield chr(value)
            case "SUBPATTERN":
                yield from _generate(value[3], rng)
            case "BRANCH":
                yield from _generate(rng.choice(value[1]), rng)
            case "IN" | "ANY" | "NOT_LITERAL":
                yield _fill_class((code, value), 1, 1)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = value
                if len(inner) == 1 and str(inner[0][0]) in ("IN", "ANY", "NOT_LITERAL"):
                    yield _fill_class(inner[0], least, most)
                else:
                    yield from (text for _ in range(least) for text in _generate(inner, rng))


def _fill_class(node: Any, least: int, most: int) -> str:
    one = _parser.SubPattern(_parser.State(), [node])
    allows = re._compiler.compile(one).match  # type: ignore[attr-defined]
    printable = map(chr, range(33, 127))
    filler = next((x for x in (*_FILLERS, *printable) if all(map(allows, x))), "")
    return (filler * max(least, 1))[: max(least, min(len(filler), most))]
