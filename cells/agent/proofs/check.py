"""The entry point in `colony.checks`. Nothing is sent, and no configured command or model is run."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cells.agent.feeds.cell import Feeds
from cells.agent.host import HostError
from cells.agent.mind.ego import Ego
from cells.agent.mind.thinker import Thinker
from cells.agent.proofs import trials
from cells.agent.proofs.stage import Design
from cells.agent.rot.cell import Rot
from cells.agent.tools.mcp import Mcp
from cells.agent.watchdog.cell import Watchdog
from colony import Cell, ColonyError
from colony.testing import expand

_TRIALS: dict[type[Cell], Callable[[Design, str, Any, Path], trials.Verdicts]] = {
    Watchdog: trials.watchdog,
    Rot: trials.rot,
    Feeds: trials.feeds,
    Mcp: trials.mcp,
    Thinker: trials.budget,
    Ego: trials.repetition,
}


async def monitors(config: Path | None) -> list[tuple[str, str, str]]:
    try:
        design = Design(*expand(config or {"template": "mind"}))
    except ColonyError as error:
        return [("monitor", "fail", f"no monitor could be tried: {error}")]
    rows = (
        [] if config else [("monitor", "warn", "no colony.toml was given, so these are the shipped mind's")]
    )
    for path, cell in design.cells.items():
        if trial := _TRIALS.get(type(cell)):
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    async for status, detail in trial(design, path, cell, Path(scratch)):
                        rows.append(("monitor", status, f"{path}: {detail}"))
                except HostError as error:
                    rows.append(("monitor", "fail", f"{path}: BLIND: {error}; mend that, or its params"))
    return rows or [("monitor", "ok", f"{config} has no agent, and so none of an agent's monitors to try")]
