"""Walk a JSON Schema and resolve its `$ref`s. Nothing outside the schema is ever fetched."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

MAX_PARTS = 5000

_DATA = {"const", "enum", "default", "examples"}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}


def parts(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the schema and each schema inside it. The caller may change the one that it was just given."""
    waiting = [schema]
    while waiting:
        yield (part := waiting.pop())
        for key in part.keys() - _DATA:
            value = part[key]
            inner = list(value.values()) if key in _BY_NAME and isinstance(value, dict) else value
            waiting += (x for x in (inner if isinstance(inner, list) else [inner]) if isinstance(x, dict))


def without_annotations(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a copy without the keywords that tell a language model nothing."""
    copy: dict[str, Any] = json.loads(json.dumps(schema))
    for name, definition in copy.get("$defs", {}).items():
        if isinstance(definition, dict) and definition.get("title") == name:
            del definition["title"]
    for part in parts(copy):
        for key in [x for x in part if x.startswith("x-") or x in ("$schema", "$comment", "discriminator")]:
            del part[key]
    return copy


def resolve(document: dict[str, Any], reference: str) -> Any:
    """Return the part of `document` that a `$ref` points to, or raise ValueError."""
    origin, *keys = unquote(reference).split("/")
    if origin != "#":
        raise ValueError(
            f"{reference!r:.80} points outside the schema; a reference is '#' or starts with '#/'"
        )
    target: Any = document
    try:
        for key in keys:
            target = target[
                int(key) if isinstance(target, list) else key.replace("~1", "/").replace("~0", "~")
            ]
    except (LookupError, TypeError, ValueError):
        target = None
    if not isinstance(target, dict | bool):
        raise ValueError(f"{reference!r:.80} points to no schema")
    return target
