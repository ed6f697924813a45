"""/metrics. Counters run from the moment that the server started."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import Literal

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from colony.admin import Admin
from colony.door.error_codes import Code
from colony.ledger.records import DeadLetterCode
from colony.llm import metrics as models
from colony.page import Extension
from colony.server.counters import BUCKETS, MAX_CELLS, Counters
from colony.server.live_record import LiveRecord
from colony.server.responses import HEADERS

logger = logging.getLogger("colony")

MAX_SERIES_PER_GAUGE = 1000
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class _LogCounter:
    """Counts the rows of a log by code, reading each row once."""

    def __init__(self, name: Literal["mutations", "dead_letters"], codes: Iterable[str]) -> None:
        self.counts = Counter(dict.fromkeys(codes, 0))
        self._name = name
        self._last: int | None = None

    async def catch_up(self, admin: Admin) -> None:
        since = self._last
        counts, last = await admin.count_codes(self._name, since)
        if since == self._last:  # Otherwise a concurrent scrape has already counted them.
            self.counts.update(counts)
            self._last = last


class _Families(Collector):
    def __init__(self, families: Sequence[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Metrics:
    def __init__(self, admin: Admin, live: LiveRecord, extensions: Sequence[Extension]) -> None:
        self._admin = admin
        self._live = live
        self._counts = [count for extension in extensions for count in extension.counts]
        self._gauges = [gauge for extension in extensions for gauge in extension.gauges]
        self._mutations = _LogCounter("mutations", ("committed", *Code))
        self._dead = _LogCounter("dead_letters", DeadLetterCode)
        self._process = ProcessCollector(registry=None)
        self.counters = Counters(admin.graph, self._counts)

    async def start(self) -> None:
        admin = self._admin
        for log in self._mutations, self._dead:
            await log.catch_up(admin)
        # A series that begins at zero lets `increase` see its first event.
        if len(cells := [x.id for x in admin.graph.by_id.values() if not x.is_hive]) <= MAX_CELLS:
            for cell in cells:
                self.counters.label(cell)
        admin.observe(self.counters.observe)

    async def scrape(self, _: Request) -> Response:
        # No flush: /metrics must still answer when the colony cannot commit.
        admin = self._admin
        self.counters.forget_removed()
        for log in self._mutations, self._dead:
            await log.catch_up(admin)
        depth, waits, behind = (Counter(dict.fromkeys(self.counters.work, 0)) for _ in range(3))
        for cell, mail in (await self._live.mail()).items():
            depth[label := self.counters.label(cell)] += mail.backlog
            waits[label] += mail.waits
            behind[label] += mail.behind_waits
        totals, cells = await admin.ledger.totals(), list(admin.cells())
        states = Counter(dict.fromkeys(("running", "retrying", "stuck", "resting", "dormant"), 0))
        states.update(x.state for x in cells)
        stuck = Counter(dict.fromkeys(self.counters.work, 0))
        stuck.update(self.counters.label(x.node) for x in cells if x.state == "stuck")
        last_turn = admin.last_turn or 0
        families = [
            GaugeMetricFamily("colony_last_turn_timestamp_seconds", "When a turn last ended", last_turn),
            GaugeMetricFamily("colony_revision", "The revision of the graph", totals.revision),
            GaugeMetricFamily("colony_ledger_bytes", "The size of colony.db", totals.bytes),
            _gauge("colony_cells", "Cells", "state", states),
            _gauge("colony_mailbox_depth", "Envelopes that wait for a turn", "cell", depth),
            _gauge("colony_waits", "Turns that wait for a message or for a time", "cell", waits),
            _gauge("colony_mail_behind_waits", "Envelopes that wait for such a turn to end", "cell", behind),
            _gauge("colony_cell_stuck", "1 while a message has blocked the cell for too long", "cell", stuck),
            GaugeMetricFamily("colony_dead_letters_kept", "Not yet retried or dropped", totals.dead_letters),
            CounterMetricFamily("colony_dead_letters_lost", "Deleted by the quota", totals.dead_letters_lost),
            _counter("colony_mutations", "Submissions to the door", "code", self._mutations.counts),
            _counter("colony_dead_letters", "Envelopes not handled", "code", self._dead.counts),
            *self._work(),
            *(_counter(x.name, x.help, x.label, self.counters.counted[x.name]) for x in self._counts),
            *await self._read_gauges(),
            *_slots(),
            *models.registry().collect(),
            *self._process.collect(),
        ]
        return Response(
            generate_latest(_Families(families)), headers={**HEADERS, "Content-Type": _TEXT_FORMAT}
        )

    def _work(self) -> Iterator[Metric]:
        work = self.counters.work
        yield _counter("colony_turns", "Completed turns", "cell", {k: x.turns for k, x in work.items()})
        restarts = {path: x.restarts for path, x in work.items()}
        yield _counter("colony_restarts", "Handlers and background tasks that raised", "cell", restarts)
        latency = HistogramMetricFamily("colony_turn_seconds", "How long turns took", labels=["cell"])
        bounds = *map(str, BUCKETS), "+Inf"
        for path, each in work.items():
            latency.add_metric([path], list(zip(bounds, accumulate(each.buckets), strict=True)), each.seconds)
        yield latency

    async def _read_gauges(self) -> list[Metric]:
        record = await self._live.record()
        types = {node.type for node in record.graph.nodes}
        families: list[Metric] = []
        unread = {}
        for gauge in (gauge for gauge in self._gauges if gauge.cell_type in types):
            family = GaugeMetricFamily(gauge.name, gauge.help, labels=gauge.labels)
            unread[gauge.name] = 0
            try:
                for labels, value in islice((await gauge.read(record)).items(), MAX_SERIES_PER_GAUGE):
                    family.add_metric(labels, value)
                families.append(family)
            except Exception:  # An extension's fault must not blank the other metrics.
                logger.exception("cannot read %s", gauge.name)
                unread[gauge.name] = 1
        return [*families, _gauge("colony_metric_unreadable", "1 if reading it failed", "metric", unread)]


def _slots() -> Iterator[Metric]:
    each = ["model", "copy"]
    size = GaugeMetricFamily("colony_kv_slot_bytes", "The KV cache of one slot", labels=each)
    capacity = GaugeMetricFamily(
        "colony_kv_slot_capacity_tokens", "The tokens that fit in one slot", labels=each
    )
    held = GaugeMetricFamily("colony_kv_slot_tokens", "The tokens that a slot holds", labels=[*each, "slot"])
    copies: Counter[str] = Counter()
    for model in models.loaded():
        labels = [model.name, str(copies[model.name])]
        copies[model.name] += 1
        size.add_metric(labels, model.size.kv_bytes_per_slot)
        capacity.add_metric(labels, model.size.tokens_per_slot)
        for number, slot in enumerate(model.slots):
            held.add_metric([*labels, str(number)], slot.tokens)
    yield from (size, capacity, held)


def _counter(name: str, help_text: str, label: str, values: Mapping[str, int]) -> Metric:
    return _with_samples(CounterMetricFamily(name, help_text, labels=[label]), values)


def _gauge(name: str, help_text: str, label: str, values: Mapping[str, int]) -> Metric:
    return _with_samples(GaugeMetricFamily(name, help_text, labels=[label]), values)


def _with_samples(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, int]) -> Metric:
    for label, value in values.items():
        family.add_metric([str(label)], value)
    return family
