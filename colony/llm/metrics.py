"""Metrics of the models in this process, for Prometheus and the page."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from colony.llm.errors import ModelError
from colony.llm.request import Completion, CompletionRequest, ModelBackend, OnText, Slot
from colony.llm.spec import Footprint, ModelSpec, covers, specs_with_own_cache

_REGISTRY = CollectorRegistry()

_CALLS = Counter("colony_model_calls", "Calls that ended", ["model", "outcome"], registry=_REGISTRY)
_TOKENS = Counter("colony_model_tokens", "Tokens of answered calls", ["model", "kind"], registry=_REGISTRY)
_EVICTIONS = Counter("colony_model_evictions", "Warm lanes that were evicted", ["model"], registry=_REGISTRY)
_PREEMPTIONS = Counter(
    "colony_model_preemptions",
    "Times that a call was preempted by a more urgent one",
    ["model"],
    registry=_REGISTRY,
)
_FIRST_TOKEN = Histogram(
    "colony_model_first_token_seconds",
    "Time from a call to its first token",
    ["model"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120),
    registry=_REGISTRY,
)


_OPEN: list["MeteredBackend"] = []


def registry() -> CollectorRegistry:
    return _REGISTRY


@dataclass
class ModelCounts:
    """The counters for all models of one name, since the process started."""

    calls: dict[str, int] = field(default_factory=dict)
    """By outcome."""
    tokens: dict[str, int] = field(default_factory=dict)
    """By kind."""
    evictions: int = 0
    preemptions: int = 0
    first_token_seconds: float = 0.0
    """The sum over the answered calls."""
    first_tokens_within: dict[float, int] = field(default_factory=dict)
    """A cumulative histogram: for each number of seconds, how many first tokens came within it."""

    def first_token_bound(self, share: float) -> float:
        """Return a time within which this share of the first tokens came."""
        needed = share * self.calls.get("answered", 0)
        return min((x for x, count in self.first_tokens_within.items() if count >= needed), default=math.inf)


def counts_by_name() -> dict[str, ModelCounts]:
    found: dict[str, ModelCounts] = defaultdict(ModelCounts)
    families = (
        x for metric in (_CALLS, _TOKENS, _EVICTIONS, _PREEMPTIONS, _FIRST_TOKEN) for x in metric.collect()
    )
    for name, labels, value, *_ in (sample for family in families for sample in family.samples):
        counts = found[labels["model"]]
        match name.removeprefix("colony_model_"):
            case "calls_total":
                counts.calls[labels["outcome"]] = int(value)
            case "tokens_total":
                counts.tokens[labels["kind"]] = int(value)
            case "evictions_total":
                counts.evictions = int(value)
            case "preemptions_total":
                counts.preemptions = int(value)
            case "first_token_seconds_sum":
                counts.first_token_seconds = value
            case "first_token_seconds_bucket":
                counts.first_tokens_within[float(labels["le"])] = int(value)
    return dict(found)


def open_models() -> list["MeteredBackend"]:
    return list(_OPEN)


def loaded() -> list["MeteredBackend"]:
    """Return one model for each KV cache of this process."""
    return [model for model in _cache_owners() if model.size.kv_bytes]


def _cache_owners() -> Iterator["MeteredBackend"]:
    for models in _by_weights():
        owners = specs_with_own_cache(model.spec for model in models)
        for owner in (next(model for model in models if model.spec is spec) for spec in owners):
            # One that used a larger model's lanes has no cache of its own until its next call.
            if not owner.size_is_stale or owner.size.tokens_per_slot * owner.size.slots <= owner.tokens:
                yield owner


def _by_weights() -> list[list["MeteredBackend"]]:
    groups: dict[Hashable, list[MeteredBackend]] = {}
    for model in list(_OPEN):
        groups.setdefault(model.weights, []).append(model)
    return list(groups.values())


class _ModelMemoryCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        sizes: dict[tuple[str, str], int] = defaultdict(int)
        for first, *_ in _by_weights():
            sizes[first.name, "weights"] += first.size.weights_bytes
        for model in _cache_owners():
            for part in "kv", "compute", "checkpoint":
                sizes[model.name, part] += getattr(model.size, f"{part}_bytes")
        family = GaugeMetricFamily("colony_model_bytes", "Memory of loaded models", labels=["model", "part"])
        for labels, size in sizes.items():
            family.add_metric(labels, size)
        yield family


_REGISTRY.register(_ModelMemoryCollector())


@contextmanager
def metered(
    spec: ModelSpec, backend: ModelBackend, footprint: Footprint, weights: Hashable
) -> Iterator[ModelBackend]:
    """`weights` is equal for models that share theirs, whose memory is then counted once."""
    _OPEN.append(model := MeteredBackend(spec, backend, footprint, weights))
    try:
        yield model
    finally:
        _OPEN.remove(model)
        for other in model.sharing():
            other.size_is_stale = True


class MeteredBackend:
    def __init__(self, spec: ModelSpec, backend: ModelBackend, size: Footprint, weights: Hashable) -> None:
        self.name = spec.name
        self.spec = spec
        self.tokens = spec.lanes * spec.tokens_per_lane
        self.weights = weights
        self.size = size
        self.size_is_stale = False
        self.slots = (Slot(None, 0),) * size.slots
        """As they were when a call last ended."""
        self._backend = backend

    def sharing(self) -> list["MeteredBackend"]:
        return [model for model in _OPEN if model.weights == self.weights]

    async def footprint(self) -> Footprint:
        return await self._backend.footprint()

    async def complete(self, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
        outcome = "cancelled"
        try:
            if self.size_is_stale:
                self.size, self.size_is_stale = await self.footprint(), False
                self.slots = (Slot(None, 0),) * self.size.slots
            done = await self._backend.complete(request, on_text)
            outcome = "answered"
        except ModelError:
            outcome = "failed"
            raise
        finally:
            _CALLS.labels(self.name, outcome).inc()
        for model in self.sharing():
            if len(done.slots) == model.size.slots and covers(model.spec, self.spec):
                model.slots = done.slots
        for kind in "prompt", "reused", "restored", "output", "reasoning":
            _TOKENS.labels(self.name, kind).inc(getattr(done.usage, f"{kind}_tokens"))
        _EVICTIONS.labels(self.name).inc(done.usage.evictions)
        _PREEMPTIONS.labels(self.name).inc(done.usage.preemptions)
        _FIRST_TOKEN.labels(self.name).observe(done.usage.first_token_seconds)
        return done
