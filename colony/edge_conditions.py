"""Compiling an edge's condition and computed headers: CEL expressions over `hop`, `context` and `body`."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from colony.messages import MAX_HEADER_BYTES, HeaderValue
from colony.words import did_you_mean

MAX_CONDITION_CHARACTERS = 1024
MAX_MACROS = 2
"""Macros can nest, and each level multiplies the time for which one message blocks the event loop."""
VARIABLES = ("hop", "context", "body")

_FUNCTIONS = (
    *("size", "contains", "startsWith", "endsWith", "matches"),
    *("int", "uint", "double", "string", "bytes", "type", "dyn", "timestamp", "duration"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
    *("of", "ofNonZeroValue", "none", "hasValue", "value", "or", "orValue"),
)

_READS_A_VARIABLE = re.compile(r"\b(?:hop|context|body)\s*[.\[]|\w\((?:hop|context|body)\)")
_IN_QUOTES = re.compile(r"""\s*(['"]).*\1\s*""", re.DOTALL)
_CEL_NAMES = {type(None): "null", dict: "a map", list: "a list", bytes: "bytes"}

Expression = Callable[[dict[str, Any]], object]


def count_macros(source: str) -> int:
    return len(re.findall(r"\b(?:all|exists|exists_one|existsOne|map|filter)(?:\s|//[^\n]*+)*+\(", source))


@lru_cache(maxsize=1024)
def compile_condition(source: str) -> Expression:
    """Parse a condition, or raise `ValueError`."""
    return _compile(source, "condition", _as_boolean)


@lru_cache(maxsize=1024)
def compile_header(source: str) -> Expression:
    """Parse the expression of a computed header, or raise `ValueError`."""
    return _compile(source, "header's expression", as_header)


def as_header(result: object) -> HeaderValue:
    """Return an expression's result, or raise `ValueError` that says why it is not a valid header value."""
    if not isinstance(result, str | int | float):
        kind = _CEL_NAMES.get(type(result), f"a {type(result).__name__}")
        raise ValueError(f"{kind}, not text, a number, true or false")
    if isinstance(result, float) and not math.isfinite(result):
        raise ValueError(f"{result}, not a finite number")
    if isinstance(result, str) and len(result) > MAX_HEADER_BYTES:
        raise ValueError(f"{len(result):,} characters; headers may take at most {MAX_HEADER_BYTES:,} bytes")
    return result


def reads_as_expression(text: str) -> bool:
    """Whether text is CEL that reads an edge's variables and no others, or is a CEL string in its quotes."""
    if len(text) > MAX_CONDITION_CHARACTERS:
        return False
    is_quoted = _IN_QUOTES.fullmatch(text) is not None
    if not (is_quoted or _READS_A_VARIABLE.search(text)):
        return False
    import cel

    try:
        names = {name for name in cel.compile(text).variables() if not _is_local(name, text)}
    except ValueError:
        return False
    return names.issubset(VARIABLES) if names else is_quoted


def _compile(source: str, noun: str, check_result: Callable[[object], object]) -> Expression:
    import cel  # Slow to import, and most colonies have no CEL.

    try:
        program = cel.compile(source)
    except ValueError as error:
        cause = str(error).partition("ERROR: <input>:")[2].partition(" expecting ")[0].partition("\n")[0]
        cause = "it is nested too deeply" if "Recursion limit" in cause else cause
        raise ValueError(f"the {noun} is no valid CEL: {cause[:200]}") from error
    for name in program.functions():
        if name[0].isalpha() and name not in _FUNCTIONS:
            raise ValueError(f"CEL has no function {name!r}{did_you_mean(name, _FUNCTIONS)}")
    if not program.variables():
        _check_constant(program.execute, noun, check_result)
    for name in program.variables():
        if name not in VARIABLES and not _is_local(name, source):
            raise ValueError(
                f"a {noun} reads hop, context and body, not {name!r}"
                + (did_you_mean(name, VARIABLES) or "; put text in quotes")
            )
    return program.execute


def _check_constant(expression: Expression, noun: str, check_result: Callable[[object], object]) -> None:
    try:
        result = expression({})
    except Exception as error:  # CEL raises whichever built-in error fits.
        raise ValueError(f"the {noun} always fails: {error}") from error
    try:
        check_result(result)
    except ValueError as error:
        raise ValueError(f"the {noun} gives {error}") from None


def _as_boolean(result: object) -> bool:
    if not isinstance(result, bool):
        raise ValueError(f"{result!r:.80}, not true or false")
    return result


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
