"""A seat's tools. The sitting runs them, wherever the seat is, and their results are recorded."""

import hashlib
import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from cells.council.ballots import ToolOffer
from cells.text import cause, clip
from cells.toolbox.cell import Toolbox
from cells.toolbox.messages import CallTool, ListTools
from colony import Context, Undeliverable

if TYPE_CHECKING:
    from colony.tools import Tool

MAX_FOUND = 20
"""The most lines that one call adds to the evidence."""
_LINE_BYTES = 400


class Lookup(NamedTuple):
    """A tool whose results are already recorded for replay, as those of `ctx.ask` are."""

    offer: ToolOffer
    run: Callable[[dict[str, Any]], Awaitable[Sequence[str]]]


AnyTool: TypeAlias = "Callable[..., object] | Tool | Lookup | str"


async def lookups_of(ctx: Context[Any], tools: Sequence[AnyTool]) -> dict[str, Lookup]:
    """Raises `Undeliverable` or `LookupFailed` if a cell offers no tools."""
    found: list[Lookup] = []
    for tool in tools:
        if isinstance(tool, Lookup):
            found.append(tool)
        elif isinstance(tool, str):
            found += await _of_cell(ctx, tool)
        else:
            found.append(_of_function(ctx, tool))
    names = [each.offer.name for each in found]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"a seat has two tools named {duplicates[0]}")
    return dict(zip(names, found, strict=True))


def call_text(name: str, arguments: dict[str, Any]) -> str:
    given = ", ".join(
        f"{key}={json.dumps(x, ensure_ascii=False, default=str)}" for key, x in arguments.items()
    )
    return f"{name}({given})"


async def look_up(lookup: Lookup, arguments: dict[str, Any]) -> list[str]:
    """Return lines of evidence. A call that fails or finds nothing gives none."""
    try:
        lines = await lookup.run(arguments)
    except Undeliverable as error:
        raise LookupFailed(cause(error)) from None
    return _bounded(lines)


class LookupFailed(Exception):
    """A tool call failed. The seat is shown the message."""


async def _of_cell(ctx: Context[Any], path: str) -> list[Lookup]:
    async def run(name: str, arguments: dict[str, Any]) -> list[str]:
        outcome = await ctx.ask(path, Toolbox.call_tool, CallTool(name, arguments))
        if outcome.failed:
            raise LookupFailed(outcome.text)
        return _prefixed_with_call(call_text(name, arguments), outcome.text.splitlines())

    specs = [each for each in await ctx.ask(path, Toolbox.list_tools, ListTools()) if each.read_only]
    if not specs:
        raise LookupFailed(f"{path} has no tool that is marked as read-only")
    return [Lookup(ToolOffer(x.name, x.description, x.schema), partial(run, x.name)) for x in specs]


def _of_function(ctx: Context[Any], function: "Callable[..., object] | Tool") -> Lookup:
    from colony.tools import Tool  # Imports pydantic, which a watch with no model does not need.

    tool = function if isinstance(function, Tool) else Tool(function)
    if tool.approval:
        raise ValueError(f"the tool {tool.name} needs approval, but a council's tools must be read-only")

    async def call(arguments: str) -> list[str] | str:
        try:
            result = tool.function(**tool.read(arguments))
            return _lines(await result if inspect.isawaitable(result) else result)
        except Exception as error:  # The other seats and tools may still settle the question.
            return cause(error)

    def call_in_thread(arguments: str) -> list[str] | str:
        try:
            return _lines(tool.function(**tool.read(arguments)))
        except Exception as error:
            return cause(error)

    async def run(arguments: dict[str, Any]) -> list[str]:
        given = json.dumps(arguments, sort_keys=True)
        # The step's name includes the arguments, so that a different call on a retry is not a mismatch.
        name = f"{tool.name[:60]} {hashlib.sha256(given.encode()).hexdigest()[:16]}"
        if inspect.iscoroutinefunction(tool.function):
            result = await ctx.step(name, call, given)
        else:
            result = await ctx.step(name, call_in_thread, given)
        if isinstance(result, str):
            raise LookupFailed(result)
        return _prefixed_with_call(call_text(tool.name, arguments), result)

    return Lookup(ToolOffer(tool.name, tool.description, tool.schema), run)


def _lines(result: object) -> list[str]:
    items = result if isinstance(result, list | tuple) else [result]
    texts = (x if isinstance(x, str) else json.dumps(x, ensure_ascii=False, default=str) for x in items)
    return _bounded([line for text in texts for line in text.splitlines()])


def _bounded(lines: Sequence[str]) -> list[str]:
    lines = [line for line in lines if line.strip()]
    if len(lines) > MAX_FOUND:
        lines[MAX_FOUND - 1 :] = [f"and {len(lines) - MAX_FOUND + 1:,} more lines"]
    return [clip(line, _LINE_BYTES) for line in lines]


def _prefixed_with_call(call: str, lines: list[str]) -> list[str]:
    """A result such as "3" means nothing without its call."""
    return [f"{clip(call, 100)}: {line}" for line in lines if line.strip()]
