"""Listing the fields and items of a value, and the error for one that cannot be stored."""

import dataclasses
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

from msgspec import Struct

from colony.model_unions import is_model

MAX_DEPTH = 200
"""Far enough under Python's recursion limit that what a turn stores can be read on any stack."""

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
COLLECTIONS = list, tuple, set, frozenset, deque


class Unstorable(Exception):
    """Why a value cannot be stored. It never quotes the value, which may be a secret."""

    def __init__(self, reason: str, error: type[Exception] = TypeError) -> None:
        self.reason = reason
        self.error = error
        self._steps: list[str] = []

    def within(self, step: str) -> Self:
        self._steps.insert(0, step)
        return self

    def named(self, root: str) -> Exception:
        steps = self._steps if len(self._steps) <= 16 else [*self._steps[:12], "..."]
        return self.error(f"{root}{''.join(steps)} cannot be stored: {self.reason}")


def too_deep() -> Unstorable:
    return Unstorable(f"it contains itself, or is nested more than {MAX_DEPTH} deep", ValueError)


def secret() -> Unstorable:
    return Unstorable(
        "it is a secret, and the record is plain text; store the name of an environment variable"
    )


def is_secret(cls: type) -> bool:
    return hasattr(cls, "get_secret_value")


def key_step(key: object) -> str:
    return f"[{key!r:.60}]"


def declared_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of a Struct, dataclass, attrs class or pydantic model, and None for all else."""
    cls = type(value)
    if isinstance(value, Struct):
        names = list(cls.__struct_fields__)
    elif is_model(cls):
        names = list(cls.model_fields)
    elif dataclasses.is_dataclass(cls):
        names = [each.name for each in dataclasses.fields(cls)]
    elif hasattr(cls, "__attrs_attrs__"):
        names = [each.name for each in cls.__attrs_attrs__]
    else:
        return None
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def attributes(value: Any) -> dict[str, Any] | None:
    """Return the declared fields, and whatever else has been set on the object."""
    if (fields := declared_fields(value)) is None:
        return None
    for holder in "__dict__", "__pydantic_extra__", "__pydantic_private__":
        for name, each in (getattr(value, holder, None) or {}).items():
            if not name.startswith("__") and not isinstance(
                getattr(type(value), name, None), cached_property
            ):
                fields[name] = each
    return fields


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each direct part with its path step, such as `.name` or `[0]`."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield key_step(key), key
            yield key_step(key), each
    elif isinstance(value, COLLECTIONS):
        yield from ((f"[{index}]", each) for index, each in enumerate(value))
    else:
        yield from ((f".{name}", each) for name, each in (declared_fields(value) or {}).items())
