"""The watchdog on a dead agent and on huge files: `python -m benchmarks.agent.watchdog` (five minutes)."""

import tempfile
import time
from pathlib import Path
from typing import Any

import anyio
import psutil

from cells.alerts.gate.store import SENT
from cells.selftests.clock import Clock
from colony import open_colony


def keeper(**watchdog: Any) -> dict[str, Any]:
    return {"template": "keeper", "params": {"watchdog": watchdog, "console": {"enabled": False}}}


def append(file: Path, text: str, times: int = 1) -> None:
    with file.open("a") as opened:
        for _ in range(times):
            opened.write(text)


async def dead_agent(folder: Path) -> bool:
    """On the real clock, with the usual echo of 20 seconds. Only `after` is shorter than usual."""
    (log := folder / "terminal").touch()
    root = keeper(command=["tee", "-a", str(log)], log=str(log), build=["sleep", "60"], after="25s")
    async with open_colony(root=root) as colony:
        await anyio.sleep(280)  # Long enough for a third wake to have been built and sent.
        alerts = [sent.alert.severity for sent in await colony.ledger.scan("/keeper/gate", SENT)]
    wakes = log.read_text().count("\n[end of wake ")
    print(f"dead agent, 60-second build: {wakes} wakes, alerts {alerts}")
    return wakes == 2 and alerts == ["critical"]


async def heavy_files(folder: Path) -> bool:
    log, commitments, wake = folder / "log", folder / "commitments.md", folder / "wake"
    append(log, f"{'a line of the agent ' * 5}\n" * 10_000, 2130)
    append(commitments, "".join(f"- Promise {n}\n  {'detail ' * 177}\n" for n in range(1000)))
    root = keeper(command=["tee", str(wake)], log=str(log), commitments=str(commitments))
    sizes, memory, clock = [], [], Clock(time.time())
    async with open_colony(folder / "colony.db", root=root, clock=clock) as colony:
        for _ in range(200):
            await clock.advance(colony, 17 * 60)
            sizes.append(wake.stat().st_size)
            wake.unlink()
            append(log, "awake\n")
            memory.append(psutil.Process().memory_info().rss / 1e6)
    print(
        f"log {log.stat().st_size:,} bytes, commitments {commitments.stat().st_size:,}: {len(sizes)} wakes, "
        f"largest {max(sizes):,} bytes; resident MB after wake 1, 100, 200: "
        f"{memory[0]:.1f}, {memory[99]:.1f}, {memory[-1]:.1f}"
    )
    return max(sizes) < 8000 and memory[-1] - memory[99] < 2


async def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        return 0 if all([await heavy_files(Path(folder)), await dead_agent(Path(folder))]) else 1


if __name__ == "__main__":
    raise SystemExit(anyio.run(main))
