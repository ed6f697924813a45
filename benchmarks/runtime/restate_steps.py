"""The workflow of `steps` on Restate: one server, and the Python SDK in a process beside it.

Both run in a network namespace that has only loopback. Even with its telemetry off, the server asks the
internet for its latest release at every start, and no setting stops that.
"""

import asyncio
import fcntl
import logging
import shutil
import signal
import socket
import ssl
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx

from benchmarks.runtime.flow import scratch
from benchmarks.runtime.steps import add_one

# Without --ignore-scripts, a dependency reports the install.
_INSTALL = "npm install --ignore-scripts --prefix build/restate @restatedev/restate-server@1.8.1"
_UNSHARE = ("unshare", "--map-root-user", "--net")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_START_SECONDS = 60

# Every port is free in a new namespace, so these are Restate's defaults.
_INGRESS, _ADMIN, _SERVICE_PORT = "http://127.0.0.1:8080", "http://127.0.0.1:9070", 9080

_CONFIG = """
disable-telemetry = true
log-filter = "error"
listen-mode = "tcp"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
# On a small machine, one partition is faster than the default of 24.
default-num-partitions = 1

[log-server]
rocksdb-disable-wal-fsync = false
"""


def why_skipped() -> str | None:
    if not _server_binary():
        return f"no restate-server was found; install it with `{_INSTALL}`"
    if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        return f"`{' '.join(_UNSHARE)}` does not work here, and it is what keeps the server off the internet"
    return None


def run(workflows: int, steps: int) -> float:
    """Return steps a second."""
    program = f"from {__name__} import _in_namespace; print(_in_namespace({workflows}, {steps}))"
    return float(subprocess.check_output([*_UNSHARE, sys.executable, "-c", program]))


def _in_namespace(workflows: int, steps: int) -> float:
    with socket.socket() as control:  # Loopback starts out down.
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    logging.disable(logging.INFO)  # Or every request prints a line.
    with _server():
        return asyncio.run(_measure(workflows, steps))


async def _measure(workflows: int, steps: int) -> float:
    import restate

    workflow = restate.Workflow("Count")

    @workflow.main()
    async def count(ctx: restate.WorkflowContext, steps: int) -> int:
        value = 0
        for _ in range(steps):
            value = await ctx.run_typed("add_one", add_one, value=value)
        return value

    serving = asyncio.create_task(
        restate.serve(restate.app([workflow]), host="127.0.0.1", port=_SERVICE_PORT)
    )
    async with AsyncExitStack() as stack:
        # A client for each workflow: one pool of a hundred connections would add httpx's own cost.
        connect = partial(
            httpx.AsyncClient, verify=ssl.create_default_context(), timeout=120, trust_env=False
        )
        clients = [await stack.enter_async_context(connect()) for _ in range(workflows)]
        await _post_when_up(clients[0], f"{_ADMIN}/deployments", {"uri": f"http://127.0.0.1:{_SERVICE_PORT}"})
        await _post_when_up(clients[0], f"{_INGRESS}/Count/ready/count", 0)
        await _run_all(clients, "warm", 1)
        began = time.perf_counter()
        await _run_all(clients, "timed", steps)
        seconds = time.perf_counter() - began
        assert await _steps_on_record(clients[0]) == workflows * (1 + steps)
    signal.raise_signal(signal.SIGINT)  # How `restate.serve` is told to stop.
    await serving
    return workflows * steps / seconds


async def _run_all(clients: list[httpx.AsyncClient], name: str, steps: int) -> None:
    replies = await asyncio.gather(
        *(client.post(f"{_INGRESS}/Count/{name}-{n}/count", json=steps) for n, client in enumerate(clients))
    )
    assert [reply.raise_for_status().json() for reply in replies] == [steps] * len(clients)


async def _steps_on_record(client: httpx.AsyncClient) -> int:
    query = {"query": "SELECT count(*) AS steps FROM sys_journal WHERE name = 'add_one'"}
    reply = await client.post(f"{_ADMIN}/query", json=query, headers={"accept": "application/json"})
    return int(reply.raise_for_status().json()["rows"][0]["steps"])


async def _post_when_up(client: httpx.AsyncClient, url: str, body: object) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            (await client.post(url, json=body)).raise_for_status()
            return
        except httpx.HTTPError as error:
            if time.monotonic() > deadline:
                raise TimeoutError(f"Restate did not start in {_START_SECONDS} s") from error
            await asyncio.sleep(0.05)


def _server_binary() -> Path | None:
    installed = Path("build/restate").glob("node_modules/@restatedev/restate-server-*/bin/restate-server")
    found = next(installed, None) or shutil.which("restate-server")
    return Path(found).resolve() if found else None


@contextmanager
def _server() -> Iterator[None]:
    with scratch() as folder:
        Path(folder, "restate.toml").write_text(_CONFIG)
        command = [str(_server_binary()), "--no-logo", "--config-file", "restate.toml"]
        # With no environment, no RESTATE_ variable or proxy overrides the file.
        with subprocess.Popen(command, cwd=folder, env={}, stdout=sys.stderr) as server:
            try:
                yield
            finally:
                server.kill()
