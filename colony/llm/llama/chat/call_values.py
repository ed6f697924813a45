"""The ways to write one argument in a format that gives each argument its own markup.

A string is written bare, with no quotes and no escapes, so only the schema says whether `12` is a string.
Other values are JSON.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from llguidance import regex_to_lark

from colony.llm.errors import InvalidValue
from colony.llm.llama.chat.call_format import ValueMarkup
from colony.llm.llama.chat.reply_format import TAG
from colony.llm.llama.grammar.narrowing import Schema, narrow

Read = tuple[Any, str] | None
"""A value and the text after its closing markup, if the text starts with one."""

_ANY = "(?s:.*)"
_TYPES = {str: "string", bool: "boolean", type(None): "null", int: "integer", float: "number", dict: "object"}


class Words(NamedTuple):
    """A few fixed values, by their spelling."""

    values: dict[str, Any]

    def lark(self, after: str) -> str:
        return " | ".join(json.dumps(word, ensure_ascii=False) for word in self.values)

    def read(self, text: str, after: str) -> Read:
        for word in sorted(self.values, key=len, reverse=True):
            if text.startswith(word + after):
                return self.values[word], text[len(word + after) :]
        return None


class BareString(NamedTuple):
    patterns: list[str]
    """The whole string must match each of them."""

    def lark(self, after: str) -> str:
        matches = [f"/{regex_to_lark(pattern, 'dw')}/" for pattern in self.patterns]
        return " & ".join(
            [*matches, f"~(/{_ANY}/ {json.dumps(_closing_tag(after), ensure_ascii=False)} /{_ANY}/)"]
        )

    def read(self, text: str, after: str) -> Read:
        value, found, rest = text.partition(after)
        return (value, rest) if found else None


class JsonValue(NamedTuple):
    schema: Schema

    def read(self, text: str, after: str) -> Read:
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except ValueError:
            return None
        return (value, text[end + len(after) :]) if text.startswith(after, end) else None


Value = Words | BareString | JsonValue


class ArgumentForm(NamedTuple):
    before: str
    value: Value
    after: str


def choices(schema: Schema, markup: dict[str, ValueMarkup]) -> list[ArgumentForm]:
    """Return the ways to write a value of `schema`, in the order in which to try reading them."""
    narrowed = narrow(schema)
    branches = list(_branches(narrowed, narrowed["$defs"], 0))
    kinds = list(dict.fromkeys(kind for kind, _ in branches))
    # If a quote is all that ends a bare string, the string could not contain a quote.
    bare = TAG.search(markup["string"].after) and {"string", "boolean", "null"}.issuperset(kinds)
    found = []
    for kind, branch in sorted(branches, key=lambda entry: entry[0] == "string"):
        if kind in markup and (bare or kind in ("boolean", "null")):
            before, sample, after = markup[kind]
            found.append(ArgumentForm(before, _bare(kind, branch, sample, after), after))
    if bare and found:
        return found
    kind = next((kind for kind in kinds if kind not in ("string", "null")), "integer")
    # Only where arrays are JSON is a string in quotes understood.
    if kind not in markup or ("array" not in markup and not {"integer", "number", "null"}.issuperset(kinds)):
        raise InvalidValue("the model has a notation of its own for such a value")
    before, _, after = markup[kind]
    return [*filter(None, map(_not_json, found)), ArgumentForm(before, JsonValue(schema), after)]


def _not_json(choice: ArgumentForm) -> ArgumentForm | None:
    """Keep `True` and `None`, since JSON's own spellings are allowed already."""
    assert isinstance(choice.value, Words)
    words = {word: value for word, value in choice.value.values.items() if word[0].isupper()}
    return choice._replace(value=Words(words)) if words else None


def _bare(kind: str, schema: Schema, sample: str, after: str) -> Words | BareString:
    if kind != "string":
        values = schema.get("enum", [True, False] if kind == "boolean" else [None])
        # Accept both spellings: the template's is in the prompt, and the model may be trained on JSON's.
        spellings = (json.dumps, str) if sample[0].isupper() else (json.dumps,)
        return Words({spell(value): value for value in values for spell in spellings})
    if "enum" in schema:
        if any(_closing_tag(after) in value for value in schema["enum"]):
            raise InvalidValue("a value holds the markup that would end it")
        return Words({value: value for value in schema["enum"]})
    parts = [schema, *schema.get("allOf", ())]
    length = f"(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})"
    return BareString([length, *(_as_full_match(part["pattern"]) for part in parts if "pattern" in part)])


def _as_full_match(pattern: str) -> str:
    """Turn a pattern to search for into one that matches the whole string."""
    found = re.fullmatch(r"(\^?)((?:\\.|[^\\])*?)(\$?)", pattern, re.DOTALL)
    if not found:
        raise InvalidValue(f"{pattern!r:.80} is not a regular expression")
    return f"{'' if found[1] else _ANY}(?:{found[2]}){'' if found[3] else _ANY}"


def _closing_tag(after: str) -> str:
    tag = TAG.search(after)
    return tag[0] if tag else after


def _branches(schema: Schema | bool, definitions: dict[str, Any], depth: int) -> Iterator[tuple[str, Schema]]:
    """Yield a narrowed schema's alternatives with their types. Anything complex counts as an object."""
    if isinstance(schema, bool) or depth > 8:
        yield "object", {}
        return
    match {key: value for key, value in schema.items() if key != "$defs"}:
        case {"$ref": str(reference), **rest} if not rest:
            yield from _branches(definitions[reference.rpartition("/")[2]], definitions, depth + 1)
        case {"anyOf": list(parts), **rest} if not rest:
            for part in parts:
                yield from _branches(part, definitions, depth + 1)
        case {"enum": list(values), **rest} if rest.keys() <= {"type"}:
            for kind in dict.fromkeys(_TYPES.get(type(value), "array") for value in values):
                yield kind, {"enum": [x for x in values if _TYPES.get(type(x), "array") == kind]}
        case {"type": "string", **rest} if rest.keys() - {
            "minLength",
            "maxLength",
            "pattern",
            "allOf",
        } or any(part.keys() != {"pattern"} for part in rest.get("allOf", ())):
            yield "object", {}
        case {"type": str(kind)}:
            yield kind, schema
        case _:
            yield "object", {}
