"""Substituting `${ctx.key}`, `${VAR}` and `${VAR:-fallback}`. `$${` is a literal `${`.

A mutation's ctx is filled in at once and stored. The environment is read only when a cell is built, so it
may be used only in params, and its values are never stored.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from colony.door.error_codes import Code, at, refuse
from colony.door.limits import MAX_DOCUMENT_BYTES
from colony.messages import Headers
from colony.words import did_you_mean

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([^}]*)(\})?")
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::-((?:(?!\$\{).)*))?", re.DOTALL)


def escaped(data: Any) -> Any:
    """Escape every `${` in `data`, so that nothing in it is substituted."""
    return _each_string(data, "", lambda text, _: text.replace("${", "$${"))


def masked(text: str) -> str:
    """Put the name `x` in place of each placeholder."""
    return _PLACEHOLDER.sub("x", text)


def with_ctx(params: dict[str, Any], ctx: Headers, place: str) -> dict[str, Any]:
    """Substitute ctx values. A string that is exactly one placeholder takes the value's type."""

    def fill(text: str, place: str) -> Any:
        whole = _PLACEHOLDER.fullmatch(text)
        if whole and (key := _ctx_key(whole, place)) is not None:
            return escaped(_look_up(key, ctx, place))

        def one(found: re.Match[str]) -> str:
            key = _ctx_key(found, place)
            return found[0] if key is None else str(escaped(_look_up(key, ctx, place)))

        return _replaced(text, one, place)

    filled: dict[str, Any] = _each_string(params, place, fill)
    return filled


def with_environment(params: Any, environ: Mapping[str, str], place: str) -> tuple[Any, dict[str, str]]:
    """Return the params as their cell gets them, and the variables that were read, with their values."""
    read: dict[str, str] = {}

    def fill(text: str, place: str) -> str:
        def one(found: re.Match[str]) -> str:
            if found[1] is None:
                return "${"
            name, fallback = _variable(found, environ, place)
            read[name] = environ.get(name, "")
            return read[name] or fallback or ""

        return _replaced(text, one, place)

    return _each_string(params, place, fill), read


def variables_in(params: Any) -> list[str]:
    """Return the variables that the params name, whether or not they are set."""
    named: list[str] = []
    _each_string(params, "", lambda text, _: named.extend(x[1] for x in _PLACEHOLDER.finditer(text) if x[1]))
    return [name.partition(":")[0][:80] for name in named]


def resolved(text: str, ctx: Headers, environ: Mapping[str, str], place: str) -> str:
    """Substitute in text whose result is stored: a name, a reference, a condition or a header."""

    def one(found: re.Match[str]) -> str:
        if found[1] is None:
            return "${"
        if (key := _ctx_key(found, place)) is not None:
            return str(_look_up(key, ctx, place))
        _variable(found, environ, place)
        why = f"{found[0]} would be stored resolved here; environment variables may be used only in params"
        raise refuse(Code.UNSUPPORTED_SUBSTITUTION, place, why)

    return _replaced(text, one, place) if "${" in text else text


def _replaced(text: str, one: Callable[[re.Match[str]], str], place: str) -> str:
    room = MAX_DOCUMENT_BYTES

    def counted(found: re.Match[str]) -> str:
        nonlocal room
        value = one(found)
        room -= len(value)
        if room < 0:
            raise refuse(Code.LIMIT_EXCEEDED, place, f"this grows past {MAX_DOCUMENT_BYTES:,} characters")
        return value

    return _PLACEHOLDER.sub(counted, text)


def _ctx_key(found: re.Match[str], place: str) -> str | None:
    if found[1] is None or not found[1].startswith("ctx."):
        return None
    if not found[2] or not re.fullmatch(r"ctx\.[\w.-]+", found[1]):
        raise _unsupported(found, place)
    return found[1].removeprefix("ctx.")


def _look_up(key: str, ctx: Headers, place: str) -> Any:
    if key not in ctx:
        raise refuse(
            Code.CTX_KEY_MISSING, place, f"the mutation's ctx has no {key!r}{did_you_mean(key, ctx)}"
        )
    return ctx[key]


def _variable(found: re.Match[str], environ: Mapping[str, str], place: str) -> tuple[str, str | None]:
    variable = _VARIABLE.fullmatch(found[1])
    if not found[2] or not variable:
        raise _unsupported(found, place)
    name, fallback = variable.groups()
    if name not in environ and fallback is None:
        raise refuse(
            Code.ENV_VAR_MISSING,
            place,
            f"{name} is not set; set it, add :-fallback, or write $${{ for a literal ${{",
        )
    return name, fallback


def _unsupported(found: re.Match[str], place: str) -> Exception:
    forms = "${VAR}, ${VAR:-fallback} or ${ctx.key}; write $${ for a literal ${"
    return refuse(Code.UNSUPPORTED_SUBSTITUTION, place, f"{found[0]:.80} is none of {forms}")


def _each_string(data: Any, place: str, change: Callable[[str, str], Any]) -> Any:
    if isinstance(data, str):
        return change(data, place) if "${" in data else data
    if isinstance(data, dict):
        return {key: _each_string(value, at(place, key), change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_each_string(value, at(place, index), change) for index, value in enumerate(data)]
    return data
