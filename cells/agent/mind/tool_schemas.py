"""Simplifies a tool's JSON schema to what a grammar supports, with size limits so that a call ends. No I/O.

The tool itself still checks its arguments against the whole schema.
"""

from typing import Any

Schema = dict[str, Any]

_MAX_DEPTH = 4
_MAX_WIDTH = 20
_MAX_PARTS = 100
_MAX_CHARACTERS = 400
_MAX_ITEMS = 8


def text(limit: int) -> Schema:
    return {"type": "string", "minLength": 1, "maxLength": limit}


def record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def loosen(document: Schema) -> Schema:
    parts = 0

    def walk(schema: Any, depth: int) -> Schema:
        nonlocal parts
        parts += 1
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or parts > _MAX_PARTS:
            return {}
        match schema:
            case {"$ref": str(reference)}:
                return walk(_follow(document, reference), depth + 1)
            case {"const": value}:
                return {"const": value}
            case {"enum": [*values]} if 0 < len(values) <= 200:
                return {"enum": values}
            case {"anyOf": [_, *_] as branches} | {"oneOf": [_, *_] as branches} | {"allOf": [_] as branches}:
                return {"anyOf": [walk(branch, depth + 1) for branch in branches[:_MAX_WIDTH]]}
            case {"type": [_, *_] as kinds}:
                return {"anyOf": [walk(schema | {"type": kind}, depth + 1) for kind in kinds[:_MAX_WIDTH]]}
            case {"type": "string"}:
                limit = schema.get("maxLength")
                longest = limit if type(limit) is int and 0 <= limit < _MAX_CHARACTERS else _MAX_CHARACTERS
                return {"type": "string", "maxLength": longest}
            case {"type": "integer" | "number" | "boolean" | "null" as kind}:
                return {"type": kind}
            case {"type": "array"}:
                return {
                    "type": "array",
                    "items": walk(schema.get("items"), depth + 1),
                    "maxItems": _MAX_ITEMS,
                }
            case {"properties": dict(properties)}:
                needed = schema["required"] if isinstance(schema.get("required"), list) else []
                names = sorted(properties, key=lambda name: name not in needed)[:_MAX_WIDTH]
                inner = {name: walk(properties[name], depth + 1) for name in names}
                return {"type": "object", "properties": inner, "required": [x for x in names if x in needed]}
            case {"type": "object"}:
                return {"type": "object", "maxProperties": _MAX_ITEMS}
        return {}

    loose = walk(document, 0)
    return loose if loose.get("type") == "object" else {"type": "object", "maxProperties": _MAX_ITEMS}


def _follow(document: Any, reference: str) -> Any:
    for key in reference.split("/")[1:]:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def defaults(document: Schema) -> dict[str, Any]:
    """Return the value of each argument that may be left out, where the schema gives one."""
    parts = document.get("properties")
    named = parts.items() if isinstance(parts, dict) else ()
    return {name: part["default"] for name, part in named if isinstance(part, dict) and "default" in part}


def signature(schema: Schema) -> str:
    """Write a loosened schema as a parameter list. Text is the default type."""
    described = []
    for name, part in schema.get("properties", {}).items():
        kind = "|".join(map(str, part["enum"][:8])) if "enum" in part else part.get("type", "string")
        described.append(
            f"{name}{'?' * (name not in schema['required'])}{'' if kind == 'string' else f': {kind}'}"
        )
    return ", ".join(described)
