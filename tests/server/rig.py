"""Served colonies and real programs for tests, on loopback."""

import functools
import os
import socket
import time
from collections.abc import Callable
from contextlib import asynccontextmanager
from unittest import mock

import anyio
import httpx

from cells.alerts.messages import Flag, Quote
from cells.basic.timer import Tick
from colony import open_colony
from colony.llm import ChatMessage, Footprint, ModelSpec
from colony.llm.metrics import metered
from colony.llm.request import Completion, CompletionRequest, Slot
from colony.server import serve

TOKEN = "the-token"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def on_asyncio(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        async def bounded():
            with anyio.fail_after(120):
                await test(*arguments, **fixtures)

        anyio.run(bounded)

    return run


async def until(condition: Callable[[], object], seconds: float = 30):
    """Return the first true value of a function, plain or async."""
    pause = 0.01
    with anyio.fail_after(seconds):
        while True:
            value = condition()
            if value := await value if hasattr(value, "__await__") else value:
                return value
            await anyio.sleep(pause := min(1.5 * pause, 0.25))


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for_port(port: int) -> None:
    deadline = time.monotonic() + 60
    while not listens(port):
        assert time.monotonic() < deadline, f"nothing came to listen on {port}"
        time.sleep(0.02)


@asynccontextmanager
async def served(path=None, **options):
    """Yield a colony, and a client that has its token."""
    async with open_colony(path, **options) as colony:
        with mock.patch.dict(os.environ, COLONY_TOKEN=TOKEN):
            url = await serve(colony, port=0)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with httpx.AsyncClient(base_url=url, headers=headers, trust_env=False, timeout=30) as client:
            yield colony, client


class _WarmModel:
    async def complete(self, request, on_text=None):
        return Completion(slots=(Slot(None, 0), Slot("operator", 48)))


@asynccontextmanager
async def busy_colony(folder, text="web died twice"):
    """The watch with one incident, argus with one receipt, a sibling that is not there, and a warm lane."""
    quiet = {"journal": {"enabled": False}, "logs": {"paths": []}, "console": {"enabled": False}}
    quiet["machine"] = {"memory": False, "disks": [], "gpu": False}
    nowhere = {"servers": [f"nats://127.0.0.1:{free_port()}"]}
    cells = {
        "watch": {"template": "watch", "params": quiet},
        "argus": {"template": "argus", "params": {"clock": {"at_start": False}}},
        "bridge": {"type": "bridge", "params": {"node": "a", "peers": ["b"], "nats": nowhere}},
        "siblings": {
            "type": "siblings",
            "params": {"node": "a", "siblings": {"b": {"file": str(folder / "b")}}},
        },
    }
    flag = Flag(
        "syslog", 7, time.time(), "exits", "web", "critical", "box/web", text, [Quote(7, text)], "alert"
    )
    with metered(
        ModelSpec("tiny.gguf", 2, 64), _WarmModel(), Footprint(2, 64, 2 << 20, 0, 0), object()
    ) as model:
        await model.complete(CompletionRequest((ChatMessage("user", "hello"),)))
        async with served(folder / "colony.db", root={"cells": cells}) as (colony, client):
            await colony.tell("/argus", Tick())
            await colony.tell("/watch/gate", flag)
            await colony.tell("/watch/council", flag)
            await colony.wait_idle()
            await colony.flush()
            yield colony, client
