"""Rewrite a JSON Schema as a stricter one, so that every document that llguidance allows is valid.

The result has no annotations, and every reference in it is `#/$defs/<number>`. An object takes only the
fields that it declares. Keywords that start with `x-` are for `PartialJson`.
"""

from typing import Any

from colony.llm.errors import InvalidValue
from colony.llm.llama.grammar.numbers import narrow_choices, narrow_number
from colony.llm.llama.grammar.strings import key_pattern, narrow_pattern, narrow_string
from colony.llm.schema_refs import MAX_PARTS, resolve

Schema = dict[str, Any]
Path = tuple[str, ...]

MAX_DEPTH = 64
MAX_FIELDS = 1000
MAX_CHOICES = 10_000
MAX_PATTERN_CHARACTERS = 300_000
"""A format counts as its pattern, which for a URL has about 1,300."""

_COPIED = {
    "type",
    "required",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
}
_UNSUPPORTED = {
    *("not", "if", "contains", "dependentRequired", "dependentSchemas", "dependencies"),
    *("unevaluatedItems", "contentSchema", "$dynamicRef", "$recursiveRef"),
}
_UNIONS = "anyOf", "oneOf", "allOf"


class _UnsupportedPart(InvalidValue):
    def __init__(self, path: Path, reason: object) -> None:
        where = ".".join(filter(None, path)) or "the root"
        super().__init__(
            f"an answer cannot be constrained to this schema at {where}: {reason}; "
            "loosen it and check afterwards"
        )


def narrow(schema: Schema) -> Schema:
    """Raise `InvalidValue`, naming the part, if no grammar can enforce the schema."""
    narrower = _Narrower(schema)
    try:
        root = narrower.part(schema, ())
    except _UnsupportedPart as refusal:
        raise InvalidValue(str(refusal)) from None
    return {**(root if isinstance(root, dict) else {"allOf": [root]}), "$defs": narrower.definitions}


class _Narrower:
    def __init__(self, document: Schema) -> None:
        self.definitions: dict[str, Schema | bool] = {}
        self._document = document
        self._names: dict[tuple[str, bool], str] = {}
        self._inlined: set[str] = set()
        self._parts = self._choices = self._pattern_characters = 0

    def part(self, schema: Schema | bool, path: Path, *, closed: bool = True) -> Schema | bool:
        """Without `closed`, an object may have further fields, which a schema beside it declares."""
        if isinstance(schema, bool):
            return schema
        self._count(path)
        try:
            return self._rewrite(schema, path, closed)
        except _UnsupportedPart:
            raise
        except ValueError as error:
            raise _UnsupportedPart(path, error) from error
        except (AttributeError, LookupError, TypeError) as error:
            raise _UnsupportedPart(path, f"it is malformed ({error!r})") from error

    def _count(self, path: Path) -> None:
        self._parts += 1
        if len(path) > MAX_DEPTH or self._parts > MAX_PARTS:
            raise _UnsupportedPart(
                path[:3], f"it is over {MAX_DEPTH} levels deep or has over {MAX_PARTS} parts"
            )

    def _rewrite(self, schema: Schema, path: Path, closed: bool) -> Schema:
        if unsupported := _UNSUPPORTED & schema.keys():
            raise ValueError(f"{min(unsupported)!r} is not supported")
        if schema.get("unevaluatedProperties", False) not in (False, True):
            raise ValueError("'unevaluatedProperties' is supported only as true or false")
        out = {key: schema[key] for key in schema if key in _COPIED} | self._array(schema, path)
        if schema.get("format") in ("uri", "multi-host-uri") and out.get("maxLength"):
            out["maxLength"] -= 1  # pydantic adds a slash to a bare host, and then measures.
        # Several schemas may each declare some fields of one object, which is then closed to all others.
        joint = (
            len(schema.get("allOf", ())) + len(schema.keys() & {"properties", "$ref", "anyOf", "oneOf"}) > 1
        )
        out |= self._object(schema, path, closed and not joint)
        also: list[Schema | bool] = [*self._string(schema), *narrow_number(schema)]
        if "const" in schema or "enum" in schema:
            also.append(self._enum([schema["const"]] if "const" in schema else list(schema["enum"])))
        if "$ref" in schema:
            out["$ref"] = self._reference(schema["$ref"], path, closed and not joint)
        for key in filter(schema.__contains__, _UNIONS):
            # llguidance takes oneOf if it sees that the branches exclude each other. A discriminator says so.
            exclusive = key == "oneOf" and "discriminator" not in schema
            rewrite = self._inline if exclusive else self.part
            branches = [rewrite(part, (*path, ""), closed=closed and not joint) for part in schema[key]]
            if key == "allOf":
                also += branches
            else:
                also.append({"oneOf" if exclusive else "anyOf": branches})
        if closed and joint and (names := self._fields(schema, path)):
            also.append({"properties": dict.fromkeys(names, True), "additionalProperties": False})
        if len(also) == 1 and isinstance(also[0], dict) and not also[0].keys() & out.keys():
            return out | also[0]
        return out | {"allOf": also} if also else out

    def _string(self, schema: Schema) -> list[Schema]:
        parts = narrow_string(schema)
        self._pattern_characters += sum(len(part["pattern"]) for part in parts)
        if self._pattern_characters > MAX_PATTERN_CHARACTERS:
            raise ValueError(f"its patterns and formats have over {MAX_PATTERN_CHARACTERS} characters in all")
        return parts

    def _enum(self, choices: list[Any]) -> Schema:
        self._choices += len(choices)
        if self._choices > MAX_CHOICES:
            raise ValueError(f"its enums have over {MAX_CHOICES} choices in all")
        if not choices:
            raise ValueError("it admits no value")
        return narrow_choices(choices)

    def _reference(self, reference: str, path: Path, closed: bool) -> str:
        if (reference, closed) not in self._names:
            # Assign the name first, so that a schema can be recursive.
            name = self._names[reference, closed] = str(len(self._names))
            self.definitions[name] = self.part(resolve(self._document, reference), (*path, ""), closed=closed)
        return f"#/$defs/{self._names[reference, closed]}"

    def _inline(self, schema: Any, path: Path, *, closed: bool) -> Schema | bool:
        """Like `part`, but replace a bare reference with its target, unless it is recursive."""
        bare = isinstance(schema, dict) and schema.keys() - {"title", "description"} == {"$ref"}
        if not bare or schema["$ref"] in self._inlined:
            return self.part(schema, path, closed=closed)
        self._inlined.add(schema["$ref"])
        target = self.part(resolve(self._document, schema["$ref"]), path, closed=closed)
        self._inlined.remove(schema["$ref"])
        return target

    def _fields(self, schema: Schema | bool, path: Path) -> list[str]:
        if isinstance(schema, bool):
            return []
        self._count(path)
        parts = [part for key in _UNIONS for part in schema.get(key, ())]
        parts += [resolve(self._document, schema["$ref"])] if "$ref" in schema else []
        own = [*schema.get("properties", ()), *schema.get("required", ())]
        return own + [name for part in parts for name in self._fields(part, (*path, ""))]

    def _array(self, schema: Schema, path: Path) -> Schema:
        first, rest = schema.get("prefixItems"), schema.get("items")
        if isinstance(rest, list):  # A tuple, before draft 2020-12.
            first, rest = rest, schema.get("additionalItems")
        out: Schema = {"x-set": True} if schema.get("uniqueItems") else {}
        if first is not None:
            out["prefixItems"] = [self.part(item, (*path, str(index))) for index, item in enumerate(first)]
            out["items"] = schema.get("minItems", 0) > len(first)
        if rest is not None:
            out["items"] = self.part(rest, (*path, "*"))
        return out

    def _object(self, schema: Schema, path: Path, closed: bool) -> Schema:
        out: Schema = {}
        others = self.part(schema.get("additionalProperties", True), (*path, "*"))
        if "properties" in schema:
            if len(schema["properties"]) > MAX_FIELDS:
                raise ValueError(f"it has over {MAX_FIELDS} fields")
            out["properties"] = {key: self.part(x, (*path, key)) for key, x in schema["properties"].items()}
            if "patternProperties" not in schema:
                out["properties"] |= {
                    x: others for x in schema.get("required", ()) if x not in out["properties"]
                }
        if patterns := schema.get("patternProperties"):
            out["patternProperties"] = {
                narrow_pattern(k): self.part(x, (*path, "*")) for k, x in patterns.items()
            }
        if isinstance(names := schema.get("propertyNames"), dict):
            if "$ref" in names:
                names = resolve(self._document, names["$ref"])
            if (pattern := key_pattern(names)) is not None:
                if out:
                    raise ValueError(f"'propertyNames' is not supported beside {min(out)!r}")
                return {"patternProperties": {pattern: others}, "additionalProperties": False}
        if others is not True:
            out["additionalProperties"] = others
        elif closed and out:
            out["additionalProperties"] = False
        return out
