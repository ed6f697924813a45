"""Edge conditions: CEL over `hop`, `context` and `body`."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from colony.errors import did_you_mean

MAX_CONDITION_CHARACTERS = 1024
MAX_MACROS = 2
"""Macros nest, and each multiplies the time that one message holds up the event loop."""
VARIABLES = ("hop", "context", "body")

_FUNCTIONS = (
    *("size", "contains", "startsWith", "endsWith", "matches"),
    *("int", "uint", "double", "string", "bytes", "type", "dyn", "timestamp", "duration"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
    *("of", "ofNonZeroValue", "none", "hasValue", "value", "or", "orValue"),
)

Condition = Callable[[dict[str, Any]], object]


def count_macros(source: str) -> int:
    return len(re.findall(r"\b(?:all|exists|exists_one|existsOne|map|filter)(?:\s|//[^\n]*+)*+\(", source))


@lru_cache(maxsize=1024)
def compile_condition(source: str) -> Condition:
    """Parse a condition, or raise `ValueError`."""
    import cel  # Slow to import, and most colonies have no condition.

    try:
        program = cel.compile(source)
    except ValueError as error:
        cause = str(error).partition("ERROR: <input>:")[2].partition(" expecting ")[0].partition("\n")[0]
        cause = "it is nested too deeply" if "Recursion limit" in cause else cause
        raise ValueError(f"the condition is no valid CEL: {cause[:200]}") from error
    for name in program.functions():
        if name[0].isalpha() and name not in _FUNCTIONS:
            raise ValueError(f"CEL has no function {name!r}{did_you_mean(name, _FUNCTIONS)}")
    if not program.variables():
        _check_constant(program.execute)
    for name in program.variables():
        if name not in VARIABLES and not _is_local(name, source):
            raise ValueError(
                f"a condition reads hop, context and body, not {name!r}"
                + (did_you_mean(name, VARIABLES) or "; put text in quotes")
            )
    return program.execute


def _check_constant(condition: Condition) -> None:
    try:
        result = condition({})
    except Exception as error:  # CEL raises whichever built-in error fits.
        raise ValueError(f"the condition always fails: {error}") from error
    if not isinstance(result, bool):
        raise ValueError(f"the condition gives {result!r:.80}, not true or false")


def _is_local(name: str, source: str) -> bool:
    """Whether `name` is CEL's own, or is bound by a macro as `x` is in `body.items.exists(x, x > 1)`."""
    types = (
        "bool",
        "bytes",
        "double",
        "int",
        "list",
        "map",
        "null_type",
        "optional",
        "string",
        "type",
        "uint",
    )
    return name.startswith("@") or name in types or f"({name}," in "".join(source.split())
