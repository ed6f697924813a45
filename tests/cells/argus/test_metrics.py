import pytest

from cells.argus.metrics import Price, Prices, metric_named
from colony.views import ModelUse, Score, Stats

BUSY = Stats(
    turns=8,
    failures=2,
    dead_letters=8,
    mean=0.2,
    p50=0.1,
    p95=0.5,
    p99=0.9,
    model_calls=16,
    model_seconds=7200,
    prompt_tokens=8_000_000,
    output_tokens=800_000,
    scores={"ok": Score(4, 0.75)},
    response_mean=3,
    response_p95=7,
    response_histogram={7.0: 8},
    models={"small": ModelUse(10, 7200, 8_000_000, 0), "large": ModelUse(6, 0, 0, 800_000)},
)
QUIET = Stats(0, 0, 0, None, None, None, None, 0, 0, 0, 0, {})


@pytest.mark.parametrize(
    ("name", "value", "count"),
    [
        ("latency_mean", 0.2, 8),
        ("latency_p50", 0.1, 8),
        ("latency_p95", 0.5, 8),
        ("latency_p99", 0.9, 8),
        ("response_mean", 3, 8),
        ("response_p95", 7, 8),
        ("error_rate", 0.2, 10),
        ("dead_letter_rate", 0.5, 16),
        ("tokens", 1_100_000, 8),
        ("prompt_tokens", 1_000_000, 8),
        ("output_tokens", 100_000, 8),
        ("cost", (8 * 2 + 0.8 * 10 + 2 * 4) / 8, 8),
        ("score.ok", 0.75, 4),
    ],
)
def test_a_metric_is_read_from_the_aggregates_and_no_samples_is_not_zero(name, value, count):
    metric, prices = metric_named(name), Prices(2, 10, 4)
    busy, quiet = metric.read(BUSY, prices), metric.read(QUIET, prices)
    assert (busy.value, busy.count, quiet.value, quiet.count) == (pytest.approx(value), count, None, 0)


def test_a_model_may_have_prices_of_its_own():
    prices = Prices(2, 10, 4, {"large": Price(million_output_tokens=50)})
    assert metric_named("cost").read(BUSY, prices).value == pytest.approx((8 * 2 + 2 * 4 + 0.8 * 50) / 8)
