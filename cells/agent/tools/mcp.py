"""MCP servers as tools, through the official SDK. Each stays connected, and fails independently."""

import importlib.util
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeVar

import anyio
import msgspec
from msgspec import Meta, Struct, field

from cells.agent.params import Command, duration
from cells.alerts.alarms import ALARMS, AlarmState, report
from cells.alerts.messages import Check
from cells.alerts.redaction import redact
from cells.text import cause, clip
from cells.toolbox.messages import MAX_RESULT_BYTES, CallTool, ListTools, Outcome, ToolboxEntry
from colony import Cell, Context, Supervision, handler

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import ContentBlock

MAX_TOOLS_A_SERVER = 200
_LISTING_SECONDS = 30.0
_MAX_SPEC_BYTES = 16_000

ResultT = TypeVar("ResultT")


class Server(Struct, frozen=True, forbid_unknown_fields=True):
    command: Command = []
    env: dict[str, str] = {}
    url: str = ""
    allow: list[str] | None = None
    """The tools that the agent gets. The default is all."""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url) or not (
            self.command or self.url.startswith(("http://", "https://"))
        ):
            raise ValueError("a server has either a command, or a url that begins with http:// or https://")


class McpState(AlarmState):
    dropped: dict[str, int] = {}
    """How many connections to each server have been dropped."""
    owners: dict[str, tuple[str, str]] = {}
    """For each tool, its server and its name there."""


class McpConnection(NamedTuple):
    client: "Client"
    scope: anyio.CancelScope


class Unreachable(Exception):
    pass


class ToolListRefused(Unreachable):
    """The server does not list its tools, and a new connection would not change that."""


class Mcp(Cell):
    """Gives an agent the tools of MCP servers."""

    servers: Annotated[dict[str, Server], Meta(max_length=16)] = field(default_factory=dict)
    timeout: str = "1m"

    emits = ALARMS
    supervision = Supervision(timeout=7200, stuck_after=3900)  # Its own `timeout` may be an hour.
    touches_host = True

    def __post_init__(self) -> None:
        duration("timeout", self.timeout, longest="1h")
        if self.servers and importlib.util.find_spec("mcp") is None:
            raise ValueError("MCP servers need the SDK: pip install 'colony-cells[mcp]'")

    @handler
    async def list_tools(self, _: ListTools, ctx: Context[McpState]) -> list[ToolboxEntry]:
        offers: dict[str, list[ToolboxEntry]] = {name: [] for name in self.servers}
        errors: dict[str, str] = {}

        async def ask(name: str) -> None:
            for _ in range(2):  # The first try may find that the connection closed since the last turn.
                try:
                    offers[name] = await self._use(name, _tools_of, _LISTING_SECONDS / 2, ctx)
                    errors.pop(name, None)
                    return
                except Unreachable as error:
                    errors[name] = str(error)
                    if isinstance(error, ToolListRefused):
                        return

        async with anyio.create_task_group() as tasks:
            for name in self.servers:
                tasks.start_soon(ask, name)
        tools, ctx.state.owners = [], {}
        for name, specs in offers.items():
            allowed = self.servers[name].allow
            if missing := sorted(set(allowed or ()) - {spec.name for spec in specs}):
                errors.setdefault(name, f"it has no tool {missing[0]!r}")
            for spec in specs:
                if allowed is None or spec.name in allowed:
                    known_as = f"{name}_{spec.name}" if spec.name in ctx.state.owners else spec.name
                    ctx.state.owners[known_as] = name, spec.name
                    tools.append(msgspec.structs.replace(spec, name=known_as))
        said = {name: f"the MCP server {name}: {errors.get(name, 'it works again')}" for name in self.servers}
        report(ctx, *(Check("mcp", name, name in errors, said[name]) for name in self.servers))
        return tools

    @handler
    async def call_tool(self, call: CallTool, ctx: Context[McpState]) -> Outcome:
        server, name = ctx.state.owners.get(call.name, ("", ""))
        if server not in self.servers:
            return Outcome(f"there is no tool {call.name!r:.80}", failed=True)

        async def run(client: "Client") -> Outcome:
            try:
                result = await client.call_tool(name, call.arguments)
            except Exception as error:
                if not _is_server_error(error):
                    raise
                return Outcome(redact(cause(error)), failed=True)
            text = "\n".join(map(_text_of, result.content))
            text = text or msgspec.json.encode(result.structured_content).decode()
            return Outcome(clip(text, MAX_RESULT_BYTES), result.is_error)

        try:
            return await self._use(server, run, duration("timeout", self.timeout), ctx)
        except Unreachable as error:
            return Outcome(str(error), failed=True)

    async def _use(
        self,
        name: str,
        work: Callable[["Client"], Awaitable[ResultT]],
        seconds: float,
        ctx: Context[McpState],
    ) -> ResultT:
        connection, why = None, f"no answer within {seconds:g} seconds"
        try:
            connection = await ctx.resource(self._connect, name, ctx.state.dropped.get(name, 0))
            with anyio.move_on_after(seconds):
                return await work(connection.client)
        except ToolListRefused:
            raise
        except Exception as error:
            why = redact(cause(error))
        if connection:
            connection.scope.cancel()
        ctx.state.dropped[name] = ctx.state.dropped.get(name, 0) + 1
        raise Unreachable(why)

    @asynccontextmanager
    async def _connect(self, name: str, generation: int) -> AsyncIterator[McpConnection]:
        await anyio.to_thread.run_sync(importlib.import_module, "mcp")  # It takes a second.
        from mcp import Client, StdioServerParameters, stdio_client

        server, opened = self.servers[name], False
        with anyio.move_on_after(_LISTING_SECONDS) as scope:
            program, *arguments = server.command or [""]
            child = StdioServerParameters(command=program, args=arguments, env=server.env)
            async with Client(server.url or stdio_client(child, sys.__stderr__ or sys.stderr)) as client:
                scope.deadline, opened = float("inf"), True
                yield McpConnection(client, scope)
        if not opened:
            raise TimeoutError(f"it did not start within {_LISTING_SECONDS:g} seconds")


def _is_server_error(error: Exception) -> bool:
    """Whether the server refused the request or gave a faulty result, over a connection that still works."""
    from mcp.shared.exceptions import (
        ConnectionClosedError,
        MCPError,
        RequestTimeoutError,
        SessionNotFoundError,
    )

    lost = isinstance(error, ConnectionClosedError | RequestTimeoutError | SessionNotFoundError)
    return isinstance(error, MCPError | RuntimeError | ValueError) and not lost


def _text_of(part: "ContentBlock") -> str:
    from mcp import types

    match part:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
            return f"{uri}:\n{text}"
        case types.EmbeddedResource(resource=resource):
            return f"({resource.uri} is binary, and not shown)"
        case types.ResourceLink(name=name, uri=uri):
            return f"(a link to {name}: {uri})"
    return f"({part.type}, not shown)"


async def _tools_of(client: "Client") -> list[ToolboxEntry]:
    """Follow an empty cursor too. Some servers use it to mean the end, and then start over or reject it."""
    from mcp import MCPError, types

    specs: dict[str, ToolboxEntry] = {}
    cursor, followed = None, set[str | None]()
    while cursor not in followed and len(specs) < MAX_TOOLS_A_SERVER:
        followed.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor, cache_mode="bypass")
        except MCPError as error:
            if cursor == "" and _is_server_error(error):
                break
            if error.code == types.INVALID_PARAMS:
                raise ToolListRefused(redact(cause(error))) from None
            raise
        for found in page.tools:
            small = len(msgspec.json.encode(found.input_schema)) <= _MAX_SPEC_BYTES
            schema = found.input_schema if small else {"type": "object"}
            read_only = bool(found.annotations and found.annotations.read_only_hint)
            specs[found.name] = ToolboxEntry(
                found.name[:100], clip(found.description or "", 1000), schema, read_only
            )
        cursor = page.next_cursor
    return list(specs.values())[:MAX_TOOLS_A_SERVER]
