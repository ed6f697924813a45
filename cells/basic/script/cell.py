"""The `script` cell: its params, and one request to the sandbox for each message."""

import ast
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import anyio
from msgspec import Meta, to_builtins

from cells.basic.script.child_process import ScriptFailed, ScriptProcess, open_script_process
from cells.basic.script.runner import pack
from cells.basic.script.sandbox import command, why_unavailable
from colony import Cell, Context, Message, State, Supervision, handler, seconds

MAX_CODE_CHARACTERS = 256 << 10
MAX_SECONDS = 24 * 3600
_START_TIMEOUT = 30


class _ScriptState(State):
    values: Any = {}
    """The script's state: any kind of dict, with any keys."""


class Script(Cell):
    """Runs `handle(message, ctx)` from its `code` for each message, in a sandbox."""

    code: str
    timeout: str = "10s"
    memory_mib: Annotated[int, Meta(ge=32, le=1 << 20)] = 256
    network: bool = False
    env: dict[str, str] = {}
    """All the environment that the script gets."""

    emits = (Message,)
    # Its own `timeout` ends a turn. A script that meets an outage must be reported long before a day is over.
    supervision = Supervision(timeout=MAX_SECONDS + 2 * _START_TIMEOUT, stuck_after=3600)
    touches_host = True

    def __post_init__(self) -> None:
        if not 0 < seconds(self.timeout) <= MAX_SECONDS:
            raise ValueError("timeout must be above zero, and a day at most")
        if len(self.code) > MAX_CODE_CHARACTERS:
            raise ValueError(f"code may have at most {MAX_CODE_CHARACTERS:,} characters")
        try:
            with warnings.catch_warnings(action="ignore"):
                statements = ast.parse(self.code).body
        except SyntaxError as error:
            raise ValueError(f"line {error.lineno} of the code: {error.msg}") from None
        except (RecursionError, MemoryError):
            raise ValueError("the code is nested too deeply") from None
        if not any(isinstance(each, ast.FunctionDef) and each.name == "handle" for each in statements):
            raise ValueError("the code needs a `def handle(message, ctx):`")
        if why := why_unavailable():
            raise ValueError(why)

    @asynccontextmanager
    async def _child(self) -> AsyncIterator[ScriptProcess]:
        async with open_script_process(
            command(network=self.network, scratch_bytes=self.memory_mib << 20)
        ) as child:
            limits = {"memory": self.memory_mib << 20, "seconds": seconds(self.timeout)}
            with anyio.fail_after(_START_TIMEOUT):
                await child.exchange(
                    pack({"code": self.code, "env": self.env, **limits}, "params", exact=False)
                )
            yield child

    @handler
    async def run(self, _: Message, ctx: Context[_ScriptState]) -> Any:
        child, envelope = await ctx.resource(self._child), ctx.envelope
        route = str(envelope.hop["route"])
        request = {
            "type": route,
            "sender": envelope.sender,
            "context": pack(dict(envelope.context), "context", exact=False),
            # A datetime reaches the script as text, as a date or a UUID does.
            "message": pack(ctx.plain(), route, exact=False, other=to_builtins),
            "state": pack(ctx.state.values, "ctx.state", exact=True),
        }
        with anyio.move_on_after(seconds(self.timeout)):
            done = await child.exchange(request)
            ctx.state.values = done.state
            for kind, fields in done.emitted:
                ctx.emit_plain(kind, fields)
            return done.reply
        raise ScriptFailed(f"the script took longer than its timeout of {self.timeout}")
