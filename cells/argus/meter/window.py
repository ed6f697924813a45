"""Reading metrics from the ledger, for the meter and the probe alike."""

from typing import Any

from cells.argus.charter.gates import Gate
from cells.argus.charter.model import Goal
from cells.argus.metrics import Prices, Sample, fault_rate, metric_named
from colony import ColonyError, Context
from colony.views import Stats


class Pruned(ColonyError):
    """Part of the window is no longer on record, so its sums would be too low."""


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
        if self._known[cell].pruned:
            raise Pruned("the ledger's quota has dropped part of the window; narrow it, or raise the quota")
        return self._known[cell]
