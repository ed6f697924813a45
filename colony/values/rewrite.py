"""Replace the parts of a value that msgspec would change with stand-ins that decode to the original.

Only the parts that need it are visited: datetimes, unions of models, what has no declared type, and recursive
types. The value itself is never changed, and is returned as it is when no part needs a stand-in.
"""

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from enum import Enum
from functools import partial
from itertools import repeat
from operator import is_
from typing import Any

from msgspec import UNSET, Raw, Struct, inspect
from msgspec.msgpack import Ext
from msgspec.structs import force_setattr

from colony.codec import DEFAULT_FACTORIES, PATH_TYPES, TAGGED, TEXT_TYPES, encode, encode_sorted, to_plain
from colony.model_unions import ModelUnion, is_model
from colony.values.compare import check_zone
from colony.values.packing import join_map
from colony.values.parts import MAX_DEPTH, SCALARS, Unstorable, is_secret, key_step, secret, too_deep
from colony.values.type_analysis import RECORDS, below, children, holds_model, is_untyped, model_union

Rewrite = Callable[[Any, int], Any]
"""Takes a value and its depth."""

_ARRAYS = list, tuple, set, frozenset
_WITH_ZONE = datetime, time
_all_scalars = SCALARS.issuperset


def _unchanged(value: Any, depth: int) -> Any:
    return value


def _zoned(value: Any, depth: int) -> Any:
    if isinstance(value, _WITH_ZONE) and value.tzinfo is not UTC and value.tzinfo is not None:
        check_zone(value)
        if type(value) is datetime and value.utcoffset():
            return value.isoformat()  # MessagePack's timestamp has no offset.
    return value


@dataclass(frozen=True)
class Rewriter:
    sort: bool = False
    tuples_as_lists: bool = False
    """Whether a tuple with no declared type may come back as a list."""
    subclasses_as_plain: bool = False
    """Whether a str enum, say, or a subclass of dict, with no declared type may come back as its base."""
    models_by_name: bool = False
    """Whether to store pydantic models under their fields' names, and not as their JSON."""

    def compile(self, root: inspect.Type) -> Rewrite | None:
        """Return None if values of this type need no visit."""
        rewrite = self._compile(root, {})
        return None if rewrite is _unchanged else rewrite

    def _needs_visit(self, node: inspect.Type) -> bool:
        return (
            is_untyped(node)
            or isinstance(node, inspect.DateTimeType | inspect.TimeType)
            or model_union(node) is not None
            or (self.models_by_name and holds_model(node))
            or (isinstance(node, RECORDS) and any(each is node for each in below(node)))
        )

    def _compile(self, node: inspect.Type, done: dict[int, Rewrite]) -> Rewrite:
        if id(node) in done:
            return done[id(node)]
        if not any(map(self._needs_visit, (node, *below(node)))):
            return _unchanged
        if is_untyped(node):
            return self._untyped
        if union := model_union(node):
            return partial(self._member, union)
        if holds_model(node):
            return self._model
        if isinstance(node, inspect.DateTimeType | inspect.TimeType):
            return _zoned
        # A recursive type refers to itself before its function exists, so register a forwarder first.
        done[id(node)] = lambda value, depth: done[id(node)](value, depth)
        done[id(node)] = self._container(node, [self._compile(each, done) for each in children(node)])
        return done[id(node)]

    def _container(self, node: inspect.Type, inner: list[Rewrite]) -> Rewrite:
        """A value of another type than the declared one is left alone: reading it back refuses it."""
        match node:
            case inspect.StructType() | inspect.DataclassType():
                cls = getattr(node.cls, "__origin__", node.cls)
                return _record(cls, [each.name for each in node.fields], inner)
            case inspect.TypedDictType():
                return _typed_dict([each.name for each in node.fields], inner)
            case inspect.DictType():
                return lambda x, depth: self._dict(x, inner[0], inner[1], depth) if isinstance(x, dict) else x
            case inspect.CollectionType():
                return lambda x, depth: (
                    self._array(x, repeat(inner[0]), depth) if isinstance(x, _ARRAYS) else x
                )
            case inspect.TupleType() | inspect.NamedTupleType():
                return lambda x, depth: (
                    self._array(x, inner, depth) if isinstance(x, _ARRAYS) and len(x) <= len(inner) else x
                )
        return _union(inner)

    def _encode(self, value: Any) -> bytes:
        return encode_sorted(value) if self.sort else encode(value)

    def _array(self, value: Any, rewrites: Iterable[Rewrite], depth: int) -> Any:
        if depth >= MAX_DEPTH:
            raise too_deep()
        if _all_scalars(map(type, value)):
            return value
        items: list[Any] = []
        try:
            for each, rewrite in zip(value, rewrites, strict=False):
                items.append(each if type(each) in SCALARS else rewrite(each, depth + 1))
        except Unstorable as fault:
            raise fault.within(f"[{len(items)}]") from None
        if all(map(is_, items, value)):
            return value
        return sorted(items, key=self._encode) if isinstance(value, set | frozenset) else items

    def _dict(self, value: dict[Any, Any], of_key: Rewrite, of_value: Rewrite, depth: int) -> Any:
        if depth >= MAX_DEPTH:
            raise too_deep()
        if type(value) is dict and _all_scalars(map(type, value.values())) and _all_scalars(map(type, value)):
            return value
        keys, items = [], []
        for key, each in value.items():
            try:
                keys.append(key if type(key) in SCALARS else of_key(key, depth + 1))
                items.append(each if type(each) in SCALARS else of_value(each, depth + 1))
            except Unstorable as fault:
                raise fault.within(key_step(key)) from None
        if not all(map(is_, keys, value)):  # A stand-in may not be hashable.
            pairs = list(zip(map(self._encode, keys), map(self._encode, items), strict=True))
            return Raw(join_map(sorted(pairs) if self.sort else pairs))
        if type(value) is dict and all(map(is_, items, value.values())):
            return value
        return dict(zip(keys, items, strict=True))

    def _tagged(self, value: object, *content: Any) -> Ext:
        return Ext(TAGGED, self._encode([type(value).__name__, *content]))

    def _untyped(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls in SCALARS or (cls is Ext and value.code != TAGGED):
            return value
        if cls is dict:
            return self._dict(value, self._untyped, self._untyped, depth)
        if cls is list or (self.tuples_as_lists and isinstance(value, tuple)):
            return self._array(value, repeat(self._untyped), depth)
        if cls is tuple:
            return self._tagged(value, self._array(value, repeat(self._untyped), depth))
        if cls is set or cls is frozenset:
            return self._tagged(value, sorted(self._array(value, repeat(self._untyped), depth), key=encode))
        if cls is deque:
            return self._tagged(value, list(self._array(value, repeat(self._untyped), depth)), value.maxlen)
        if cls is datetime and value.tzinfo is not None and _zoned(value, depth) is value:
            return value
        if cls in TEXT_TYPES or cls in PATH_TYPES or cls is bytearray:
            return self._tagged(value, _zoned(value, depth))
        if isinstance(value, dict):
            return self._dict_subclass(value, depth)
        if self.subclasses_as_plain and isinstance(value, Enum) and isinstance(value, str | int):
            return value
        return self._unsupported_type(value)

    def _dict_subclass(self, value: dict[Any, Any], depth: int) -> Any:
        cls = type(value)
        if cls is OrderedDict:  # Never sorted: its order is part of its value.
            return self._tagged(value, Raw(encode(replace(self, sort=False)._untyped(dict(value), depth))))
        items = self._dict(value, self._untyped, self._untyped, depth)
        if cls is Counter:
            return self._tagged(value, items)
        factory = getattr(value, "default_factory", None)
        if cls is defaultdict and factory and factory in DEFAULT_FACTORIES.values():
            return self._tagged(value, items, factory.__name__)
        if self.subclasses_as_plain:
            return items
        raise Unstorable(f"this {cls.__name__} would be read back as a dict; store dict(...) of it")

    def _unsupported_type(self, value: object) -> Any:
        if is_secret(type(value)):
            raise secret()
        name = type(value).__name__
        raise Unstorable(f"a {name} cannot be read back where no type is declared; annotate it with its type")

    def _member(self, union: ModelUnion, value: Any, depth: int) -> Any:
        if not is_model(type(value)):
            return value
        content = self._model(value, depth) if self.models_by_name else to_plain(value)
        try:
            return union.choice.marked(value, content)
        except TypeError as error:
            raise Unstorable(str(error)) from None

    def _model(self, value: Any, depth: int) -> Any:
        if not hasattr(value, "model_dump"):
            return value
        fields = value.model_dump(by_alias=False, round_trip=True, warnings=False)
        return _ModelRewriter(self.sort)._untyped(fields, depth)


class _ModelRewriter(Rewriter):
    """For a model's fields. pydantic knows their types, and makes an enum or a URL again from its JSON."""

    def _unsupported_type(self, value: object) -> Any:
        from pydantic_core import to_jsonable_python

        try:
            return to_jsonable_python(value)
        except ValueError:
            return super()._unsupported_type(value)


def _record(cls: type, names: Sequence[str], inner: list[Rewrite]) -> Rewrite:
    assign: Callable[[Any, str, Any], None] = force_setattr if issubclass(cls, Struct) else object.__setattr__
    visited = [(name, each) for name, each in zip(names, inner, strict=True) if each is not _unchanged]

    def rewrite(value: Any, depth: int) -> Any:
        if type(value) is not cls:
            return value
        if depth >= MAX_DEPTH:
            raise too_deep()
        result = value
        for name, of_field in visited:
            field = getattr(value, name, UNSET)
            try:
                stand_in = field if field is UNSET else of_field(field, depth + 1)
            except Unstorable as fault:
                raise fault.within(f".{name}") from None
            if stand_in is not field:
                result = copy.copy(value) if result is value else result
                assign(result, name, stand_in)
        return result

    return rewrite


def _typed_dict(names: Sequence[str], inner: list[Rewrite]) -> Rewrite:
    def rewrite(value: Any, depth: int) -> Any:
        if not isinstance(value, dict):
            return value
        if depth >= MAX_DEPTH:
            raise too_deep()
        result = dict(value)
        for name, of_field in zip(names, inner, strict=True):
            if name in value:
                try:
                    result[name] = of_field(value[name], depth + 1)
                except Unstorable as fault:
                    raise fault.within(key_step(name)) from None
        return result

    return rewrite


def _union(inner: list[Rewrite]) -> Rewrite:
    def rewrite(value: Any, depth: int) -> Any:
        for of_member in inner:
            if (stand_in := of_member(value, depth)) is not value:
                return stand_in
        return value

    return rewrite
