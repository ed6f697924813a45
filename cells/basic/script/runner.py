"""The program inside the sandbox. It has the standard library and nothing else.

The colony imports `pack` and `unpack` from here, so that both ends have the same ones.
"""

import json
import linecache
import math
import os
import resource
import signal
import sys
import traceback
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

_FILE = "<script>"
_ORPHAN_SECONDS = 5
_MAX_DEPTH = 190  # Under the colony's own limit, which counts the levels around the state too.

_TAG = "\0"
"""The only key of an object that encodes a type that JSON lacks. Its value is `[kind, *arguments]`."""
_FACTORIES = {each.__name__: each for each in (int, float, str, bool, list, set, dict, Counter)}
_KINDS: dict[str, Callable[..., Any]] = {
    "bytes": bytes.fromhex,
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "Counter": lambda pairs: Counter(dict(pairs)),
    "OrderedDict": OrderedDict,
    "defaultdict": lambda pairs, factory: defaultdict(_FACTORIES[factory], pairs),
}


def pack(value: Any, path: str, *, exact: bool, other: Callable[[Any], Any] | None = None) -> Any:
    """Return JSON data from which `unpack` makes the value again, or raise with the path of the field.

    Unless `exact`, a tuple becomes a list and a subclass becomes its base. `other` converts unknown types.
    """
    steps: list[object] = []

    def error_text(reason: str) -> str:
        return f"{path}{''.join(f'[{step!r:.60}]' for step in steps[:12])} cannot be stored: {reason}"

    def pack_child(step: object, value: Any, exact: bool) -> Any:
        steps.append(step)
        if len(steps) > _MAX_DEPTH:
            raise ValueError(error_text(f"it contains itself, or is nested more than {_MAX_DEPTH} deep"))
        packed = pack_value(value, exact)
        steps.pop()
        return packed

    def pack_value(value: Any, exact: bool) -> Any:
        cls = type(value)
        if value is None or cls is bool:
            return value
        base = next((x for x in (str, int, float, bytes, dict, list, tuple) if isinstance(value, x)), None)
        factory = getattr(value, "default_factory", None)
        kept = cls in (base, Counter, OrderedDict) or (cls is defaultdict and factory in _FACTORIES.values())
        if base is None and other:
            return other(value)
        if base is None or (exact and not kept):
            raise TypeError(
                error_text(f"a script cannot keep or send this {cls.__name__}; use a dict, list or str")
            )
        if base is dict:
            return pack_dict(value, exact)
        if base in (list, tuple):
            items = [pack_child(index, each, exact) for index, each in enumerate(value)]
            return {_TAG: ["tuple", items]} if exact and base is tuple else items
        if base is bytes:
            return {_TAG: ["bytes", value.hex()]}
        if base is float and not math.isfinite(value):
            return {_TAG: ["float", str(value)]}
        if base is int and not -(1 << 63) <= value < 1 << 64:
            raise ValueError(error_text("it does not fit in 64 bits; use a str"))
        if base is str and not value.isascii() and value.encode(errors="replace").decode() != value:
            raise ValueError(error_text("it is not valid UTF-8; a lone surrogate, for one, is not"))
        return value

    def pack_dict(value: Any, exact: bool) -> Any:
        kind = type(value).__name__ if exact else "dict"
        pairs = []
        for key, each in value.items():
            if isinstance(key, dict):
                raise TypeError(error_text("a script cannot be given a dict whose keys are Structs"))
            # A key has to stay hashable, so its tuples always stay tuples.
            pairs.append(
                [pack_child(key, key, exact or isinstance(key, tuple)), pack_child(key, each, exact)]
            )
        if kind == "dict" and _TAG not in value and all(isinstance(key, str) for key in value):
            return dict(pairs)
        return {_TAG: [kind, pairs, *([value.default_factory.__name__] if kind == "defaultdict" else ())]}

    return pack_value(value, exact)


def unpack(line: bytes) -> Any:
    return json.loads(line, object_hook=_untag)


def _untag(fields: dict[str, Any]) -> Any:
    if _TAG not in fields:
        return fields
    kind, *arguments = fields[_TAG]
    return _KINDS[kind](*arguments)


def _turn(namespace: dict[str, Any], code: str, request: dict[str, Any]) -> str:
    if "handle" not in namespace:
        linecache.cache[_FILE] = len(code), None, code.splitlines(keepends=True), _FILE
        exec(compile(code, _FILE, "exec"), namespace)
    emitted: list[object] = []

    def emit(kind: str, fields: dict[str, Any] | None = None) -> None:
        if not isinstance(kind, str):
            raise TypeError("emit takes the name of a type first, as in ctx.emit('Tick', {})")
        emitted.append([kind, pack({} if fields is None else fields, kind, exact=False)])

    message, ctx = request.pop("message"), SimpleNamespace(**request, emit=emit)
    reply = pack(namespace["handle"](message, ctx), "reply", exact=False)
    return json.dumps({"reply": reply, "state": pack(ctx.state, "ctx.state", exact=True), "emitted": emitted})


def main() -> None:
    # The script's own `print` and `input` must not use the pipes that carry requests and replies.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    setup = unpack(requests.readline())
    os.environ.clear()
    os.environ.update(setup["env"])
    resource.setrlimit(resource.RLIMIT_AS, (setup["memory"], setup["memory"]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))  # Each new process would have a memory cap of its own.
    replies.write("{}\n")
    namespace: dict[str, Any] = {"__name__": "script"}
    for line in requests:
        # The colony enforces the timeout. This ends a stuck script whose colony was killed.
        signal.setitimer(signal.ITIMER_REAL, setup["seconds"] + _ORPHAN_SECONDS)
        try:
            reply = _turn(namespace, setup["code"], unpack(line))
        except MemoryError:
            namespace.clear()
            reply = json.dumps({"error": f"the script ran past its memory_mib of {setup['memory'] >> 20}"})
        except Exception as error:
            frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename == _FILE]
            report = "".join((*traceback.format_list(frames), *traceback.format_exception_only(error)))
            report = "\n" + report[-8000:].rstrip().encode(errors="replace").decode()
            reply = json.dumps({"error": report, "os_error": isinstance(error, OSError)})
        signal.setitimer(signal.ITIMER_REAL, 0)
        replies.write(reply + "\n")


if __name__ == "__main__":
    main()
