"""Preserving stored fields that this version of a class lacks, so that another version can read them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from colony.codec import decoder, encode, to_plain
from colony.model_unions import CLASS_KEY, is_model
from colony.values.hashing import fingerprint
from colony.values.packing import is_array, is_map, join_array, join_map, split_array, split_map
from colony.values.parts import declared_fields
from colony.values.untyped import plain


@dataclass(slots=True)
class _DecodedValue:
    """A decoded value with the bytes that it came from."""

    value: Any
    data: bytes


@dataclass(slots=True)
class _Parts:
    known: list[tuple[_DecodedValue | None, _DecodedValue]] = field(default_factory=list)
    """The key, if this is a map, and the value."""
    unknown: list[tuple[bytes, bytes]] = field(default_factory=list)


def unknown_fields(wanted: Any, stored: bytes) -> Callable[[bytes], bytes] | None:
    """Return a function that adds to a new encoding the stored fields that `wanted` lacks, if there are any.

    A nested value is found again by its field's name or its dict's key. An element of a list is found by its
    known fields, or by its `id` if those have changed. Otherwise its unknown fields are dropped.
    """
    decode = decoder(wanted)
    old = _DecodedValue(decode(stored), stored)
    if first_unknown(old.value, stored) is None:
        return None
    return lambda data: _merge(old, _DecodedValue(decode(data), data))


def first_unknown(value: Any, stored: bytes) -> str | None:
    """Name a stored field that the decoded value lacks, if there is one."""
    try:
        return _first_unknown(_DecodedValue(value, stored))
    except RecursionError:  # Too deep to be stored again in any case.
        return None


def _is_complete(stored: _DecodedValue) -> bool:
    """Whether every stored field is known. This is a quick test, and may give a false negative."""
    if not (is_map(stored.data) or is_array(stored.data)):
        return True
    try:
        return encode(stored.value) == stored.data
    except Exception:  # A `__post_init__` may have put anything there.
        return False


def _first_unknown(stored: _DecodedValue) -> str | None:
    if _is_complete(stored) or (parts := _split(stored)) is None:
        return None
    for name, _ in parts.unknown:
        return str(plain(name)) if name else "[]"
    for key, each in parts.known:
        for part in (key, each) if key else (each,):
            if (inner := _first_unknown(part)) is not None:
                is_field = key and not isinstance(stored.value, dict)
                return f"{key.value if key and is_field else '[]'}.{inner}".replace(".[]", "[]")
    return None


def _merge(old: _DecodedValue | None, new: _DecodedValue) -> bytes:
    if old is None or type(old.value) is not type(new.value) or _is_complete(old):
        return new.data
    before, after = _split(old), _split(new)
    if before is None or after is None or is_map(old.data) != is_map(new.data):
        return new.data
    if is_array(new.data):
        return _merge_array(new, before, after)
    by_key = {key.value: (key, each) for key, each in before.known if key}
    pairs = []
    for key, each in after.known:
        assert key
        old_key, old_value = by_key.get(key.value, (None, None))
        pairs.append((_merge(old_key, key), _merge(old_value, each)))
    pairs += after.unknown
    written = {key for key, _ in pairs}
    return join_map(pairs + [pair for pair in before.unknown if pair[0] not in written])


def _merge_array(new: _DecodedValue, before: _Parts, after: _Parts) -> bytes:
    olds, news = [each for _, each in before.known], [each for _, each in after.known]
    if declared_fields(new.value) is None and not hasattr(new.value, "_fields"):
        return join_array(list(map(_merge, _match(olds, news), news)))
    items = [_merge(olds[index] if index < len(olds) else None, each) for index, each in enumerate(news)]
    # These fields are positional, so the unknown ones can be appended only after a full set of known ones.
    return join_array(items + [data for _, data in before.unknown if len(news) == len(olds)])


def _match(olds: list[_DecodedValue], news: list[_DecodedValue]) -> list[_DecodedValue | None]:
    """For each new element, return the old element that it certainly corresponds to, or None."""
    found: list[_DecodedValue | None] = [None] * len(news)
    contents_before, contents = list(map(_content, olds)), list(map(_content, news))
    if None not in contents_before and contents[: len(olds)] == contents_before:
        return [*olds, *found[len(olds) :]]
    places_before = _places(contents_before)
    for content, places in _places(contents).items():
        # If one of several equal elements was added or removed, it is not known which.
        if len(places_before[content]) == len(places):
            for place, place_before in zip(places, places_before[content], strict=True):
                found[place] = olds[place_before]
    places_before = _places(map(_id, olds))
    for identity, places in _places(map(_id, news)).items():
        if len(places_before[identity]) == len(places) == 1:
            found[places[0]] = olds[places_before[identity][0]]
    return found


def _places(labels: Iterable[Hashable]) -> defaultdict[Hashable, list[int]]:
    places = defaultdict(list)
    for place, label in enumerate(labels):
        if label is not None:
            places[label].append(place)
    return places


def _content(element: _DecodedValue) -> bytes | None:
    with suppress(TypeError):
        return fingerprint(element.value)
    return None


def _id(element: _DecodedValue) -> bytes | None:
    value = element.value
    identity = value.get("id") if isinstance(value, dict) else getattr(value, "id", None)
    return None if identity in (None, "") else _content(_DecodedValue(identity, b""))


def _split(stored: _DecodedValue) -> _Parts | None:
    """Return None where the bytes do not mirror the value, as after a custom serializer."""
    value, data = stored.value, stored.data
    if getattr(value, "__pydantic_root_model__", False):
        value = value.root
    if is_array(data):
        return _split_array(value, split_array(data))
    if not is_map(data):
        return None
    if isinstance(value, dict):
        return _split_dict(value, split_map(data))
    fields = _fields_by_stored_name(value)
    return None if fields is None else _split_fields(fields, split_map(data))


def _fields_by_stored_name(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Struct):
        names = zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True)
        return {value.__struct_config__.tag_field: None} | {as_: getattr(value, name) for as_, name in names}
    fields = declared_fields(value)
    if fields is not None and is_model(cls := type(value)):
        aliased = {x.serialization_alias: fields.get(name) for name, x in cls.model_fields.items()}
        fields = (
            dict.fromkeys([CLASS_KEY, *cls.model_computed_fields, *(value.model_extra or ())])
            | fields
            | aliased
        )
        with suppress(Exception):  # What its own serializer writes is known too.
            fields = dict.fromkeys(to_plain(value)) | fields
    return fields


def _split_fields(fields: dict[Any, Any], pairs: list[tuple[bytes, bytes]]) -> _Parts:
    parts = _Parts()
    for key, data in pairs:
        if isinstance(name := plain(key), str) and name in fields:
            parts.known.append((_DecodedValue(name, key), _DecodedValue(fields[name], data)))
        else:
            parts.unknown.append((key, data))
    return parts


def _split_dict(value: dict[Any, Any], pairs: list[tuple[bytes, bytes]]) -> _Parts | None:
    if all(type(key) is str for key in value):
        # Decoding a TypedDict drops the keys that it does not know.
        return _split_fields(value, pairs)
    keys = _decode_each(value, [key for key, _ in pairs])
    if keys is None and len(value) == len(pairs) and not any(map(declared_fields, value)):
        # A model's JSON has its keys as text. They are in the same order.
        keys = [_DecodedValue(key, data) for key, (data, _) in zip(value, pairs, strict=True)]
    if keys is None:
        return None
    return _Parts(
        [(key, _DecodedValue(value[key.value], x)) for key, (_, x) in zip(keys, pairs, strict=True)]
    )


def _split_array(value: Any, items: list[bytes]) -> _Parts | None:
    if isinstance(value, Struct):
        values = [None] * (value.__struct_config__.tag is not None) + list(astuple(value))
        known = [_DecodedValue(*pair) for pair in zip(values, items, strict=False)]
        return _Parts([(None, each) for each in known], [(b"", each) for each in items[len(values) :]])
    if isinstance(value, set | frozenset):
        members = _decode_each(value, items)
        return None if members is None else _Parts([(None, each) for each in members])
    if isinstance(value, list | tuple) and len(value) == len(items):
        return _Parts([(None, _DecodedValue(*pair)) for pair in zip(value, items, strict=True)])
    return None


def _decode_each(members: Collection[Any], items: list[bytes]) -> list[_DecodedValue] | None:
    """Match each encoded item to a member of a set or a key of a dict. Their order may differ."""
    classes: set[Any] = set(map(type, members))
    found = []
    for data in items:
        for cls in classes:
            with suppress(Exception):
                if (member := decoder(cls)(data)) in members:
                    found.append(_DecodedValue(member, data))
                    break
        else:
            return None
    return found
