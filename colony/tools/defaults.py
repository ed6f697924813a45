"""Give an omitted argument the default that it had when the model made the call. No I/O.

A person may have approved the call with that default, and a deploy may have changed it since.
"""

import json
from collections.abc import Callable
from typing import Any

_NO_JSON = "\0no JSON"
"""Stands for a default such as `object()`. Only its `str` was recorded, which must not take its place."""


def read_with_defaults(read: Callable[[str], dict[str, Any]], checked: str, arguments: str) -> dict[str, Any]:
    """`checked` is the recorded JSON of all the arguments, and `arguments` is what the model wrote."""
    from pydantic_core import to_json

    given = read(arguments)
    try:
        now = to_json(given, fallback=lambda _: _NO_JSON, inf_nan_mode="strings")
    except ValueError:  # As in `as_json`.
        now = to_json(given, fallback=lambda _: _NO_JSON, inf_nan_mode="strings", bytes_mode="base64")
    if now.decode() == checked:
        return given
    written = json.loads(arguments)
    filled = _filled(written, json.loads(checked), json.loads(now))
    return given if filled == written else read(json.dumps(filled))


def _filled(written: Any, then: Any, now: Any) -> Any:
    """Add to `written`, at any depth, each omitted value that is not what it was then."""
    match written, then, now:
        case dict(), dict(), dict():
            changed = [name for name in then if name in now and then[name] != now[name]]
            return written | {
                name: _filled(written[name], then[name], now[name]) if name in written else then[name]
                for name in changed
                if name in written or json.dumps(_NO_JSON) not in json.dumps(now[name])
            }
        case list(), list(), list() if len(written) == len(then) == len(now):
            return list(map(_filled, written, then, now))
    return written
