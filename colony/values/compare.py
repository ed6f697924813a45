"""Compare a value with what its bytes decode to."""

from collections.abc import Collection
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any

from colony.values.parts import COLLECTIONS, SCALARS, Unstorable, attributes, is_secret, key_step, secret

_INTERCHANGEABLE = (int, float, Decimal), (bytes, bytearray, memoryview), (str,)
_ABSENT = object()


def check_zone(value: datetime | time) -> None:
    # Only a zone whose offset never changes can give it without a date.
    if value.tzinfo is not None and value.tzinfo.utcoffset(None) is None:
        raise Unstorable(
            f"only its offset would be kept, not the rules of the zone {value.tzinfo}; store the zone's name "
            "in a field of its own, and the time with a fixed offset, as from `.astimezone(UTC)`",
            ValueError,
        )


def check_same(value: Any, back: Any, trust_equality: bool) -> None:
    """Raise `Unstorable` where `back` differs. A change to the declared type, as int to float, is fine."""
    cls = type(value)
    if (trust_equality or (cls in SCALARS and cls is type(back))) and value == back:
        return
    if back is _ABSENT or value is _ABSENT:
        raise Unstorable(
            f"it would be {'missing' if back is _ABSENT else 'added'} when read back", ValueError
        )
    if isinstance(value, dict) and isinstance(back, dict):
        _check_dict(value, back, trust_equality)
    elif isinstance(value, COLLECTIONS) and isinstance(back, COLLECTIONS):
        _check_collection(value, back, trust_equality)
    elif cls is type(back) and (fields := attributes(value)) is not None:
        fields_back = attributes(back) or {}
        for name in fields | fields_back:
            try:
                check_same(fields.get(name, _ABSENT), fields_back.get(name, _ABSENT), trust_equality)
            except Unstorable as fault:
                raise fault.within(f".{name}") from None
    elif not _same_scalar(value, back):
        if is_secret(cls):
            raise secret()
        if cls is type(back):
            raise _changed()
        raise Unstorable(f"a {cls.__name__} would be read back as a {type(back).__name__}; declare its type")


def _changed() -> Unstorable:
    causes = "an excluded or private field, a serializer, a validator or a __post_init__ can cause this"
    return Unstorable(f"it would be read back with another value; {causes}", ValueError)


def _same_scalar(value: Any, back: Any) -> bool:
    if isinstance(value, Enum) != isinstance(back, Enum):
        # The member of a str or int enum equals its value.
        return bool(value == back)
    if isinstance(value, datetime | time) and type(value) is type(back):
        check_zone(value)
        return bool(value == back and value.utcoffset() == back.utcoffset())
    if isinstance(value, str | PurePath) and isinstance(back, PurePath):
        return type(back)(value) == back
    if type(value) is type(back) or any(
        isinstance(value, x) and isinstance(back, x) for x in _INTERCHANGEABLE
    ):
        return (_is_nan(value) and _is_nan(back)) or (value == back) is True
    return False


def _is_nan(value: object) -> bool:
    return value.is_nan() if isinstance(value, Decimal) else isinstance(value, float) and value != value


def _check_dict(value: dict[Any, Any], back: dict[Any, Any], trust_equality: bool) -> None:
    keys_back = {key: key for key in back}
    # A key that does not equal its copy, such as NaN, is still in the same place.
    in_order = list(back) if len(back) == len(value) else None
    for index, (key, each) in enumerate(value.items()):
        try:
            key_back = keys_back.get(key, in_order[index] if in_order else _ABSENT)
            check_same(key, key_back, trust_equality)
            check_same(each, back[key_back], trust_equality)
        except Unstorable as fault:
            raise fault.within(key_step(key)) from None
    if len(back) != len(value):
        raise _changed()


def _check_collection(value: Collection[Any], back: Collection[Any], trust_equality: bool) -> None:
    if len(value) != len(back):
        raise _changed()
    if isinstance(back, set | frozenset):
        members = {each: each for each in back}
        try:
            unmatched = iter(members.keys() - set(value))
            back = [members[each] if each in members else next(unmatched, _ABSENT) for each in value]
        except TypeError:  # A list of lists, where a set of tuples is declared.
            raise Unstorable(f"a {type(value).__name__} would be read back as a set") from None
    elif isinstance(value, set | frozenset) and set(map(type, back)) <= SCALARS and value == set(back):
        return
    for index, (each, each_back) in enumerate(zip(value, back, strict=True)):
        try:
            check_same(each, each_back, trust_equality)
        except Unstorable as fault:
            raise fault.within(f"[{index}]") from None
