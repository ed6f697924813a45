"""/metrics. Counters run from the moment that the server started."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from colony.door.codes import Code
from colony.ledger.records import Dead
from colony.ledger.views import GraphView
from colony.llm import metrics as models
from colony.page import Extension, Record
from colony.paths import DOOR
from colony.runtime.engine import Runtime
from colony.server.replies import HEADERS
from colony.server.tally import BUCKETS, MAX_CELLS, Tally

logger = logging.getLogger("colony")

MAX_SERIES_A_GAUGE = 1000
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class _Log:
    """Counts the rows of a table by a code, reading each row once."""

    def __init__(self, table: str, code: str, codes: Iterable[str]) -> None:
        self.table, self._code = table, code
        self.counts = Counter(dict.fromkeys(codes, 0))
        self.last = 0

    async def catch_up(self, runtime: Runtime) -> None:
        since = self.last
        sql = f"SELECT {self._code}, count(*), max(id) FROM {self.table} WHERE id > ? GROUP BY 1"
        rows = await runtime.database.read(sql, since)
        if since == self.last:  # Otherwise a scrape beside this one has counted them.
            self.counts.update({code: count for code, count, _ in rows})
            self.last = max((last for *_, last in rows), default=since)


class _Families(Collector):
    def __init__(self, families: Sequence[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Metrics:
    def __init__(self, runtime: Runtime, extensions: Sequence[Extension]) -> None:
        self._runtime = runtime
        self._counts = [count for extension in extensions for count in extension.counts]
        self._gauges = [gauge for extension in extensions for gauge in extension.gauges]
        self._mutations = _Log("mutation_log", "coalesce(error_code, 'committed')", ("committed", *Code))
        self._dead = _Log("dead_letters", "code", Dead)
        self._process = ProcessCollector(registry=None)
        self._graph: GraphView | None = None
        self.tally = Tally(runtime.graph, self._counts)

    async def start(self) -> None:
        runtime = self._runtime
        for log in self._mutations, self._dead:
            [(last,)] = await runtime.database.read(f"SELECT max(id) FROM {log.table}")
            log.last = last or 0
        # A series that begins at zero lets `increase` see its first event.
        if len(cells := [x.id for x in runtime.graph.by_id.values() if not x.is_hive]) <= MAX_CELLS:
            for cell in cells:
                self.tally.label(cell)
        runtime.journal.observers.append(self.tally.observe)

    async def record(self) -> Record:
        """The graph of a large colony takes long to read, so it is read once a revision."""
        ledger = self._runtime.ledger
        if self._graph is None or self._graph.revision != (await ledger.totals()).revision:
            self._graph = await ledger.graph()
        return Record(ledger, self._graph, self._runtime.clock())

    async def waiting(self) -> dict[int, int]:
        """Return how many envelopes each cell has yet to handle."""
        return dict(await self._runtime.database.read("SELECT cell, count(*) FROM mail GROUP BY cell"))

    async def scrape(self, _: Request) -> Response:
        # No flush: a colony that cannot commit must still be able to say so.
        runtime = self._runtime
        self.tally.forget_removed()
        for log in self._mutations, self._dead:
            await log.catch_up(runtime)
        depth = Counter(dict.fromkeys(self.tally.work, 0))
        for cell, count in (await self.waiting()).items():
            depth[self.tally.label(cell)] += count
        totals, actors = await runtime.ledger.totals(), runtime.actors.values()
        states = Counter({"running": 0, "resting": 0, "dormant": 0})
        states.update(
            "dormant" if x.cell is None else "resting" if x.resting else "running"
            for x in actors
            if not x.removed and x.path != DOOR
        )
        last_turn = runtime.turns.last_at or 0
        families = [
            GaugeMetricFamily("colony_last_turn_timestamp_seconds", "When a turn last ended", last_turn),
            GaugeMetricFamily("colony_revision", "The revision of the graph", totals.revision),
            GaugeMetricFamily("colony_ledger_bytes", "The size of colony.db", totals.bytes),
            _gauge("colony_cells", "Cells", "state", states),
            _gauge("colony_mailbox_depth", "Envelopes that wait for a turn", "cell", depth),
            _counter("colony_mutations", "Submissions to the door", "code", self._mutations.counts),
            _counter("colony_dead_letters", "Envelopes not handled", "code", self._dead.counts),
            *self._work(),
            *(_counter(x.name, x.help, x.label, self.tally.counted[x.name]) for x in self._counts),
            *await self._read_gauges(),
            *_slots(),
            *models.registry().collect(),
            *self._process.collect(),
        ]
        return Response(
            generate_latest(_Families(families)), headers={**HEADERS, "Content-Type": _TEXT_FORMAT}
        )

    def _work(self) -> Iterator[Metric]:
        work = self.tally.work
        yield _counter("colony_turns", "Completed turns", "cell", {k: x.turns for k, x in work.items()})
        restarts = {path: x.restarts for path, x in work.items()}
        yield _counter("colony_restarts", "Handlers and background tasks that raised", "cell", restarts)
        latency = HistogramMetricFamily("colony_turn_seconds", "How long turns took", labels=["cell"])
        bounds = *map(str, BUCKETS), "+Inf"
        for path, each in work.items():
            latency.add_metric([path], list(zip(bounds, accumulate(each.buckets), strict=True)), each.seconds)
        yield latency

    async def _read_gauges(self) -> list[Metric]:
        record = await self.record()
        types = {node.type for node in record.graph.nodes}
        families: list[Metric] = []
        unread = {}
        for gauge in (gauge for gauge in self._gauges if gauge.cell_type in types):
            family = GaugeMetricFamily(gauge.name, gauge.help, labels=gauge.labels)
            unread[gauge.name] = 0
            try:
                for labels, value in islice((await gauge.read(record)).items(), MAX_SERIES_A_GAUGE):
                    family.add_metric(labels, value)
                families.append(family)
            except Exception:  # An extension's fault must not blank the other metrics.
                logger.exception("cannot read %s", gauge.name)
                unread[gauge.name] = 1
        return [*families, _gauge("colony_metric_unreadable", "1 if reading it failed", "metric", unread)]


def _slots() -> Iterator[Metric]:
    each = ["model", "copy"]
    size = GaugeMetricFamily("colony_kv_slot_bytes", "The KV cache of one slot", labels=each)
    room = GaugeMetricFamily("colony_kv_slot_capacity_tokens", "The tokens that one slot takes", labels=each)
    held = GaugeMetricFamily("colony_kv_slot_tokens", "The tokens that a slot holds", labels=[*each, "slot"])
    copies: Counter[str] = Counter()
    for model in models.loaded():
        labels = [model.name, str(copies[model.name])]
        copies[model.name] += 1
        size.add_metric(labels, model.size.kv_bytes_per_slot)
        room.add_metric(labels, model.size.tokens_per_slot)
        for number, slot in enumerate(model.slots):
            held.add_metric([*labels, str(number)], slot.tokens)
    yield from (size, room, held)


def _counter(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    return _filled(CounterMetricFamily(name, meaning, labels=[label]), values)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    return _filled(GaugeMetricFamily(name, meaning, labels=[label]), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, int]) -> Metric:
    for label, value in values.items():
        family.add_metric([str(label)], value)
    return family
