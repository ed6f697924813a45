"""What the watch's tests share."""

import subprocess
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import anyio

import cells.watch
from cells.alerts.gate.store import INCIDENTS, SENT
from cells.alerts.messages import Alert, Flag, Quote, Recovered
from cells.watch.messages import Lines
from cells.watch.sentinel.log_judge import LogJudge, LogJudgeState
from cells.watch.sentinel.service_failures import Exits
from colony import Colony
from colony.testing import EPOCH, simulate

CRASH_LOOP = Path(cells.watch.__file__).parent / "replay" / "synthetic-crash-loop.log"
NO_SENSES = {
    "logs": {"paths": []},
    "journal": {"enabled": False},
    "machine": {"memory": False, "disks": [], "gpu": False},
    "console": {"enabled": False},
}


def stamped(offset: float, text: str, host: str = "box", start: float = EPOCH) -> str:
    return f"{datetime.fromtimestamp(start + offset, UTC).isoformat()} {host} {text}"


def judged(texts: Iterable[str], **options: Any) -> list[Flag | Recovered]:
    judge = LogJudge("log", LogJudgeState(), Exits(), **options)
    lines = Lines("log", 1, list(texts), EPOCH + 86400, live=False)
    return list(judge.judge(judge.read(lines), lines))


def flags(texts: Iterable[str], **options: Any) -> list[Flag]:
    return [each for each in judged(texts, **options) if isinstance(each, Flag)]


def now() -> float:
    return EPOCH + anyio.current_time()


def flag(name: str = "web", severity: Any = "warning", floor: Any = "alert", **more: Any) -> Flag:
    fields = {"source": "log", "line": 7, "kind": "test", "summary": f"{name} is {severity}", **more}
    quotes = [Quote(fields["line"], "the line itself")]
    return Flag(
        at=now(), subject=name, severity=severity, key=f"box/{name}", quotes=quotes, floor=floor, **fields
    )


def root(**params: dict[str, Any]) -> dict[str, Any]:
    gate = {"time_zone": "UTC", **params.pop("gate", {})}
    return {"template": "watch", "params": {**NO_SENSES, "gate": gate, **params}}


@asynccontextmanager
async def watch(
    path: Path | None = None, model: Any = None, **params: dict[str, Any]
) -> AsyncIterator[Colony]:
    """The shipped template on a virtual clock. It must make no dead letter."""
    async with simulate(path, root=root(**params), model=model) as colony:
        yield colony
        await colony.flush()
        assert await colony.ledger.dead_letters() == []


async def raise_flag(colony: Colony, message: Flag | Recovered) -> None:
    """As the sentinel does."""
    await colony.tell("/watch/gate", message)
    await colony.tell("/watch/council", message)
    await colony.wait_idle()


async def rows(colony: Colony, cell: str, table: Any) -> list[Any]:
    await colony.wait_idle()
    await colony.flush()
    return await colony.ledger.scan(f"/watch/{cell}", table)


async def sent(colony: Colony) -> list[Alert]:
    return [row.alert for row in await rows(colony, "gate", SENT)]


async def incidents(colony: Colony) -> list[Any]:
    return await rows(colony, "gate", INCIDENTS)


async def until(condition: Any, what: str = "") -> Any:
    """For real files, sockets and processes, which no virtual clock drives."""
    with anyio.move_on_after(60):
        while not (found := await condition()):  # noqa: ASYNC110
            await anyio.sleep(0.02)
        return found
    raise AssertionError(f"it never happened: {what}")


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "colony.cli", *map(str, arguments)]


def cli(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)
