"""Encoding and decoding unions of pydantic models. Each stored value is tagged with its class."""

import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

CLASS_KEY = "$model"
"""The key that holds a model's class name, next to its fields."""
ROOT_KEY = "$root"
"""Holds a model that is not written as fields, such as a `RootModel`."""

_SCALARS = str, int, float, bool


def is_model(cls: object) -> bool:
    # Duck typing, so that a program without pydantic models never imports pydantic.
    return hasattr(cls, "model_validate") and hasattr(cls, "model_fields")


def to_json(model: Any) -> Any:
    # pydantic's warnings quote the value, which may be a secret.
    return model.model_dump(mode="json", by_alias=True, warnings=False)


def is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


def members_of(annotation: Any) -> Iterator[Any]:
    """Yield a union's members, unwrapping `Annotated`, aliases and nested unions."""
    if typing.get_origin(annotation) is Annotated:
        yield from members_of(annotation.__origin__)
    elif is_union(annotation):
        for each in typing.get_args(annotation):
            yield from members_of(each)
    elif is_alias(annotation):
        yield from members_of(annotation.__value__)
    else:
        yield annotation


def is_alias(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeAliasType"


class ModelUnion(type):
    """A class that stands for a union, and whose instances are those of the members.

    msgspec takes no union with a custom type in it, but it takes one custom type.
    """

    def __new__(cls, annotation: Any, members: list[Any]) -> "ModelUnion":
        name = " | ".join(each.__name__ if isinstance(each, type) else repr(each) for each in members)
        if not all(is_model(each) or each in _SCALARS for each in members):
            raise TypeError(
                f"{name} is a union with a pydantic model, which may only hold other such models, "
                "str, int, float, bool and None"
            )
        return super().__new__(cls, name, (), {})

    def __init__(cls, annotation: Any, members: list[Any]) -> None:
        cls.members = members
        cls.choice = _UnionCodec(annotation, members)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, tuple(cls.members))


class _UnionCodec:
    def __init__(self, annotation: Any, members: list[Any]) -> None:
        self._annotation = annotation
        self._models = [each for each in members if is_model(each)]
        self._scalars = [each for each in members if each in _SCALARS]
        self._has_discriminator = _has_discriminator(annotation)
        short = [each.__name__ for each in self._models]
        self._names = {x: x.__name__ if short.count(x.__name__) == 1 else _full_name(x) for x in self._models}

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import TypeAdapter

        return TypeAdapter(self._annotation)

    def marked(self, model: Any, content: Any) -> Any:
        """Return what to store, given what `model` alone is stored as."""
        if (name := self._names.get(type(model))) is None:
            raise TypeError(f"a {type(model).__name__} is none of {self._listed()}; declare its type")
        if self._has_discriminator:
            return content
        if type(content) is dict and not model.__pydantic_root_model__ and ROOT_KEY not in content:
            return content | {CLASS_KEY: name}
        return {CLASS_KEY: name, ROOT_KEY: content}

    def from_input(self, data: Any) -> Any:
        """Decode external JSON. Data that fits two members equally well must name its class."""
        if is_marked(data):
            cls, content = unmarked(data, self._models)
            return _validated(cls.__name__, cls.model_validate, content)
        chosen = _validated("", self._adapter.validate_python, data)
        if self._has_discriminator or not is_model(type(chosen)):
            return chosen
        fitting = []
        for cls in self._models:
            with suppress(ValueError):
                fitting.append(cls.model_validate(data))
        # Params are stored as JSON, so a member's own JSON must decode to the same member.
        best = [x for x in fitting if to_json(x) == data] or [
            x for x in fitting if to_json(x) == to_json(chosen)
        ]
        if len(best) > 1:
            names = [self._names[type(each)] for each in best]
            advice = f'add "{CLASS_KEY}": "{names[0]}", say, or give the union a discriminator'
            raise ValueError(f"it fits {' and '.join(names)} alike; {advice}")
        return best[0] if best else chosen

    def from_stored(self, data: Any) -> Any:
        if is_marked(data):
            return read_model(*unmarked(data, self._models))
        if type(data) in self._scalars:
            return data
        if self._has_discriminator or type(data) is not dict:
            return _validated("", self._adapter.validate_python, data, **_AS_STORED)
        # It was stored before the field was a union. pydantic would prefer a str field to a date's.
        fitting, faults = [], []
        for cls in self._models:
            try:
                fitting.append(read_model(cls, data))
            except ValueError as error:
                faults.append(str(error))
        if not fitting:
            raise ValueError("; ".join(faults))
        return min(fitting, key=lambda model: _distance(model, data))

    def _listed(self) -> str:
        return ", ".join(self._names.values())


def _has_discriminator(annotation: Any) -> bool:
    if is_alias(annotation):
        return _has_discriminator(annotation.__value__)
    if is_union(annotation):
        rest = [each for each in typing.get_args(annotation) if each is not type(None)]
        return len(rest) == 1 and _has_discriminator(rest[0])
    return any(getattr(each, "discriminator", None) for each in getattr(annotation, "__metadata__", ()))


def _distance(model: Any, data: dict[Any, Any]) -> tuple[int, bool]:
    """How far `data` is from what the model would store: the fields lost, and whether any are added."""
    dumps = to_json(model), model.model_dump(by_alias=False, round_trip=True, warnings=False)
    return min(
        (sum(key not in dump or dump[key] != each for key, each in data.items()), dump.keys() != data.keys())
        for dump in (each if isinstance(each, dict) else {} for each in dumps)
    )


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def is_marked(data: Any) -> bool:
    return type(data) is dict and CLASS_KEY in data


def unmarked(data: dict[Any, Any], models: list[Any]) -> tuple[Any, Any]:
    """Return the class that the data names, and the data without that name."""
    name = data[CLASS_KEY]
    found = [each for each in models if name in (each.__name__, _full_name(each))]
    found += [each for each in models if name in vars(each).get("renamed_from", ())]
    if not found:
        # Another member may fit, but could mean the opposite: an approval and a refusal can have the same
        # fields.
        listed = ", ".join(each.__name__ for each in models)
        raise ValueError(f"its {CLASS_KEY} is {name!r:.80}, which is none of {listed}")
    fields = {key: each for key, each in data.items() if key != CLASS_KEY}
    return found[0], fields.get(ROOT_KEY, fields)


# A model is stored by alias or by name, with its dates as text, whatever its own input settings are.
_AS_STORED = {"strict": False, "by_alias": True, "by_name": True}


def read_model(cls: Any, data: Any) -> Any:
    try:
        return cls.model_validate(data, strict=False, by_alias=True, by_name=True)
    except ValueError as error:
        raise _without_input(cls.__name__, error) from None


def _validated(name: str, validate: Any, data: Any, **options: bool) -> Any:
    try:
        return validate(data, **options)
    except ValueError as error:
        raise _without_input(name, error) from None


def _without_input(name: str, error: ValueError) -> ValueError:
    """Give the first error of the model, or of each member. pydantic's own text would quote the input."""
    if not hasattr(error, "errors"):
        return error
    first: dict[Any, str] = {}
    for each in error.errors():
        steps = (name, *each["loc"]) if name else each["loc"]
        place = ".".join(map(str, steps))
        first.setdefault(steps[:1], f"{place}: {each['msg']}" if place else each["msg"])
    return ValueError("; ".join(first.values()))
