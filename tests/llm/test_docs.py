"""The programs in the manual's pages on models run, on the real models that they name."""

import pytest

from colony.testing import expand
from tests.test_docs import ROOT, blocks, python

pytestmark = pytest.mark.model


def run(folder, page, number):
    return python(
        folder, "-W", "error", "-c", blocks(next(ROOT.glob(f"docs/*/{page}.md")), "python")[number]
    ).splitlines()


def test_the_first_example(smollm, tmp_path):
    text, capital, scores, kv_bytes = run(tmp_path, "models", 0)
    assert "Paris" in text and capital.startswith("city='Paris'") and scores.startswith("{'Paris': -")
    assert int(kv_bytes) == 2048 * 30 * 2 * 192 * 2  # Tokens, layers, K and V, their width, and f16.


def test_embeddings(tmp_path):
    [similarity] = run(tmp_path, "models", 1)
    assert 0.3 < float(similarity) < 0.9


def test_a_cell_with_a_model(smollm, tmp_path):
    assert "Paris" in run(tmp_path, "models", 2)[0]
    (tmp_path / "colony.toml").write_text(blocks("docs/guides/models.md", "toml")[0])
    assert expand(tmp_path / "colony.toml")[0]["/guide"].model.lanes == 2


def test_schemas_and_sampling(smollm, tmp_path):
    assert run(tmp_path, "model-answers", 0)[0] == "city='Paris' day=datetime.date(2026, 3, 14)"
