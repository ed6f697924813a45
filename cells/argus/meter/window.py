"""Reading metrics from the ledger, for the meter and the probe alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cells.argus.charter.gates import Gate
from cells.argus.charter.model import Goal
from cells.argus.metrics import Prices, Sample, fault_rate, metric_named
from colony import Context

if TYPE_CHECKING:
    from colony.ledger.views import Stats


class Window:
    """The time from `since` to the moment of reading. It asks the ledger once for each cell."""

    def __init__(self, ctx: Context[Any], prices: Prices, since: float) -> None:
        self._ctx = ctx
        self._prices = prices
        self._since = since
        self._known: dict[str, Stats] = {}

    async def sample(self, metric: str, cell: str) -> Sample:
        return metric_named(metric).read(await self._stats(cell), self._prices)

    async def gates(self, goal: Goal, cell: str) -> dict[Gate, Sample]:
        return {gate: await self.sample(gate.metric, gate.cell or cell) for gate in goal.gates}

    async def faults(self, cell: str) -> Sample:
        return fault_rate(await self._stats(cell))

    async def _stats(self, cell: str) -> Stats:
        if cell not in self._known:
            self._known[cell] = await self._ctx.stats(cell, since=self._since)
        return self._known[cell]
