"""The metrics that a charter may name, each worked out from the ledger's aggregates. No I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from cells.words import hint
from colony.views import Stats

SCORE = "score."


class Prices(Struct, frozen=True, forbid_unknown_fields=True):
    """What `cost` charges, in any one currency."""

    million_prompt_tokens: float = 1.0
    million_output_tokens: float = 4.0
    model_hour: float = 0.0

    def __post_init__(self) -> None:
        prices = self.million_prompt_tokens, self.million_output_tokens, self.model_hour
        if not all(0 <= price <= 1e9 for price in prices):
            raise ValueError("a price is from 0 to 1e9")


class Sample(Struct, frozen=True):
    """A metric's value over `count` samples. With none there is no value, which is not a zero."""

    value: float | None = None
    count: int = 0


@dataclass(frozen=True)
class Metric:
    meaning: str
    read: Callable[[Stats, Prices], Sample]
    lowest: float = 0.0
    highest: float = math.inf
    fewest: int = 1
    """The samples that one value needs to mean what its name says."""


def _share(total: float, count: int) -> Sample:
    return Sample(total / count, count) if count else Sample()


def fault_rate(stats: Stats) -> Sample:
    faults = stats.failures + stats.dead_letters
    return _share(faults, stats.turns + faults)


def _cost(stats: Stats, prices: Prices) -> Sample:
    tokens = stats.prompt_tokens * prices.million_prompt_tokens
    tokens += stats.output_tokens * prices.million_output_tokens
    return _share(tokens / 1e6 + stats.model_seconds / 3600 * prices.model_hour, stats.turns)


METRICS = {
    "latency_mean": Metric("mean seconds a turn", lambda s, _: Sample(s.mean, s.turns)),
    "latency_p50": Metric("median seconds a turn", lambda s, _: Sample(s.p50, s.turns), fewest=3),
    "latency_p95": Metric("seconds of a slow turn", lambda s, _: Sample(s.p95, s.turns), fewest=20),
    "latency_p99": Metric("seconds of a very slow turn", lambda s, _: Sample(s.p99, s.turns), fewest=100),
    "error_rate": Metric(
        "share of attempts that fail", lambda s, _: _share(s.failures, s.turns + s.failures), highest=1
    ),
    "dead_letter_rate": Metric(
        "share of messages never handled",
        lambda s, _: _share(s.dead_letters, s.turns + s.dead_letters),
        highest=1,
    ),
    "tokens": Metric("tokens a turn", lambda s, _: _share(s.prompt_tokens + s.output_tokens, s.turns)),
    "prompt_tokens": Metric("tokens read a turn", lambda s, _: _share(s.prompt_tokens, s.turns)),
    "output_tokens": Metric("tokens written a turn", lambda s, _: _share(s.output_tokens, s.turns)),
    "cost": Metric("cost a turn", _cost),
}


def metric_named(name: str) -> Metric:
    """Return the metric, or raise `ValueError`."""
    if name in METRICS:
        return METRICS[name]
    score = name.removeprefix(SCORE)
    if score == name or not score.isidentifier() or len(score) > 64:
        raise ValueError(f"unknown metric {name!r:.80}; {hint(name, [*METRICS, f'{SCORE}NAME'])}")

    def read(stats: Stats, _: Prices) -> Sample:
        found = stats.scores.get(score)
        return Sample(found.mean, found.count) if found and math.isfinite(found.mean) else Sample()

    return Metric(f"mean of the score {score}", read, lowest=-math.inf)
