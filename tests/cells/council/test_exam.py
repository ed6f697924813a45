import random

import anyio
import pytest

from cells.council import Exam, Example, Question, Seat, examined
from cells.council.skill import grade
from colony.llm import ModelError, ModelSpec
from colony.testing import ScriptedModel
from tests.cells.council.rig import in_a_turn, prompt_of

CASES = [Example([f"sample {n} is {'wet' if n % 2 else 'dry'}"], "yes" if n % 2 else "no") for n in range(20)]
EXAM = Exam(Question("Is there a leak?", bool), CASES)
SERVED = ModelSpec("m", endpoint="http://localhost:1/v1")


def knowing(gap=2.0, leaning=0.0, fails_at=None):
    def answer(request):
        if fails_at is not None and f"sample {fails_at} " in prompt_of(request):
            return ModelError("it broke")
        return {"yes": leaning + gap * (1 if "wet" in prompt_of(request) else -1), "no": 0}

    return ScriptedModel(answer)


async def skill_of(model, spec=SERVED, **more):
    seats = await in_a_turn(
        lambda ctx: examined(ctx, [Seat("a", spec), Seat("b", spec)], EXAM, **more), model
    )
    assert seats[0].skill == seats[1].skill
    return seats[0].skill


@pytest.mark.parametrize(
    ("gap", "leaning", "passes"), [(2, 0, True), (0.2, 9, True), (0, 5, False), (-2, 0, False)]
)
async def test_skill_earns_weight_and_a_bias_does_not(gap, leaning, passes, autojump_clock):
    skill = await skill_of(knowing(gap, leaning))
    assert (skill.weight > 0, "passed" in str(skill)) == (passes, passes)
    assert (skill.beliefs({"yes": leaning - gap, "no": 0})["no"] > 0.9) == passes


def test_luck_rarely_passes_and_more_skill_weighs_more():
    chance, answers = random.Random(1), ["yes", "no"] * 24

    def weight(gap):
        scores = [{"yes": chance.gauss(gap * (x == "yes"), 1), "no": 0.0} for x in answers]
        return grade(scores, answers, same_options=True).weight

    assert sum(weight(0) > 0 for _ in range(200)) <= 6
    assert 0 < weight(1.8) < weight(5)


async def test_a_model_sits_an_exam_once_and_another_under_its_name_sits_it_anew(autojump_clock):
    first, again, other = knowing(), knowing(), knowing(-2)
    skills = [await skill_of(model) for model in (first, again, other)]
    assert [len(model.requests) for model in (first, again, other)] == [20, 2, 20]
    assert (skills[0] == skills[1], skills[2].weight, EXAM.on_record("m at http://localhost:1/v1")) == (
        True,
        0,
        skills[2],
    )


async def test_an_interrupted_exam_gives_no_weight_and_resumes_later(autojump_clock):
    broken, mended = await skill_of(knowing(fails_at=12)), knowing()
    assert (broken.weight, broken.failure) == (0, "it broke")
    assert ((await skill_of(mended)).right, len(mended.requests)) == (20, 10)


async def test_a_model_that_hangs_times_out(autojump_clock):
    skill = await skill_of(ScriptedModel(lambda _: anyio.sleep_forever()), timeout=5)
    assert (skill.weight, skill.failure) == (0, "it gave no answer in 5 seconds")


async def test_a_simulation_leaves_no_score_under_a_real_models_name(own_cache, autojump_clock):
    assert (await skill_of(knowing(), "owner/real")).weight
    assert not own_cache.exists()


async def test_a_damaged_or_unwritable_cache_costs_only_time(own_cache, autojump_clock):
    await skill_of(knowing())
    [file] = own_cache.iterdir()
    file.write_bytes(b"\x93junk")
    assert (await skill_of(knowing())).right == 20
    file.unlink()
    own_cache.rmdir()
    own_cache.touch()
    assert (await skill_of(knowing())).right == 20


def test_an_exam_that_could_prove_nothing_is_refused():
    with pytest.raises(ValueError, match="8 to 1,000 cases"):
        Exam(EXAM.question, CASES[:4])
    with pytest.raises(ValueError, match="'maybe' is not one of yes, no"):
        Exam(EXAM.question, [*CASES, Example(["damp"], "maybe")])
    with pytest.raises(ValueError, match="same answer"):
        Exam(EXAM.question, CASES[::2])
