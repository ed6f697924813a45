"""Where weights go. The GPU here is only planned for; test_second_device.py has a real one."""

import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from benchmarks.llm.shapes import Experts, Shape, write_hollow
from cells.basic.llm import Llm, Prompt
from colony import open_colony
from colony.llm import ModelSpec, open_model
from colony.llm.capacity import admission, budget
from colony.llm.capacity.combined_usage import DRIVER_BYTES, memory_held_by
from colony.llm.capacity.diagnostics import placements
from colony.llm.capacity.memory_limits import memory_to_plan_for
from colony.llm.capacity.planner import ModelToPlace, open_planner
from colony.llm.capacity.suggestions import FitProblem, best_lanes, what_would_fit
from colony.llm.errors import InvalidValue, OverBudget
from colony.llm.sizes import GIB, MIB
from colony.llm.spec import Placement

MOE = Shape("gpt-oss", 6, 256, 256, experts=Experts(32))
DEEP = Shape("gpt-oss", 24, 256, 256, experts=Experts(32))
DENSE = Shape("llama", 6, 256, 1024)
HYBRID = Shape("qwen35moe", 6, 256, 256, experts=Experts(16))


def card(size, ram=GIB):
    return memory_to_plan_for(None, size, ram)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    shapes = MOE, DEEP, DENSE, HYBRID
    return {x: write_hollow(x, tmp_path_factory.mktemp("shape") / f"{x.architecture}.gguf") for x in shapes}


@pytest.fixture
def want(files):
    def want(shape, lanes=2, tokens=256, isolate=False, **fields):
        return ModelToPlace(
            ModelSpec(str(files[shape]), lanes, tokens, isolate=isolate, **fields), files[shape]
        )

    return want


@pytest.fixture(scope="module")
def planner():
    with open_planner(card(GIB)) as planner:
        yield planner


def needs(planner, *wanted):
    return planner.judge(wanted, card(64 * GIB)).used.device


def test_experts_go_first_and_then_layers_and_never_more_than_needed(planner, want):
    def judge(size, **fields):
        return planner.judge([want(DEEP, 8, 4096, **fields)], card(size))

    seen, size = [], needs(planner, want(DEEP, 8, 4096))
    while (verdict := judge(size)).fits:
        seen.append(placement := verdict.placed[0].placement)
        if placement.gpu_layers >= 0:
            assert not judge(size, gpu_layers=placement.gpu_layers + 1).fits
        size = verdict.used.device - 1
    assert seen[:25] == [Placement(-1, count) for count in range(25)]
    layers = sorted({placement.gpu_layers for placement in seen[25:]}, reverse=True)
    assert seen[25:] == [Placement(count, 24) for count in layers]
    assert len(layers) > 12 and layers[-1] == 0


def test_the_cache_of_a_layer_goes_where_the_layer_does(planner, want):
    def footprint(shape, gpu_layers):
        return planner.judge([want(shape, 8, 4096, gpu_layers=gpu_layers)], card(GIB)).placed[0].footprint

    whole, split = footprint(DENSE, None), footprint(DENSE, 5)
    assert (split.kv_bytes, split.host_kv_bytes) == (whole.kv_bytes * 4 // 6, whole.kv_bytes * 2 // 6)
    assert split.kv_bytes_per_slot == whole.kv_bytes_per_slot
    # A hybrid's first layer has a small recurrent state, and its second a long cache.
    recurrent, both = (footprint(HYBRID, count).host_kv_bytes for count in (6, 5))
    assert 0 < recurrent < MIB and both - recurrent == 8 * 4096 * 2 * 64 * 2


def test_an_explicit_setting_wins_and_the_planner_chooses_the_other(planner, want):
    tight = card(needs(planner, want(MOE)) // 2)

    def placement(room, **fields):
        return planner.judge([want(MOE, **fields)], room).placed[0].placement

    assert placement(card(GIB), experts_in_ram=4) == Placement(-1, 4)
    assert placement(card(GIB), gpu_layers=3) == Placement(3, 0)
    assert placement(card(GIB), gpu_layers=99, experts_in_ram=99) == Placement(-1, 6)
    assert (
        placement(tight, experts_in_ram=0).experts_in_ram == 0 < placement(tight, experts_in_ram=0).gpu_layers
    )
    stubborn = FitProblem(planner, [want(MOE, gpu_layers=99, experts_in_ram=0)], tight)
    assert not stubborn.verdict().fits
    assert what_would_fit(stubborn, 0) == ["gpu_layers unset", "experts_in_ram unset"]


def test_specs_of_one_file_have_one_placement(planner, want):
    pair = planner.judge([want(MOE), want(MOE, 3, experts_in_ram=2)], card(GIB)).placed
    assert [model.placement for model in pair] == [Placement(-1, 2)] * 2
    with pytest.raises(InvalidValue, match="set experts_in_ram to 1 and 2"):
        planner.judge([want(MOE, experts_in_ram=1), want(MOE, experts_in_ram=2)], card(GIB))
    assert planner.judge([want(MOE, 4)], card(GIB), pair).placed[0].placement == Placement(-1, 2)
    with pytest.raises(OverBudget, match="already loaded with the experts of 2 of 6 layers in RAM"):
        planner.judge([want(MOE, experts_in_ram=1)], card(GIB), pair)


def test_any_models_experts_go_before_any_layers_and_the_largest_models_first(planner, want):
    wanted = [want(DENSE), want(HYBRID), want(DEEP, 8, 4096)]
    verdict = planner.judge(wanted, card(needs(planner, *wanted) - 1))
    assert [x.placement for x in verdict.placed] == [Placement(), Placement(), Placement(-1, 1)]
    least = needs(
        planner, want(DENSE), want(HYBRID, experts_in_ram=6), want(DEEP, 8, 4096, experts_in_ram=24)
    )
    verdict = planner.judge(wanted, card(least - 1))
    dense, hybrid, largest = (model.placement for model in verdict.placed)
    assert (dense, hybrid, largest.experts_in_ram) == (Placement(), Placement(-1, 6), 24)
    assert 0 < largest.gpu_layers <= 24
    assert [finding.status for finding in placements(verdict.placed)] == ["ok", "ok", "warn"]


def test_only_a_child_maps_its_file_and_driver_memory_counts_for_each_child(planner, want):
    here = [want(MOE, experts_in_ram=6), want(DENSE)]
    apart = [want(MOE, experts_in_ram=6, isolate=None), want(DENSE, isolate=None)]
    assert needs(planner, *apart) == needs(planner, *here) + DRIVER_BYTES
    copied, mapped = (planner.judge(wanted, card(GIB)).placed for wanted in (here, apart))
    assert [model.placement.mapped for model in copied + mapped] == [False, False, True, False]
    gone = memory_held_by(copied).host - memory_held_by(mapped).host
    assert gone == mapped[0].footprint.host_weights_bytes


def test_the_best_lanes_fit_leave_room_for_no_more_and_cost_no_speed(planner, want):
    draw = random.Random(0)
    for _ in range(6):
        wanted = [want(shape, draw.randint(1, 12), 4096) for shape in draw.sample([MOE, DENSE, HYBRID], 2)]
        on_gpu = FitProblem(planner, wanted, replace(card(draw.randint(60, 120) * MIB), ram=None))
        best = best_lanes(on_gpu._replace(room=card(on_gpu.room.device.size)))
        assert on_gpu.with_lanes(best).verdict().fits
        assert not on_gpu.with_lanes([best[0] + 1, best[1]]).verdict().fits
        assert not on_gpu.with_lanes([best[0], best[1] + 1]).verdict().fits
    few, many = best_lanes(FitProblem(planner, [want(DENSE, 1, 4096), want(MOE, 4, 4096)], card(150 * MIB)))
    assert 4 * few <= many <= 4 * few + 6
    assert best_lanes(FitProblem(planner, wanted, card(MIB, MIB))) is None


@pytest.fixture
def pretend_card(monkeypatch):
    """Have loads in this process planned for a GPU of the given size."""

    def pretend(size, ram=GIB):
        monkeypatch.setattr(admission, "detect_available_memory", lambda _: card(size, ram))
        monkeypatch.setattr(budget, "gpu_backends", lambda: ["cuda"])

    return pretend


def loaded():
    return {Path(x.model.spec.name).stem: x.placement for x in budget._claims}


async def test_a_load_is_refused_if_ram_is_short(planner, want, pretend_card):
    pretend_card(needs(planner, want(MOE)) // 2, 5 * MIB)
    with pytest.raises(
        OverBudget, match=r"of RAM, with the experts of . of 6 .* 5.0 MiB; it would fit with .* of RAM"
    ):
        async with open_model(want(MOE).spec):
            pass


@pytest.mark.parametrize("admitted_later", [False, True])
async def test_the_first_model_of_a_colony_leaves_the_second_its_share(
    planner, want, pretend_card, admitted_later
):
    large, small = want(MOE).spec, want(DENSE).spec
    pretend_card(needs(planner, want(MOE)))
    async with open_colony() as colony:
        first = await colony.spawn("/large", Llm(large, max_tokens=1, choices=["a", "b"]))
        if admitted_later:
            await first.ask(Llm.prompt, Prompt("hello"))
            assert loaded() == {"gpt-oss": Placement()}
        second = await colony.spawn("/small", Llm(small, max_tokens=1, choices=["a", "b"]))
        for cell in first, second, first:
            await cell.ask(Llm.prompt, Prompt("hello"))
        joint = planner.judge([want(MOE), want(DENSE)], card(needs(planner, want(MOE)))).placed
        assert loaded() == {"gpt-oss": joint[0].placement, "llama": Placement()}
        assert joint[0].placement.experts_in_ram > 0


async def test_a_model_that_is_loading_is_not_counted_twice(planner, want, monkeypatch):
    (first, path), second = want(MOE), want(DENSE)
    free = [needs(planner, want(MOE), second)]
    monkeypatch.setattr(admission, "detect_available_memory", lambda held: card(free[0] + held.device))
    async with budget.reserve_memory(path, first) as share:
        free[0] -= share.model.footprint.total_bytes
        async with budget.reserve_memory(second.path, second.spec) as other:
            assert other.placement == Placement()
        share.loaded = True
        async with budget.reserve_memory(second.path, second.spec) as other:
            assert other.placement == Placement()
