"""The draws against a plain reference, which sorts."""

import numpy as np
import pytest

from colony.llm.llama.sampling_filters import draw

SIZE, DRAWS = 9001, 1200


def reference(scores, temperature, top_k, top_p, min_p):
    order = np.argsort(-scores, kind="stable")[: top_k or None]
    p = np.exp((scores[order].astype(float) - scores.max()) / temperature)
    p /= p.sum()
    p *= (p.cumsum() - p < max(top_p, 1e-12)) & (p >= min_p * p[0])
    chances = np.zeros(scores.size)
    chances[order] = p / p.sum()
    return chances


def logits(shape):
    random = np.random.default_rng(0)
    scores = random.standard_normal(SIZE, np.float32) * np.float32(0.3 if shape == "flat" else 3)
    if shape == "masked":
        scores[random.random(SIZE) > 0.003] = -np.inf
    # The best tokens share a column, and one of them is in the short last row.
    scores[[8192 + 5, 5, 4096 + 5]] = scores.max() + np.array([0.3, 0.2, 0.1])
    return scores


@pytest.mark.parametrize("shape", ["peaked", "flat", "masked"])
@pytest.mark.parametrize(
    "settings",
    [
        (1, 0, 1, 0),
        (0.7, 40, 1, 0),
        (1.5, 0, 0.9, 0),
        (2, 0, 0.45, 0),
        (1, 0, 0.02, 0),
        (2, 0, 1, 0.4),
        (3, 6000, 0.8, 0),
        (1.2, 100, 0.8, 0.1),
    ],
    ids=str,
)
def test_draws_follow_the_reference(shape, settings):
    scores, random = logits(shape), np.random.default_rng(1)
    chances = reference(scores, *settings)
    drawn = np.bincount([draw(scores, random, *settings) for _ in range(DRAWS)], minlength=SIZE) / DRAWS
    assert not drawn[chances == 0].any()
    # Kolmogorov's distance, by rank and by token. Chance exceeds this once in 10,000 times.
    for order in np.argsort(scores), np.arange(SIZE):
        assert np.abs((drawn - chances)[order].cumsum()).max() < 2.23 / DRAWS**0.5


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ((1, 0, 1, 0), {0, 1, 2, 3}),
        ((1, 2, 1, 0), {1, 3}),
        ((1, 0, 0.69, 0), {1, 3}),
        ((1, 0, 0.699, 0), {1, 3}),
        ((1, 0, 0.701, 0), {1, 2, 3}),
        ((1, 3, 0.75, 0), {1, 3}),
        ((1, 0, 1, 0.49), {1, 2, 3}),
        ((1, 0, 1, 0.51), {1, 3}),
        ((0.5, 0, 1, 0.49), {1, 3}),
        *(
            (settings, {1})
            for settings in [(100, 1, 1, 0), (100, 0, 0, 0), (100, 0, 1, 1), (5e-324, 0, 0.5, 0)]
        ),
    ],
)
def test_a_filter_ends_at_the_right_token(settings, kept):
    scores, random = np.log(np.array([0.1, 0.4, 0.2, 0.3], np.float32)), np.random.default_rng(0)
    assert {draw(scores, random, *settings) for _ in range(150)} == kept


def test_equal_scores_stay_together():
    random = np.random.default_rng(0)
    assert {draw(np.zeros(4, np.float32), random, 1, 1, 0.1, 1) for _ in range(60)} == {0, 1, 2, 3}


@pytest.mark.parametrize("seed", range(12))
def test_top_p_is_exact_at_its_edge(seed):
    random = np.random.default_rng(seed)
    scores = np.sort(random.random(4, np.float32))[::-1].copy()
    edge = np.exp(scores[:2]).sum() / np.exp(scores).sum()
    for top_p, last in (edge - 1e-4, 1), (edge + 1e-4, 2):
        assert max(draw(scores, random, 1, 0, top_p, 0) for _ in range(60)) == last
