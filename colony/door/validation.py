"""Validating plain data against a type. msgspec stops at the first error, and this reports them all."""

import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

import msgspec
from msgspec.structs import FieldInfo

from colony.codec import from_plain
from colony.door.error_codes import Code, DoorRefusal, at, fault
from colony.door.limits import MAX_FAULTS
from colony.union_annotations import with_model_unions
from colony.words import did_you_mean

T = TypeVar("T")

PlacedError = tuple[str, str]
"""A place in the document, and the error there."""


def conform(data: object, wanted: type[T], place: str) -> T:
    """Convert part of a document, whose Structs all forbid unknown keys, or raise `DoorRefusal`."""
    try:
        return msgspec.convert(data, wanted)
    except msgspec.ValidationError:
        found = islice(validation_errors(data, wanted, place, "key"), MAX_FAULTS)
        raise DoorRefusal(*(fault(Code.SCHEMA, *each) for each in found)) from None


def convert(data: object, wanted: type[T], *, lax: bool = False) -> T:
    read = partial(msgspec.convert, data, dec_hook=from_plain, str_keys=True, strict=not lax)
    value: T = with_model_unions(wanted, read)
    return value


def validation_errors(
    data: object, wanted: Any, place: str, noun: str, *, lax: bool = False
) -> Iterator[PlacedError]:
    """Yield each reason why `data` does not convert to `wanted`, including unknown keys."""
    clean = True
    for found in _errors_in_parts(data, _unwrapped(wanted), place, noun, lax):
        clean = False
        yield found
    if clean:
        try:
            convert(data, wanted, lax=lax)
        except Exception as error:  # A `__post_init__` may raise anything.
            yield place, _error_text(data, wanted, error)


def param_errors(data: object, struct: type, *, lax: bool) -> Iterator[PlacedError]:
    """Validate params without building the Struct, whose `__post_init__` may inspect the machine."""
    return _errors_in_parts(data, struct, "", "param", lax)


def _errors_in_parts(data: object, wanted: Any, place: str, noun: str, lax: bool) -> Iterator[PlacedError]:
    origin, arguments = typing.get_origin(wanted), typing.get_args(wanted)
    parts: list[tuple[str | int, object, Any]] = []
    if isinstance(data, dict) and isinstance(wanted, type) and issubclass(wanted, msgspec.Struct):
        fields = _fields(wanted)
        for key in data:
            if key not in fields and key != wanted.__struct_config__.tag_field:
                known = did_you_mean(key, fields) or f"; it takes {', '.join(fields) or 'none'}"
                yield at(place, key), f"unknown {noun} {key!r}{known}"
        for key, field in fields.items():
            if key in data:
                parts.append((key, data[key], field.type))
            elif field.required:
                yield place, f"the {noun} {key!r} is missing"
    elif isinstance(data, dict) and origin in (dict, Mapping):
        parts = [(key, key, arguments[0]) for key in data if _pattern_description(arguments[0])]
        parts += [(key, value, arguments[1]) for key, value in data.items()]
    elif isinstance(data, list) and (origin in (list, Sequence) or (origin is tuple and ... in arguments)):
        parts = [(index, value, arguments[0]) for index, value in enumerate(data)]
    for name, value, kind in parts:
        if kind is not Any and not (noun == "key" and _fits(value, kind)):
            yield from validation_errors(value, kind, at(place, name), noun, lax=lax)


def _fits(data: object, wanted: Any) -> bool:
    try:
        msgspec.convert(data, wanted)
    except msgspec.ValidationError:
        return False
    return True


def _unwrapped(wanted: Any) -> Any:
    """Unwrap `Annotated`, `| None`, and a union with only one member that is not a scalar."""
    if typing.get_origin(wanted) is typing.Annotated:
        return _unwrapped(typing.get_args(wanted)[0])
    if typing.get_origin(wanted) in (typing.Union, types.UnionType):
        scalars = type(None), msgspec.UnsetType, str, int, float, bool
        rest = [each for each in typing.get_args(wanted) if each not in scalars]
        return _unwrapped(rest[0]) if len(rest) == 1 else wanted
    return wanted


@cache
def _fields(struct: type[msgspec.Struct]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(struct)}


def _pattern_description(wanted: Any) -> str | None:
    """Return the description of a type's `pattern` constraint, if it has one."""
    constraints = (x for x in getattr(wanted, "__metadata__", ()) if isinstance(x, msgspec.Meta))
    return next((x.description for x in constraints if x.pattern), None)


def _error_text(data: object, wanted: Any, error: Exception) -> str:
    if typing.get_origin(wanted) is typing.Literal:
        return f"{data!r:.80} is none of {', '.join(map(repr, typing.get_args(wanted)))}"
    if form := _pattern_description(wanted):
        return f"{data!r:.80} is not {form}"
    text = str(error) or repr(error)
    return text.replace("`", "").replace("Expected", "expected", 1) if text.startswith("Expected `") else text
