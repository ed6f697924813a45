import socket
import sys
import time
from pathlib import Path

import anyio
import psutil
import pytest

from cells.agent.tools.mcp import Mcp
from cells.selftests.clock import Clock
from cells.toolbox.messages import CallTool, ListTools, Outcome
from tests.cells.agent.rig import alone, received

PARCELS = [sys.executable, str(Path(__file__).with_name("parcels.py"))]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_real_server_stays_connected_comes_back_after_a_failure_and_ends_with_the_colony(
    backend: str,
) -> None:
    servers = {
        "gone": {"command": ["no-such-server"]},
        "mute": {"command": ["true"]},
        "post": {"command": PARCELS, "env": {"PARCEL_CITY": "Riga"}},
    }

    async def main() -> None:
        async with alone("mcp", {"servers": servers, "timeout": "2s"}, Clock(time.time())) as colony:
            mcp = colony.ref("/it", Mcp)

            async def call(name: str, **arguments: object) -> Outcome:
                return await mcp.ask(Mcp.call_tool, CallTool(name, arguments))

            status, *_ = await mcp.ask(Mcp.list_tools, ListTools())
            assert (status.description, status.schema["required"]) == (
                "Look up where a parcel is.",
                ["number"],
            )
            assert [flag["subject"] for flag in await received(colony, "Flag")] == ["gone", "mute"]
            assert await call("parcel_status", number=5) == Outcome("Parcel 5 is in Riga.")
            assert (await call("parcel_status", number="five")).failed
            assert await call("count_calls") == Outcome("1")
            assert (await call("break_down", hang=backend == "trio")).failed
            assert await call("count_calls") == Outcome("0")

    anyio.run(main, backend=backend)
    assert [child for child in psutil.Process().children() if PARCELS[1] in child.cmdline()] == []


async def test_only_allowed_tools_are_offered_or_run() -> None:
    servers = {"post": {"command": PARCELS, "allow": ["count_calls", "parcel_state"]}}
    async with alone("mcp", {"servers": servers}, Clock(time.time())) as colony:
        mcp = colony.ref("/it", Mcp)
        assert [spec.name for spec in await mcp.ask(Mcp.list_tools, ListTools())] == ["count_calls"]
        assert (await mcp.ask(Mcp.call_tool, CallTool("parcel_status", {"number": 1}))).failed
        assert "no tool 'parcel_state'" in (await received(colony, "Flag"))[0]["summary"]


async def test_a_server_is_reached_over_http_once_it_is_up() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    servers = {"post": {"url": f"http://127.0.0.1:{port}/mcp"}}
    async with await anyio.open_process([*PARCELS, str(port)]) as server:
        try:
            async with alone("mcp", {"servers": servers}, Clock(time.time())) as colony:
                mcp = colony.ref("/it", Mcp)
                with anyio.fail_after(60):
                    while not await mcp.ask(Mcp.list_tools, ListTools()):  # noqa: ASYNC110
                        await anyio.sleep(0.2)
                outcome = await mcp.ask(Mcp.call_tool, CallTool("parcel_status", {"number": 5}))
        finally:
            server.kill()
    assert outcome == Outcome("Parcel 5 is in Oslo.")


def library(paging: str) -> dict[str, object]:
    return {
        "servers": {
            "library": {"command": [sys.executable, str(Path(__file__).with_name("library.py")), paging]}
        }
    }


@pytest.mark.parametrize("paging", ["opaque", "empty-is-the-end", "empty-is-invalid"])
async def test_an_empty_cursor_is_followed_and_each_tool_is_listed_once(paging: str) -> None:
    async with alone("mcp", library(paging), Clock(time.time())) as colony:
        specs = await colony.ref("/it", Mcp).ask(Mcp.list_tools, ListTools())
        assert ([spec.name for spec in specs], await received(colony, "Flag")) == (["count", "read"], [])


async def test_an_error_that_the_server_answers_goes_to_the_model_and_restarts_nothing() -> None:
    async with alone("mcp", library("empty-is-invalid"), Clock(time.time())) as colony:
        mcp = colony.ref("/it", Mcp)
        await mcp.ask(Mcp.list_tools, ListTools())
        for code in -32602, -32603, -32000:
            outcome = await mcp.ask(Mcp.call_tool, CallTool("count", {"code": code}))
            assert outcome == Outcome("the shelf must be a number", failed=True)
        assert await mcp.ask(Mcp.call_tool, CallTool("count", {})) == Outcome("4")


async def test_an_embedded_text_is_shown_and_other_resources_are_named() -> None:
    async with alone("mcp", library("empty-is-invalid"), Clock(time.time())) as colony:
        mcp = colony.ref("/it", Mcp)
        await mcp.ask(Mcp.list_tools, ListTools())
        assert (await mcp.ask(Mcp.call_tool, CallTool("read", {}))).text.splitlines() == [
            "file:///a.txt:",
            "Call me Ishmael.",
            "(file:///b.pdf is binary, and not shown)",
            "(a link to Errata: file:///c.txt)",
        ]
