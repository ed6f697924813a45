"""Read a node's signs of life: heartbeat, /health, file and git. An error makes only that sign unreadable."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import anyio
import msgspec

from cells.liveness.bridge.messages import PeerStatus
from cells.liveness.standings import Seen, Unreadable
from cells.liveness.urls import why_failed

_MAX_HEALTH_BYTES = 64 << 10


class _HealthResponse(msgspec.Struct):
    last_turn: float | None
    now: float


def heartbeat(peer: str, statuses: Sequence[PeerStatus], silence: float, now: float) -> Seen | Unreadable:
    status = next((each for each in statuses if each.peer == peer), None)
    if status is None:
        return Unreadable("it is not among the bridge's peers")
    if status.connected_since is None:
        return Unreadable(f"the bridge is not connected: {status.trouble}")
    if status.heard_at is None:
        return Unreadable("it has never been heard")
    if status.heard_at < status.connected_since and 0 <= now - status.connected_since <= silence:
        return Unreadable("the bridge has only just connected")
    return Seen(status.heard_at, repr(status.heard_at))


async def health(url: str, now: float) -> Seen | Unreadable:
    """The sign is the last turn's age by the node's own clock. A response alone does not count."""
    import httpx

    data, secure = b"", url.lower().startswith("https:")
    try:
        async with (
            httpx.AsyncClient(verify=secure, trust_env=secure, timeout=None) as client,
            client.stream("GET", url) as response,
        ):
            if response.status_code != 200:
                return Unreadable(f"status {response.status_code}")
            async for chunk in response.aiter_raw():
                if len(data := data + chunk) > _MAX_HEALTH_BYTES:
                    break
        body = msgspec.json.decode(data, type=_HealthResponse)
    except httpx.HTTPError as error:
        return Unreadable(*why_failed(error))
    except ValueError:
        return Unreadable("the answer is not that of a colony's /health")
    return Seen(0 if body.last_turn is None else now - (body.now - body.last_turn), repr(body.last_turn))


async def file(path: str) -> Seen | Unreadable:
    try:
        # A limiter of its own: threads that hang on a dead mount must not use up those of the process.
        status = await anyio.to_thread.run_sync(
            _expanded(path).stat, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
    except OSError as error:
        return Unreadable(error.strerror or "it cannot be read")
    return Seen(status.st_mtime, str(status.st_mtime_ns))


async def commit(repository: str, ref: str) -> Seen | Unreadable:
    latest = "log", "-1", "--no-show-signature", "--format=%ct %H", "--end-of-options", ref, "--"
    command = "git", "-C", _expanded(repository), *latest
    try:
        done = await anyio.run_process(command, stdin=subprocess.DEVNULL, check=False)
    except OSError as error:
        return Unreadable(f"git does not run: {error.strerror}")
    time, _, name = done.stdout.decode(errors="replace").strip().partition(" ")
    if done.returncode or not time.isdecimal():
        return Unreadable(
            done.stderr.decode(errors="replace").partition("\n")[0][:200] or "there is no commit"
        )
    return Seen(float(time), name)


def _expanded(path: str) -> Path:
    return Path(path).expanduser()
