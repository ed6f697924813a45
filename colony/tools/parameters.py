"""Build a tool's JSON Schema and argument parser from a signature, a schema or an answer type. No I/O.

pydantic is imported at first use, since a colony may well call no model.
"""

import inspect
import json
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Annotated, Any, NamedTuple
from weakref import WeakKeyDictionary

from colony.llm.answer_schema import AnswerSchema
from colony.llm.request import FunctionSpec
from colony.llm.tools import function_spec_of

_MAX_ERRORS = 5


class ToolParameters(NamedTuple):
    spec: FunctionSpec
    """With no name yet. Its description holds only what the schema adds to the tool's own."""
    read: Callable[[str], Any]
    """Parses the JSON. If it is invalid, raises ValueError with a message for the model."""


# Weak, because a function defined in a handler holds that turn's context and state.
_cache: WeakKeyDictionary[Callable[..., Any], dict[tuple[str, ...], ToolParameters]] = WeakKeyDictionary()


def unbound(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function that has the name, the docstring and the annotations."""
    inner: Callable[..., Any] = inspect.unwrap(getattr(function, "__func__", function))
    return unbound(inner.func) if isinstance(inner, partial) else inner


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters without the keywords that `partial` has bound, so the model cannot set those."""
    bound: set[str] = set()
    inner: Any = function
    while inner is not None:
        if isinstance(inner, partial):
            bound, inner = bound | inner.keywords.keys(), inner.func
        else:
            inner = getattr(inner, "__func__", None) or getattr(inner, "__wrapped__", None)
    return [x for x in inspect.signature(function).parameters.values() if x.name not in bound]


def of_function(name: str, function: Callable[..., Any]) -> ToolParameters:
    """Its `read` gives the arguments by name."""
    parameters, original = open_parameters(function), unbound(function)
    key = tuple(parameter.name for parameter in parameters)
    known = _cache.setdefault(original, {}) if inspect.isfunction(original) else {}
    if key not in known:
        known[key] = _of_fields(f"the tool {name}", {x.name: _field(name, original, x) for x in parameters})
    return known[key]


def _field(tool: str, function: Callable[..., Any], parameter: inspect.Parameter) -> tuple[Any, Any]:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"the tool {tool} takes {parameter}; a model fills in only named parameters")
    if parameter.annotation is parameter.empty:
        fix = "annotate it, or bind it with functools.partial"
        raise TypeError(f"the parameter {parameter.name} of the tool {tool} has no type; {fix}")
    # One at a time, since the type of a bound parameter may be imported only for type checkers.
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    names = getattr(function if inspect.isroutine(function) else type(function).__call__, "__globals__", {})
    try:
        hint = typing.get_type_hints(holder, names, names, include_extras=True)["it"]
    except NameError as error:
        raise TypeError(f"the type of {parameter.name} in the tool {tool} is unknown: {error}") from None
    return hint, ... if parameter.default is parameter.empty else parameter.default


def _of_fields(owner: str, fields: dict[str, tuple[Any, Any]]) -> ToolParameters:
    from pydantic import ConfigDict, Field, PydanticUserError, create_model

    # Under aliases, since pydantic refuses some names, such as `model_config` and `_id`.
    renamed: dict[str, Any] = {
        f"field_{place}": (Annotated[hint, Field(alias=name)], default)
        for place, (name, (hint, default)) in enumerate(fields.items())
    }
    # NaN compares false with any limit, so it would bypass an approval's `when`.
    config = ConfigDict(extra="forbid", allow_inf_nan=False)
    try:
        whole = _of_model(create_model("arguments", __config__=config, **renamed))
    except (PydanticUserError, ValueError) as error:
        cause = str(error).partition(". ")[0]
        fix = "use types that pydantic knows, and bind clients with functools.partial"
        raise TypeError(f"{owner} has no JSON Schema: {cause}; {fix}") from None
    whole.spec.parameters.pop("title", None)
    names = list(fields)

    def read(text: str) -> dict[str, Any]:
        return {name: value for name, (_, value) in zip(names, whole.read(text), strict=True)}

    return ToolParameters(whole.spec, read)


def _of_model(model: Any) -> ToolParameters:
    from pydantic import ValidationError

    def read(text: str) -> Any:
        try:
            return model.model_validate_json(text)
        except ValidationError as error:
            faults = [(".".join(map(str, x["loc"])), x["msg"]) for x in error.errors()[:_MAX_ERRORS]]
            raise ValueError("; ".join(f"{at}: {why}" if at else why for at, why in faults)) from None

    return ToolParameters(function_spec_of("", model), read)


def of_schema(name: str, schema: Mapping[str, Any]) -> ToolParameters:
    if not isinstance(schema, Mapping) or schema.get("type") != "object":
        raise TypeError(f'the schema of the tool {name} must be a dict with "type": "object"')
    return ToolParameters(
        FunctionSpec("", "", {"properties": {}, **schema}), lambda text: AnswerSchema(schema).read(text)
    )


@lru_cache(256)
def of_answer(answer: Any) -> tuple[str | None, ToolParameters]:
    """Return the answer tool's name, if the type gives it one, and its parameters.

    A pydantic model gives its name, and its fields are the arguments. Any other type is a single argument.
    """
    if answer is str:
        schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        return None, ToolParameters(FunctionSpec("", "", schema), _read_text)
    from colony.llm.pydantic_schema import is_model

    if is_model(answer) and not answer.__pydantic_root_model__:
        return answer.__name__, _of_model(answer)
    wrapped = _of_fields(f"the answer's type {answer!r:.80}", {"value": (answer, ...)})
    return None, ToolParameters(wrapped.spec, lambda text: wrapped.read(text)["value"])


def _read_text(arguments: str) -> str:
    with suppress(RecursionError):
        match json.loads(arguments):
            case {"text": str(text)} if text.strip():
                return text.encode(errors="replace").decode()
    raise ValueError("text must be a string that is not empty")
