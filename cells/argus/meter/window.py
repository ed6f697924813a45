"""Reads the metrics of a time window from the ledger, for the meter and the probe."""

import math
from typing import Any

from cells.argus.charter_schema import Goal
from cells.argus.metrics import Prices, fault_rate, metric_named
from cells.argus.samples import SampleSummary
from colony import ColonyError, Context
from colony.views import Stats


class WindowPruned(ColonyError):
    """The ledger has pruned part of the window, so its sums would be too low."""


class MetricWindow:
    """The time from `since` to `until`, or to now. It asks the ledger once for each cell."""

    def __init__(self, ctx: Context[Any], prices: Prices, since: float, until: float = math.inf) -> None:
        self._ctx = ctx
        self._prices = prices
        self._since = since
        self._until = until
        self._cache: dict[str, Stats] = {}

    async def metric(self, goal: Goal, cell: str) -> SampleSummary:
        return await self._sample(goal.metric_name, goal.metric_cell or cell)

    async def gates(self, goal: Goal, cell: str) -> list[SampleSummary]:
        return [await self._sample(gate.metric, gate.cell or cell) for gate in goal.gates]

    async def faults(self, cell: str) -> SampleSummary:
        return fault_rate(await self._stats(cell))

    async def dead_letters(self, cell: str) -> int:
        return (await self._stats(cell)).dead_letters

    async def _sample(self, metric: str, cell: str) -> SampleSummary:
        return metric_named(metric).read(await self._stats(cell), self._prices)

    async def _stats(self, cell: str) -> Stats:
        if cell not in self._cache:
            self._cache[cell] = await self._ctx.stats(cell, since=self._since, until=self._until)
        if self._cache[cell].pruned:
            raise WindowPruned(
                "the ledger's quota has dropped part of the window; narrow it, or raise the quota"
            )
        return self._cache[cell]
