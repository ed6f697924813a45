"""Running totals for /metrics. They are updated from each committed batch, so they do not slow a turn."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from colony.codec import decoder
from colony.graph import Graph
from colony.ledger.batch import CommitBatch
from colony.ledger.records import StoredMessage
from colony.page import Count

logger = logging.getLogger("colony")

MAX_CELLS = 200
"""The first this many cells get their own series. The rest are summed as `other`."""
OTHER = "other"
BUCKETS = (0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 30.0, 120.0, 600.0)


@dataclass
class TurnCounts:
    turns: int = 0
    seconds: float = 0.0
    restarts: int = 0
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))

    def add(self, seconds: list[float]) -> None:
        self.turns += len(seconds)
        self.seconds += max(sum(seconds), 0)
        if len(seconds) == 1:
            self.buckets[bisect_left(BUCKETS, seconds[0])] += 1
            return
        seconds.sort()
        below = 0
        for index, bound in enumerate((*BUCKETS, float("inf"))):
            within = bisect_right(seconds, bound)
            self.buckets[index] += within - below
            if (below := within) == len(seconds):
                break


class Counters:
    def __init__(self, graph: Graph, counts: Sequence[Count[Any]]) -> None:
        self.work: dict[str, TurnCounts] = {}
        """By path."""
        self.counted = {count.name: Counter(dict.fromkeys(count.values, 0)) for count in counts}
        self._graph = graph
        self._counts: dict[str, list[Count[Any]]] = {}
        for count in counts:
            self._counts.setdefault(count.message.__name__, []).append(count)

    def label(self, cell: int) -> str:
        node = self._graph.by_id.get(cell)
        known = node and (node.path in self.work or len(self.work) - (OTHER in self.work) < MAX_CELLS)
        label = node.path if node and known else OTHER
        if label not in self.work:
            self.work[label] = TurnCounts()
        return label

    def forget_removed(self) -> None:
        """Drop the series of removed cells, to make room for new cells."""
        self.work = {path: x for path, x in self.work.items() if path == OTHER or self._graph.node(path)}

    def observe(self, batch: CommitBatch) -> None:
        seconds: defaultdict[int, list[float]] = defaultdict(list)
        for turn in batch.turns:
            seconds[turn[2]].append(turn[4])
        for cell, each in seconds.items():
            self.work[self.label(cell)].add(each)
        for _, failed, *_ in batch.failures:
            self.work[self.label(failed)].restarts += 1
        counts, last = self._counts, None
        for message in [message for message in batch.messages if message.route in counts]:
            # An emission that takes several edges becomes consecutive messages that share one body.
            if last is None or message.body is not last.body or message.parent != last.parent:
                self._count(message)
            last = message

    def _count(self, message: StoredMessage) -> None:
        sender = self._graph.node(message.sender or "")
        for count in self._counts[message.route]:
            if sender and sender.type in count.cell_types:
                try:
                    value = count.of(decoder(count.message)(message.body))
                except Exception:  # An extension's fault must not stop the commits.
                    logger.exception("cannot count a %s for %s", message.route, count.name)
                    value = OTHER
                self.counted[count.name][value if value in count.values else OTHER] += 1
