"""Real programs for tests, on loopback."""

import functools
import os
import shutil
import socket
import time
from collections.abc import Callable

import anyio
import pytest


def need(program: str) -> str:
    if not (path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("COLONY_CI") == "1" else pytest.skip)(f"{program} is not installed")
    return path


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
    with anyio.fail_after(seconds):
        while True:
            value = condition()
            if value := await value if hasattr(value, "__await__") else value:
                return value
            await anyio.sleep(0.02)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for_port(port: int) -> None:
    deadline = time.monotonic() + 60
    while not listens(port):
        assert time.monotonic() < deadline, f"nothing came to listen on {port}"
        time.sleep(0.02)
