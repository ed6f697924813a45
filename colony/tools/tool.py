"""A function as a tool: what the model is told of it, how it is run, and how its result is written."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import Struct

from colony.llm.errors import check_range
from colony.llm.request import FunctionSpec
from colony.tools.approval import Approval, check_condition
from colony.tools.defaults import read_with_defaults
from colony.tools.parameters import of_function, of_schema, open_parameters, unbound

MAX_NAME_CHARACTERS = 128
MAX_RESULT_BYTES = 1 << 20

Status = Literal["done", "failed", "refused", "timed_out"]


class ToolError(Exception):
    """Raise it in a tool that was used wrongly. The model reads the message, and may try again."""


class ToolOutcome(Struct, frozen=True):
    """The recorded result of one tool call."""

    status: Status
    text: str


class Tool:
    """A function with options. A function that needs no options can be passed to `run_tools` directly.

    `max_uses` is how often it may succeed in one loop. Only a `repeatable` tool may succeed more than once
    with the same arguments.
    With a JSON `schema` the signature is not read, and the function gets the model's arguments as keywords.
    """

    def __init__(
        self,
        function: Callable[..., object],
        approval: Approval | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        max_uses: int | None = None,
        repeatable: bool = False,
        max_result_bytes: int = 2000,
    ) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(
                f"{function!r:.80} is not a tool; pass a function, a method or a functools.partial"
            )
        original = unbound(function)
        self.name: str = getattr(original, "__name__", type(original).__name__) if name is None else name
        if name is None and self.name == "<lambda>":
            raise TypeError("a lambda has no name and no types; use def, or functools.partial")
        if not (isinstance(self.name, str) and self.name.isprintable()) or not (
            0 < len(self.name) <= MAX_NAME_CHARACTERS
        ):
            raise ValueError(
                f"a tool's name is 1 to {MAX_NAME_CHARACTERS} printable characters: {name!r:.80}"
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the tool {self.name} is a generator; return a list")
        if not (approval is None or isinstance(approval, Approval)):
            raise TypeError(f"approval is {approval!r:.80}; pass an Approval(...)")
        if max_uses is not None:
            check_range("max_uses", max_uses, 1, 1 << 31)
        check_range("max_result_bytes", max_result_bytes, 100, MAX_RESULT_BYTES)
        self.function, self.approval, self.repeatable = function, approval, repeatable
        self.max_uses, self.max_result_bytes = max_uses, max_result_bytes
        parameters = of_function(self.name, function) if schema is None else of_schema(self.name, schema)
        summary = (inspect.getdoc(original) or "") if description is None else description
        self.description = f"{summary}\n{parameters.spec.description}".strip()
        self.schema = parameters.spec.parameters
        self.read: Callable[[str], dict[str, Any]] = parameters.read
        """Checks the JSON of a call, and gives the arguments by name. Raises `ValueError`."""
        signature = open_parameters(function) if schema is None else []
        self._positional = [x.name for x in signature if x.kind == x.POSITIONAL_ONLY]
        if approval:
            check_condition(approval, self.name, self.schema["properties"])

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _start(self, arguments: str) -> Awaitable[ToolOutcome]:
        try:
            given = self.read(arguments)
        except ValueError as error:  # They were valid when the model wrote them, which may be days ago.
            return self._finish(ToolError(f"the arguments are not valid: {error}"))
        positional = [given.pop(name) for name in self._positional]
        try:
            return self._finish(self.function(*positional, **given))
        except ToolError as error:
            return self._finish(error)

    @property
    def tool_name(self) -> str:
        """The runtime uses this to recognise a step as a tool call, and to name its span."""
        return self.name

    async def _run(self, arguments: str) -> ToolOutcome:
        return await self._start(arguments)

    async def _finish(self, result: object) -> ToolOutcome:
        try:
            result = await result if inspect.isawaitable(result) else result
        except ToolError as error:
            result = error
        if isinstance(result, ToolError):
            return ToolOutcome("failed", clip(str(result), self.max_result_bytes))
        return ToolOutcome("done", clip(_as_text(result), self.max_result_bytes))


def step_function(tool: Tool) -> Callable[[str], Awaitable[ToolOutcome]]:
    """Return a sync function for a sync tool, so that `ctx.step` runs it in a thread."""
    return tool._run if inspect.iscoroutinefunction(tool.function) else tool._start


def with_recorded_defaults(tool: Tool, checked: str) -> Tool:
    """Return the tool for one call, whose arguments were recorded with their defaults as `checked`."""
    tool = copy.copy(tool)
    tool.read = partial(read_with_defaults, tool.read, checked)
    return tool


def spec_of(tool: Tool) -> FunctionSpec:
    return FunctionSpec(tool.name, tool.description, tool.schema)


def clip(text: str, limit: int) -> str:
    """Return at most `limit` bytes of valid UTF-8, ending with a note if the text was cut."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return data.decode()
    mark = f"... (cut off; it has {len(data):,} bytes)"
    return data[: limit - len(mark)].decode(errors="ignore") + mark


def as_json(value: object) -> str:
    from pydantic_core import to_json

    try:
        return to_json(value, fallback=_plain, inf_nan_mode="strings").decode()
    except ValueError:  # It may hold bytes that are not UTF-8.
        return to_json(value, fallback=_plain, inf_nan_mode="strings", bytes_mode="base64").decode()


def _plain(value: object) -> object:
    return msgspec.structs.asdict(value) if isinstance(value, Struct) else str(value)


def _as_text(result: object) -> str:
    """Never raises: the tool has acted, and a failed step would run it again."""
    if isinstance(result, str):
        return result
    for write in as_json, repr:
        try:
            return write(result)
        except Exception:
            continue
    return f"a {type(result).__name__} that cannot be written as text"
