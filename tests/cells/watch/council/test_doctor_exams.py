import anyio
import pytest

from cells.watch.council import doctor_exams
from cells.watch.council.params import CouncilParams, WatchSeat
from colony.llm import ModelSpec, open_model
from tests.cells.council.conftest import own_cache  # noqa: F401

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rows(**params):
    return anyio.run(doctor_exams.exam_rows, CouncilParams(embeddings="", **params))


@pytest.mark.parametrize("params", [{"model": "nobody/absent"}, {"seats": [WatchSeat(cell="/far")]}])
def test_doctor_downloads_nothing_and_says_when_the_exam_will_be(params):
    [(status, detail)] = rows(**params)
    assert (status, "no score yet" in detail) == ("ok", True)


def test_doctor_says_why_an_endpoint_could_not_be_examined():
    [(status, detail)] = rows(
        model=ModelSpec("m", endpoint="http://127.0.0.1:1/v1", api_key_env="NO_SUCH_KEY")
    )
    assert (status, "could not be examined" in detail, "key" in detail) == ("warn", True, True)


@pytest.mark.model
def test_doctor_shows_a_real_models_score_and_then_needs_no_model(monkeypatch):
    async def fetch():
        async with open_model(TINY):
            pass

    anyio.run(fetch)
    monkeypatch.setattr(doctor_exams, "SECONDS", 600)
    [(status, detail)] = rows(model=TINY)
    assert (status, "failed its exam" in detail, "of 48 right" in detail) == ("warn", True, True)
    monkeypatch.setattr(doctor_exams, "SECONDS", 0)
    assert rows(model=TINY) == [(status, detail)]
