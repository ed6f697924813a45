"""A hash of a value that does not depend on the process, or on how the value was built."""

import dataclasses
import hashlib
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from functools import cache
from itertools import islice, product
from pathlib import PurePath
from typing import Any
from uuid import UUID

from msgspec import Raw, Struct, UnsetType

from colony.model_unions import is_model
from colony.renames import old_names
from colony.values.parts import attributes, is_secret

_EMPTY = list, dict, set, frozenset, tuple, bytearray
MAX_NAMINGS = 64

_naming: ContextVar[dict[type, str] | None] = ContextVar("colony class names", default=None)
"""Inside `under_every_name`, the name to use for each renamed class that has been met."""


def fingerprint(value: object) -> bytes:
    """Return a hash that is the same for equal values, in every process, and differs for all others.

    Unlike `==`, it tells True from 1 and one time zone from another, and NaN equals NaN. A field that has its
    default is left out, so that a class can gain one. Raises `TypeError` if an object compares by identity.
    """
    try:
        return hashlib.sha256(_canonical(value)).digest()
    except RecursionError:
        raise TypeError(f"this {type(value).__name__} contains itself, or is nested too deeply") from None


def under_every_name(digest: Callable[[], bytes]) -> list[bytes]:
    """Return `digest()` with the current class names, and then with each combination of their old names."""
    met: dict[type, str] = {}
    found = [_named(met, digest)]
    if met:
        for names in islice(product(*((*old_names(cls), cls.__name__) for cls in met)), MAX_NAMINGS):
            if (naming := dict(zip(met, names, strict=True))) != met:
                found.append(_named(naming, digest))
    return found


def _named(naming: dict[type, str], digest: Callable[[], bytes]) -> bytes:
    token = _naming.set(naming)
    try:
        return digest()
    finally:
        _naming.reset(token)


def hashed_name(cls: type) -> str:
    """Return the name that a class has in a fingerprint."""
    if "renamed_from" in vars(cls) and (naming := _naming.get()) is not None and old_names(cls):
        return naming.setdefault(cls, cls.__name__)
    return cls.__name__


def _leaf(kind: str, content: str | bytes) -> bytes:
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return b"%b:%d:%b" % (kind.encode(), len(data), data)


def _node(kind: str, parts: Iterable[bytes]) -> bytes:
    return _leaf(kind, b"".join(parts))


def _canonical(value: Any) -> bytes:
    if type(value) is int:  # Fast paths for the commonest arguments of a step.
        return _leaf("number", b"%x/1" % value)
    if type(value) is tuple:
        return _node("tuple", map(_canonical, value))
    match value:
        case None | bool() | UnsetType():
            return _leaf("constant", repr(value))
        case str():
            return _leaf("str", value)
        case int() | float() | Decimal():
            return _leaf("number", _number(value))
        case bytes() | bytearray() | memoryview() | Raw():
            return _leaf("bytes", bytes(value))
        case Enum():
            return _leaf(f"enum {type(value).__name__}", value.name or repr(value.value))
        case datetime() | time():
            return _leaf(
                "time", f"{value.isoformat()} {getattr(value.tzinfo, 'key', '')}".removesuffix("UTC")
            )
        case date() | timedelta() | tzinfo() | UUID():
            return _leaf(type(value).__name__, str(value))
        case PurePath():
            return _leaf("path", str(value))
        case type():
            return _leaf("class", value.__qualname__)
        case list() | deque():
            return _node("list" if isinstance(value, list) else "deque", map(_canonical, value))
        case tuple():
            return _node("tuple", map(_canonical, value))
        case Set():
            return _node("set", sorted(map(_canonical, value)))
        case Mapping():
            pairs = [_canonical(key) + _canonical(each) for key, each in value.items()]
            return _node("dict", pairs if isinstance(value, OrderedDict) else sorted(pairs))
    return _object(value)


def _number(value: int | float | Decimal) -> str:
    if isinstance(value, Decimal) and value.is_finite() and value and abs(value.adjusted()) > 400:
        return str(value)  # Outside the range of floats, and its ratio could fill the memory.
    try:
        return "{:x}/{:x}".format(*value.as_integer_ratio())
    except OverflowError:
        return "inf" if value > 0 else "-inf"
    except ValueError:
        return "nan"


def _object(value: Any) -> bytes:
    cls: Any = type(value)
    if is_secret(cls):
        return _node("secret", [_canonical(value.get_secret_value())])
    if (fields := attributes(value)) is not None:
        parts = {name: _canonical(each) for name, each in fields.items()}
        # A default may be of a renamed class, and the cache is for present names.
        defaults = _defaults.__wrapped__(cls) if _naming.get() else _defaults(cls)
        given = (_leaf(name, part) for name, part in parts.items() if part != defaults.get(name))
        return _node(f"object {hashed_name(cls)}", sorted(given))
    if cls.__eq__ is not object.__eq__ and not callable(value):
        # It compares by value, as an IP address or a range does. Pickle's protocol gives its parts.
        try:
            _, *reduced = value.__reduce_ex__(2)
        except TypeError:
            pass
        else:
            items = [list(each or ()) for each in reduced[2:4]]
            return _node(f"object {cls.__name__}", map(_canonical, (*reduced[:2], *items)))
    raise TypeError(f"a {cls.__name__} has no value to compare; pass data, such as a str or a Struct")


@cache
def _defaults(cls: Any) -> dict[str, bytes]:
    declared: list[tuple[str, Any, Any]] = []
    if issubclass(cls, Struct):
        # Not `structs.fields`, which fails on an annotation that it cannot resolve.
        pairs = zip(cls.__struct_fields__[::-1], cls.__struct_defaults__[::-1], strict=False)
        declared = [(name, default, getattr(default, "factory", None)) for name, default in pairs]
    elif is_model(cls):
        declared = [(name, x.default, x.default_factory) for name, x in cls.model_fields.items()]
    elif dataclasses.is_dataclass(cls):
        declared = [(x.name, x.default, x.default_factory) for x in dataclasses.fields(cls)]
    defaults = {}
    for name, default, factory in declared:
        # Other factories may give a new value each time. The sentinels for "no default" raise `TypeError`.
        with suppress(TypeError):
            defaults[name] = _canonical(factory() if factory in _EMPTY else default)
    return defaults
