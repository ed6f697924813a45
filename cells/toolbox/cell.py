"""Tools written in Python. The signature is the schema, and the docstring is the description."""

import inspect
import typing
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeVar, overload

import msgspec
from msgspec import Struct

from cells.text import cause, clip
from cells.toolbox.messages import MAX_RESULT_BYTES, CallTool, ListTools, Outcome, ToolboxEntry
from colony import Cell, Context, handler

Method = Callable[..., Awaitable[Any]]
MethodT = TypeVar("MethodT", bound=Method)

_MARK = "__colony_tool__"


@overload
def tool(method: MethodT, /) -> MethodT: ...


@overload
def tool(*, read_only: bool) -> Callable[[MethodT], MethodT]: ...


def tool(method: Method | None = None, /, *, read_only: bool = False) -> Any:
    """Mark an `async def` of a `Toolbox` as a tool. A parameter named `ctx` gets the turn's `Context`.

    One that is `read_only` changes nothing, so it may be called again, and by a council.
    """

    def mark(method: MethodT) -> MethodT:
        if not bool(inspect.iscoroutinefunction(method)):
            raise TypeError(f"the tool {method.__qualname__} must be `async def`")
        setattr(method, _MARK, read_only)
        return method

    return mark if method is None else mark(method)


class Toolbox(Cell):
    """The base of a cell whose `@tool` methods an ego may call.

    A tool returns text, an `Outcome`, or anything that encodes as JSON. If it raises, the model is told why.
    """

    def __init_subclass__(cls) -> None:
        """Colony infers a cell's state type from its handlers, so add a handler for the tools' state type."""
        hints = (typing.get_type_hints(method).get("ctx") for method in cls._methods().values())
        if stateful := {hint for hint in hints if set(typing.get_args(hint)) - {None, type(None), Any}}:
            if len(stateful) > 1:
                raise TypeError(f"{cls.__name__} has one state, but its tools name several")

            async def call_tool(self: Toolbox, call: CallTool, ctx: Context[Any]) -> Outcome:
                return await Toolbox.call_tool(self, call, ctx)

            call_tool.__annotations__["ctx"] = stateful.pop()
            cls.call_tool = handler(call_tool)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        for method in self._methods().values():
            _spec_of(method)

    @classmethod
    def _methods(cls) -> dict[str, Method]:
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        return {name: member for name, member in members.items() if hasattr(member, _MARK)}

    @handler
    async def list_tools(self, _: ListTools) -> list[ToolboxEntry]:
        return [_spec_of(method) for method in self._methods().values()]

    @handler
    async def call_tool(self, call: CallTool, ctx: Context[Any]) -> Outcome:
        if (method := self._methods().get(call.name)) is None:
            return Outcome(f"there is no tool {call.name!r:.80}", failed=True)
        try:
            given = msgspec.structs.asdict(
                msgspec.convert(call.arguments, _arguments_of(method), strict=False)
            )
            if "ctx" in inspect.signature(method).parameters:
                given["ctx"] = ctx
            value = await method(self, **given)
            if isinstance(value, Outcome):
                return msgspec.structs.replace(value, text=clip(value.text, MAX_RESULT_BYTES))
            text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        except Exception as error:  # Retrying the turn would repeat the tool's side effects.
            return Outcome(cause(error), failed=True)
        return Outcome(clip(text, MAX_RESULT_BYTES))


@cache
def _arguments_of(method: Method) -> type[Struct]:
    hints, fields = typing.get_type_hints(method, include_extras=True), list[Any]()
    for name, parameter in list(inspect.signature(method).parameters.items())[1:]:
        if name == "ctx":
            continue
        if name not in hints or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError(f"the tool {method.__qualname__}: {parameter} must be one value, with a type")
        default = () if parameter.default is parameter.empty else (parameter.default,)
        fields.append((name, hints[name], *default))
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


@cache
def _spec_of(method: Method) -> ToolboxEntry:
    try:
        schema = msgspec.json.schema(_arguments_of(method))
    except TypeError as error:
        raise ValueError(f"the tool {method.__qualname__} has no schema: {error}") from None
    return ToolboxEntry(
        method.__name__,
        inspect.getdoc(method) or "",
        schema["$defs"].pop("Arguments") | {"$defs": schema["$defs"]},
        getattr(method, _MARK),
    )
