"""Track a partial JSON document, to enforce the rules that llguidance does not.

The items of a set must be distinct, and so must the keys of a dict. A number has a limited number of digits,
and follows the rules in `numbers`. The text is assumed to be valid JSON so far, since the grammar allowed it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from colony.llm.llama.grammar.narrowing import Schema
from colony.llm.llama.grammar.numbers import NumberRule, NumberSpellings, number_rules

WHOLE_DIGITS, FRACTION_DIGITS, EXPONENT_DIGITS = 19, 17, 2

_NUMBER = re.compile(rb"-?(\d*)(?:\.(\d*))?(?:[eE][-+]?(\d*))?")
# What is left of a string, with its closing quote or with half of an escape.
_STRING = re.compile(rb'(?:[^"\\]|\\.)*+(["\\]?)', re.DOTALL)
_ESCAPE = re.compile(rb"(\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....|\\[^u])|\\.*")

Place = tuple[Schema, Schema]
"""A part of a narrowed schema, and the root schema that its references point into."""


class _OpenContainer(NamedTuple):
    """An array or object that is still open."""

    is_array: bool
    places: tuple[Place, ...]
    """The schemas that it may follow. In a union there are several."""
    distinct: bool
    start: int
    """Where in the text its last item, key or value starts."""
    key: str | None = None
    """Set while a member's value is being written."""
    position: int = 0
    seen: tuple[tuple[bytes, Any], ...] = ()
    """The text and value of each earlier item or key, if they must be distinct."""


class PartialJson(NamedTuple):
    """A JSON document so far. It is immutable, so that trying a token has no side effects."""

    roots: tuple[Place, ...]
    text: bytes = b""
    """Without the spaces between its parts."""
    containers: tuple[_OpenContainer, ...] = ()
    string: bytes | None = None
    """Inside a string: a backslash if an escape has begun, or else nothing."""
    number: bytes = b""
    rules: tuple[NumberRule, ...] = ()
    """If there are any, the number must follow one of them."""
    broken: bool = False

    @classmethod
    def start(cls, schemas: Sequence[Schema]) -> Self:
        return cls(tuple((schema, schema) for schema in schemas))

    @property
    def digits_left(self) -> int | None:
        """How many more digits the number at the end may take, if there is one."""
        parts = _NUMBER.fullmatch(self.number) if self.number else None
        if not parts or any(isinstance(rule, NumberSpellings) for rule in self.rules):
            return None
        last = parts.lastindex or 1
        return (WHOLE_DIGITS, FRACTION_DIGITS, EXPONENT_DIGITS)[last - 1] - len(parts[last])

    @property
    def may_be_dead_end(self) -> bool:
        """Whether this may be a dead end, where every continuation breaks a rule."""
        for container in self.containers:
            if container.seen and container.key is None:
                item = _normalize_escapes(self.text[container.start :])
                if any(x.startswith(item) for x, _ in container.seen) or _repeats(
                    item.rstrip(b"."), container
                ):
                    return True
        return self.digits_left == 0

    @property
    def may_stop(self) -> bool:
        """Whether the number at the end, if there is one, is complete by its rules."""
        return not self.number or self._number_fits(whole=True)

    def _number_fits(self, *, whole: bool) -> bool:
        return not self.rules or any(rule.allows(self.number.decode(), whole=whole) for rule in self.rules)

    def read(self, piece: bytes, at: int) -> tuple["PartialJson | None", int]:
        """Consume `piece` from index `at`. If the document ends, return None and the index where it ended."""
        document = self
        while at < len(piece) and not document.broken:
            if document.string is not None:
                rest = _STRING.match(document.string + piece[at:])
                assert rest
                end = at + rest.end() - len(document.string)
                string = None if rest[1] == b'"' else rest[1]
                document, at = document._replace(text=document.text + piece[at:end], string=string), end
            elif document.number and not document.containers and piece[at] not in b"+-.0123456789eE":
                return (None if document.may_stop else document._replace(broken=True)), at
            else:
                document, at = document._add(piece[at : at + 1]), at + 1
            if not (document.containers or document.number or document.broken) and document.string is None:
                return None, at
        return document, at

    def _add(self, byte: bytes) -> "PartialJson":
        if byte == b" ":
            return self
        if byte in b"-0123456789" or (self.number and byte in b"+.eE"):
            return self._add_to_number(byte)
        if not self.may_stop:
            return self._replace(broken=True)
        after = self._replace(text=self.text + byte, number=b"", string=b"" if byte == b'"' else None)
        if byte in b"[{":
            return after._replace(containers=(*self.containers, self._open(byte == b"[")))
        if byte not in b",:]}" or not self.containers:
            return after
        *outer, last = self.containers
        item = self.text[last.start :]
        if last.distinct and last.key is None and item:
            if _repeats(item, last):
                return after._replace(broken=True)
            last = last._replace(seen=(*last.seen, (_normalize_escapes(item), _value(item))))
        if byte == b":":
            outer.append(last._replace(key=str(_value(item)), start=len(after.text)))
        elif byte == b",":
            places = last.places if last.key is None else _with_member(last.places, last.key, item)
            outer.append(
                last._replace(places=places, key=None, position=last.position + 1, start=len(after.text))
            )
        return after._replace(containers=tuple(outer))

    def _add_to_number(self, byte: bytes) -> "PartialJson":
        rules = self.rules
        if not self.number:
            rules = tuple(rule for part, _ in self._places() for rule in number_rules(part))
        after = self._replace(text=self.text + byte, number=self.number + byte, rules=rules)
        return after._replace(broken=(after.digits_left or 0) < 0 or not after._number_fits(whole=False))

    def _places(self) -> Iterator[Place]:
        """Yield the schemas that the next value may follow."""
        for schema, root in _inside(self.containers[-1]) if self.containers else self.roots:
            yield from ((part, root) for part in _branches(schema, root, set()))

    def _open(self, is_array: bool) -> _OpenContainer:
        kind = "array" if is_array else "object"
        places = [(part, root) for part, root in self._places() if kind in part.get("type", kind)]
        if is_array:
            is_set = [part.get("x-set", False) for part, _ in places if "type" in part or "x-set" in part]
            distinct = bool(is_set) and all(is_set)
        else:
            distinct = not places or any(_has_free_keys(part) for part, _ in places)
        return _OpenContainer(is_array, tuple(places), distinct, len(self.text) + 1)


def _has_free_keys(schema: Schema) -> bool:
    return "patternProperties" in schema or schema.get("additionalProperties") is not False


def _value(text: bytes) -> Any:
    """Return the parsed `text`, or the text itself if it is incomplete."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _normalize_escapes(text: bytes) -> bytes:
    """Normalize the escapes, and drop an incomplete one."""

    def respell(escape: re.Match[bytes]) -> bytes:
        return json.dumps(json.loads(b'"%s"' % (escape[1] or b"")), ensure_ascii=False)[1:-1].encode()

    return _ESCAPE.sub(respell, text)


def _repeats(item: bytes, container: _OpenContainer) -> bool:
    value = _value(item)
    return any(value == other for _, other in container.seen)


def _with_member(places: tuple[Place, ...], key: str, text: bytes) -> tuple[Place, ...]:
    """Drop the branches of a union whose tag does not match."""

    def fits(schema: Schema) -> bool:
        member = schema.get("properties", {}).get(key)
        return not (isinstance(member, dict) and "enum" in member) or _value(text) in member["enum"]

    return tuple(place for place in places if fits(place[0])) if len(places) > 1 else places


def _inside(container: _OpenContainer) -> Iterator[tuple[Schema | bool, Schema]]:
    """Yield the schemas of the item or member that comes next."""
    for schema, root in container.places:
        if container.is_array:
            first = schema.get("prefixItems", ())
            yield (
                first[container.position] if container.position < len(first) else schema.get("items", True),
                root,
            )
        elif container.key in schema.get("properties", ()):
            yield schema["properties"][container.key], root
        else:
            for part in (
                *schema.get("patternProperties", {}).values(),
                schema.get("additionalProperties", True),
            ):
                yield part, root


def _branches(schema: Schema | bool, root: Schema, followed: set[str]) -> Iterator[Schema]:
    if isinstance(schema, bool):
        return
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    if not (parts or "$ref" in schema) or schema.keys() & {"type", "properties", "items", "x-set"}:
        yield schema
    if "$ref" in schema and schema["$ref"] not in followed:
        followed.add(schema["$ref"])
        parts.append(root["$defs"][schema["$ref"].rpartition("/")[2]])
    for part in parts:
        yield from _branches(part, root, followed)
