"""Parsing JSON or TOML into plain data that is within the limits, and that the ledger can store."""

import json
from collections import Counter
from typing import Any

from colony.door.error_codes import Code, DoorRefusal, refuse
from colony.door.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_VALUES, MAX_NESTING
from colony.door.toml import TomlLimitExceeded, parse_toml


def parse(source: bytes | str, place: str, *, toml: bool = False) -> Any:
    """Read JSON or TOML, or raise `DoorRefusal`."""
    if len(source) > MAX_DOCUMENT_BYTES:
        raise refuse(Code.LIMIT_EXCEEDED, place, f"a document may take at most {MAX_DOCUMENT_BYTES:,} bytes")
    try:
        text = source.decode("utf-8-sig") if isinstance(source, bytes) else source.removeprefix("\ufeff")
        data = parse_toml(text) if toml else json.loads(text, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refuse(Code.SCHEMA, place, f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    except TomlLimitExceeded as error:
        raise refuse(Code.LIMIT_EXCEEDED, place, str(error)) from None
    except RecursionError:
        raise too_deep(place) from None
    except ValueError as error:
        raise refuse(Code.SCHEMA, place, f"this is not valid {'TOML' if toml else 'JSON'}: {error}") from None
    return _storable(data, place)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one object")
    return fields


def _storable(data: Any, place: str) -> Any:
    level, values = [data], 0
    for _ in range(MAX_NESTING + 1):
        values += len(level)
        if values > MAX_DOCUMENT_VALUES:
            limit = f"a document may hold at most {MAX_DOCUMENT_VALUES:,} keys and values"
            raise refuse(Code.LIMIT_EXCEEDED, place, limit)
        deeper: list[Any] = []
        for value in level:
            if type(value) is str:
                if not value.isascii():
                    _check_text(value, place)
            elif type(value) is dict:
                deeper += value
                deeper += value.values()
            elif type(value) is list:
                deeper += value
            elif value != value or (type(value) is int and value.bit_length() > 63):
                raise refuse(Code.SCHEMA, place, "a number is NaN, or does not fit in 64 bits")
            elif value is not None and not isinstance(value, int | float):
                raise refuse(Code.SCHEMA, place, f"put the date or time {value} in quotes")
        if not deeper:
            return data
        level = deeper
    raise too_deep(place)


def _check_text(text: str, place: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise refuse(Code.SCHEMA, place, f"{text!r:.80} holds half of a surrogate pair") from None


def too_deep(place: str) -> DoorRefusal:
    return refuse(Code.LIMIT_EXCEEDED, place, f"a document may nest at most {MAX_NESTING} levels deep")
