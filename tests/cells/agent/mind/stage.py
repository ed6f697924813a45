"""templates/mind on the virtual clock, with a scripted model."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from cells.agent.mind.ego import Ego
from cells.agent.tools import Toolbox, tool
from cells.alerts.gate.store import SENT
from cells.alerts.messages import Alert
from cells.alerts.sinks.base import Question
from cells.toolbox.messages import CallTool
from colony import Colony, Context, State
from colony.llm.request import CompletionRequest
from colony.testing import ScriptedModel, simulate

HOME = "/house/mind"


class Calls(State):
    count: int = 0


class Meter(Toolbox):
    @tool
    async def read_meter(self, ctx: Context[Calls]) -> str:
        """Read the meter."""
        ctx.state.count += 1
        return f"reading {ctx.state.count}"

    @tool
    async def read_sign(self) -> str:
        """Read the sign."""
        return "closed " * 2000


def call(tool: str, **arguments: object) -> dict[str, object]:
    return {"tool": tool, "arguments": arguments}


def offered(request: CompletionRequest) -> list[str]:
    return [choice["properties"]["tool"]["const"] for choice in (request.json_schema or {}).get("anyOf", [])]


def habit(
    action: Callable[[CompletionRequest], dict[str, object]] | None = None, thought: str = "Hm."
) -> ScriptedModel:
    """A model that takes one action if it may, and then ends its turn."""

    def script(request: CompletionRequest) -> object:
        tools, last = offered(request), request.messages[-1].content
        if not tools:
            return last[-200:] if request.lane.endswith("#talk") else thought
        if action and not last.startswith("Result") and (wanted := action(request))["tool"] in tools:
            return wanted
        return call("reply") if "reply" in tools else call("sleep", minutes=600)

    return ScriptedModel(script, seconds=1)


@asynccontextmanager
async def mind(
    model: ScriptedModel | None,
    db: Path | None = None,
    crash_after: int | None = None,
    **params: dict[str, Any],
) -> AsyncIterator[Colony]:
    usual = {
        "ego": {"tools": ["files", "/meter"]},
        "thinker": {"time_zone": "UTC"},
        "console": {"enabled": False},
    }
    merged = {name: usual.get(name, {}) | params.get(name, {}) for name in usual | params}
    house = {"cells": {"mind": {"template": "mind", "params": merged}}}
    root = {"cells": {"house": house, "meter": {"type": "Meter"}}}
    async with simulate(db, root=root, cells=[Meter], model=model, crash_after=crash_after) as colony:
        yield colony
        await colony.flush()
        assert await colony.ledger.dead_letters() == []


async def ask(colony: Colony, text: str) -> str:
    return await colony.ref(f"{HOME}/ego", Ego).ask(Ego.question, Question("test", text))


async def alerts(colony: Colony) -> list[Alert]:
    await colony.flush()
    return [row.alert for row in await colony.ledger.scan(f"{HOME}/gate", SENT)]


async def readings(colony: Colony) -> int:
    outcome = await colony.ref("/meter", Meter).ask(Meter.call_tool, CallTool("read_meter", {}))
    return int(outcome.text.split()[1]) - 1
