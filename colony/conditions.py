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
        raise ValueError(f"the condition is no valid CEL: {cause[:200]}") from error
    for name in program.variables():
        if name not in VARIABLES and not _is_local(name, source):
            raise ValueError(
                f"a condition reads hop, context and body, not {name!r}"
                + (did_you_mean(name, VARIABLES) or "; put text in quotes")
            )
    return program.execute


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
