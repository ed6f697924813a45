"""Run each monitor's self-test, from `colony.checks`.

Nothing is sent, and no configured command or model is run.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cells.agent.feeds.cell import Feeds
from cells.agent.mind.ego import Ego
from cells.agent.mind.thinker import Thinker
from cells.agent.rot.cell import Rot
from cells.agent.tools.files import FileTools
from cells.agent.tools.mcp import Mcp
from cells.agent.watchdog.cell import AgentWatchdog
from cells.host import HostError
from cells.selftests import agents, endpoints, logs, probes
from cells.selftests.results import SelftestResults
from cells.selftests.simulation import ColonyDesign
from cells.watch.sources.endpoints import Endpoints
from cells.watch.sources.freshness import Freshness
from cells.watch.sources.journald import Journal
from cells.watch.sources.logfile import LogFile
from cells.watch.sources.machine import Machine
from cells.watch.sources.nagios_commands import Commands
from cells.watch.sources.pings import Pings
from colony import Cell, ColonyError
from colony.testing import expand

_SELFTESTS: dict[type[Cell], Callable[[ColonyDesign, str, Any, Path], SelftestResults]] = {
    AgentWatchdog: agents.watchdog,
    Rot: agents.rot,
    Feeds: agents.feeds,
    Mcp: agents.mcp,
    FileTools: agents.files,
    Thinker: agents.budget,
    Ego: agents.repetition,
    LogFile: logs.log,
    Journal: logs.log,
    Machine: probes.machine,
    Endpoints: endpoints.endpoints,
    Freshness: probes.freshness,
    Commands: probes.commands,
    Pings: probes.pings,
}


async def monitors(config: Path | None, cells: Sequence[type[Cell]]) -> list[tuple[str, str, str]]:
    if config is None:
        return [("monitor", "warn", "no colony.toml was given, so no monitor was tried")]
    try:
        design = ColonyDesign(*expand(config, cells=cells))
    except ColonyError as error:
        return [("monitor", "fail", f"no monitor could be tried: {error}")]
    rows = []
    for path, cell in design.cells.items():
        if selftest := _SELFTESTS.get(type(cell)):
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    async for status, detail in selftest(design, path, cell, Path(scratch)):
                        rows.append(("monitor", status, f"{path}: {detail}"))
                except HostError as error:
                    rows.append(("monitor", "fail", f"{path}: BLIND: {error}; fix that, or its params"))
    return rows or [("monitor", "warn", f"{config} has no monitor that doctor knows, so none was tried")]
