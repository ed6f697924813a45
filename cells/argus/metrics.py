"""The metrics that a charter may name, each computed from the ledger's aggregates. No I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from cells.argus.samples import SampleSummary, share
from cells.text import hint
from colony.views import ModelUse, Stats

SCORE = "score."


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """What `cost` charges for a model, in any one currency."""

    million_prompt_tokens: float = 1.0
    million_output_tokens: float = 4.0
    model_hour: float = 0.0

    def __post_init__(self) -> None:
        prices = self.million_prompt_tokens, self.million_output_tokens, self.model_hour
        if not all(0 <= price <= 1e9 for price in prices):
            raise ValueError("a price is from 0 to 1e9")

    def of(self, use: ModelUse) -> float:
        tokens = (
            use.prompt_tokens * self.million_prompt_tokens + use.output_tokens * self.million_output_tokens
        )
        return tokens / 1e6 + use.seconds / 3600 * self.model_hour


class Prices(Price, frozen=True):
    models: dict[str, Price] = {}
    """By name, for the models that have prices of their own."""


@dataclass(frozen=True)
class GoalMetric:
    read: Callable[[Stats, Prices], SampleSummary]
    lowest: float = 0.0
    highest: float = math.inf
    below: float | None = None
    """For a percentile, its quantile, such as 0.95."""
    fewest: int = 1
    """The minimum number of samples for a meaningful value."""


def _per_turn(total: float, stats: Stats) -> SampleSummary:
    return SampleSummary(total / stats.turns, stats.turns) if stats.turns else SampleSummary()


def fault_rate(stats: Stats) -> SampleSummary:
    """Count messages and not attempts, since the retries of one message tend to fail together."""
    return share(stats.failed_messages, stats.turns + stats.failed_messages)


def _cost(stats: Stats, prices: Prices) -> SampleSummary:
    return _per_turn(
        sum(prices.models.get(name, prices).of(use) for name, use in stats.models.items()), stats
    )


def _latency(value: float | None, stats: Stats) -> SampleSummary:
    return SampleSummary(value, stats.turns, histogram=stats.histogram)


def _responses(stats: Stats) -> int:
    return sum(stats.response_histogram.values())


METRICS = {
    "latency_mean": GoalMetric(lambda s, _: SampleSummary(s.mean, s.turns)),
    "latency_p50": GoalMetric(lambda s, _: _latency(s.p50, s), below=0.5, fewest=3),
    "latency_p95": GoalMetric(lambda s, _: _latency(s.p95, s), below=0.95, fewest=20),
    "latency_p99": GoalMetric(lambda s, _: _latency(s.p99, s), below=0.99, fewest=100),
    "response_mean": GoalMetric(lambda s, _: SampleSummary(s.response_mean, _responses(s))),
    "response_p95": GoalMetric(
        lambda s, _: SampleSummary(s.response_p95, _responses(s), histogram=s.response_histogram),
        below=0.95,
        fewest=20,
    ),
    "error_rate": GoalMetric(lambda s, _: share(s.failures, s.turns + s.failures), highest=1),
    "dead_letter_rate": GoalMetric(lambda s, _: share(s.dead_letters, s.turns + s.dead_letters), highest=1),
    "tokens": GoalMetric(lambda s, _: _per_turn(s.prompt_tokens + s.output_tokens, s)),
    "prompt_tokens": GoalMetric(lambda s, _: _per_turn(s.prompt_tokens, s)),
    "output_tokens": GoalMetric(lambda s, _: _per_turn(s.output_tokens, s)),
    "cost": GoalMetric(_cost),
}


def metric_named(name: str) -> GoalMetric:
    """Return the metric, or raise `ValueError`."""
    if name in METRICS:
        return METRICS[name]
    score = name.removeprefix(SCORE)
    if score == name or not score.isidentifier() or len(score) > 64:
        raise ValueError(f"unknown metric {name!r:.80}; {hint(name, [*METRICS, f'{SCORE}NAME'])}")

    def read(stats: Stats, _: Prices) -> SampleSummary:
        found = stats.scores.get(score)
        if not (found and math.isfinite(found.mean) and math.isfinite(found.variance)):
            return SampleSummary()
        return SampleSummary(found.mean, found.count, found.variance, (min(found.low, 0), max(found.high, 1)))

    return GoalMetric(read, lowest=-math.inf)
