import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace

from benchmarks.llm.shapes import KNOWN, TOYS, Shape, write_hollow
from colony.llm import ModelSpec, open_model
from colony.llm.capacity import device
from colony.llm.capacity.budget import review_models, why_refused
from colony.llm.capacity.kv_report import plan
from colony.llm.errors import ModelError, OverBudget
from colony.llm.sizes import GIB, MIB


def needs(spec: ModelSpec) -> int:
    made = plan(spec, None, None, with_table=False)
    return made.weights_bytes + made.kv_bytes + made.compute_bytes + made.checkpoint_bytes


async def why_over_budget(specs):
    refusal = await why_refused(specs, ())
    assert refusal is None or isinstance(refusal, OverBudget)
    return refusal and str(refusal)


@pytest.mark.parametrize("kv_type", ["f16", "q8_0", "q4_0"])
@pytest.mark.parametrize("architecture", TOYS)
async def test_the_plan_is_what_a_load_allocates(
    make_gguf: Callable[..., str], architecture: str, kv_type: str
) -> None:
    spec = ModelSpec(make_gguf(architecture), 24, 4000, kv_type=kv_type)
    planned = plan(spec, None, None, with_table=False)
    async with open_model(spec) as model:
        real = await model.footprint()
    assert real.kv_bytes > 5 * MIB
    assert planned.kv_bytes == pytest.approx(real.kv_bytes, rel=0.01)
    assert planned.compute_bytes == pytest.approx(real.compute_bytes, rel=0.01)
    assert planned.checkpoint_bytes == real.checkpoint_bytes
    assert bool(real.checkpoint_bytes) == (architecture != "llama")


@pytest.mark.parametrize(("tied", "vocabulary"), [(True, 40_000), (True, 40_001), (False, 40_000)])
async def test_the_planned_weights_include_embeddings_that_are_held_twice(
    tmp_path: Path, tied: bool, vocabulary: int
) -> None:
    shape = Shape("llama", width=256, vocabulary=vocabulary, tied=tied)
    spec = ModelSpec(str(write_hollow(shape, tmp_path / "q4_0.gguf")))
    async with open_model(spec) as model:
        real = await model.footprint()
    assert plan(spec, None, None, with_table=False).weights_bytes == pytest.approx(
        real.weights_bytes, rel=0.01
    )


async def test_each_change_that_a_refusal_offers_fits_and_is_the_largest_that_does(
    tiny: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    spec = ModelSpec(tiny, 32, 4096)
    monkeypatch.setenv("COLONY_MODEL_BUDGET", str(budget := needs(spec) * 4 // 5))
    refusal = await why_over_budget([spec])
    offer = re.search(r'lanes = (\d+) or tokens_per_lane = (\d+) or kv_type = "(\w+)"', refusal or "")
    assert offer, refusal
    lanes, tokens = int(offer[1]), int(offer[2])
    for fitting in {"lanes": lanes}, {"tokens_per_lane": tokens}, {"kv_type": offer[3]}:
        async with open_model(replace(spec, **fitting)) as model:
            assert (await model.footprint()).total_bytes <= budget
    for too_much in {}, {"lanes": lanes + 1}, {"tokens_per_lane": tokens + 256}:
        with pytest.raises(OverBudget, match="COLONY_MODEL_BUDGET is"):
            async with open_model(replace(spec, **too_much)):
                pass


@pytest.mark.parametrize("isolate", [False, True])
async def test_models_share_one_budget(
    make_gguf: Callable[..., str], monkeypatch: pytest.MonkeyPatch, isolate: bool
) -> None:
    first, second = ModelSpec(make_gguf(), 16, isolate=isolate), ModelSpec(make_gguf("gemma3"), 16)
    monkeypatch.setenv("COLONY_MODEL_BUDGET", str(needs(first) + needs(second) - 1))
    assert await why_over_budget([first, first]) is None
    assert "other models take" in str(await why_over_budget([first, second]))
    async with open_model(first):
        with pytest.raises(OverBudget, match="other models take"):
            async with open_model(second):
                pass
    async with open_model(second) as model:
        assert (await model.footprint()).slots == 16


@pytest.mark.parametrize("isolate", [False, True])
async def test_specs_of_one_file_share_its_weights_and_a_cache_that_covers_them(
    tmp_path, monkeypatch, isolate
):
    file = write_hollow(Shape("llama", width=256, vocabulary=40_000), tmp_path / "model.gguf")
    (link := tmp_path / "link.gguf").symlink_to(file)
    large, small = ModelSpec(str(file), 8, isolate=isolate), ModelSpec(str(link), 2, 1024, isolate=isolate)
    other = replace(small, kv_type="q8_0")
    monkeypatch.setenv("COLONY_MODEL_BUDGET", str(needs(large)))
    assert await why_over_budget([small, large]) is None
    assert await why_over_budget([large, other])
    assert await why_over_budget([large, replace(small, isolate=not isolate)])
    done, opened = anyio.Event(), {small: anyio.Event(), large: anyio.Event()}

    async def hold(spec):
        async with open_model(spec):
            opened[spec].set()
            await done.wait()

    async with anyio.create_task_group() as tasks:
        for spec in small, large:
            tasks.start_soon(hold, spec)
        for event in opened.values():
            await event.wait()
        with pytest.raises(OverBudget):
            async with open_model(other):
                pass
        cache = plan(other, None, None, with_table=False)
        monkeypatch.setenv("COLONY_MODEL_BUDGET", str(needs(large) + cache.kv_bytes + cache.compute_bytes))
        async with open_model(other):
            done.set()


@pytest.mark.parametrize("lanes", [3, 4])
async def test_an_embedder_takes_what_was_planned_and_counts_in_the_budget(tiny, monkeypatch, lanes):
    spec = ModelSpec("sentence-transformers/all-MiniLM-L6-v2", lanes, isolate=True)
    async with open_model(spec) as model:
        assert (await model.footprint()).total_bytes == pytest.approx(needs(spec), rel=0.01)
    monkeypatch.setenv("COLONY_MODEL_BUDGET", str(needs(spec)))
    assert await why_over_budget([spec]) is None
    assert await why_over_budget([spec, ModelSpec(tiny)])


async def test_checkpoints_count_in_the_budget(make_gguf, monkeypatch):
    spec = ModelSpec(make_gguf("qwen35"), 16, 256, checkpoints=8)
    monkeypatch.setenv("COLONY_MODEL_BUDGET", str(needs(replace(spec, checkpoints=5))))
    assert re.search(r"checkpoints [\d.]+ MiB.* or checkpoints = 5$", await why_over_budget([spec]))


async def test_with_no_gpu_the_smaller_of_the_two_budgets_holds(tiny, monkeypatch):
    monkeypatch.setenv("COLONY_MODEL_BUDGET", "1GiB")
    monkeypatch.setenv("COLONY_RAM_BUDGET", "1MiB")
    assert "COLONY_RAM_BUDGET is 1.0 MiB" in await why_over_budget([ModelSpec(tiny)])


async def test_an_interrupted_download_is_refused_but_blocks_no_other_model(tiny, tmp_path):
    os.truncate(
        broken := write_hollow(Shape("llama"), tmp_path / "broken.gguf"), broken.stat().st_size - 5000
    )
    (junk := tmp_path / "junk.gguf").write_text("<html>")
    cut, unreadable = ModelSpec(str(broken)), ModelSpec(str(junk))
    assert "is truncated" in str(await why_refused([cut], ()))
    assert "is it a GGUF file?" in str(await why_refused([unreadable], ()))
    assert await why_refused([ModelSpec(tiny)], [cut, unreadable, ModelSpec(tiny, 1, 8192)]) is None
    with pytest.raises(ModelError, match="is it a complete GGUF file"):
        async with open_model(cut):
            pass


async def test_a_model_whose_header_cannot_be_fetched_is_checked_at_load(monkeypatch):
    monkeypatch.setattr("colony.llm.capacity.budget.HEADER_TIMEOUT_SECONDS", 0)
    refusal, placed, [why] = await review_models([ModelSpec("owner/slow")])
    assert (refusal, placed, str(why)) == (
        None,
        [],
        "cannot get the header of owner/slow: it took over 0 seconds",
    )


@pytest.mark.model
async def test_a_name_that_fits_no_file_of_its_repository_is_refused(smollm):
    assert "no GGUF model to match 'Q4_K_M'" in str(await why_refused([ModelSpec(f"{smollm}:Q4_K_M")], ()))


async def test_a_load_logs_what_went_where(tiny, caplog):
    with caplog.at_level(logging.INFO, "colony.llm"):
        async with open_model(tiny), open_model(ModelSpec(tiny, 1)):
            pass
    line, sharer = caplog.messages
    assert "takes 0.0 MiB, sharing its weights and lanes" in sharer
    assert re.fullmatch(r".* with 4 lanes of 2048 tokens takes [\d.]+ MiB: every layer on the CPU", line)


async def test_the_default_budget_is_the_free_memory_less_a_reserve(tmp_path: Path) -> None:
    header = write_hollow(KNOWN["Llama-3-8B"], tmp_path / "8b.gguf", header_only=True)
    refusal = await why_over_budget([ModelSpec(str(header), 128, 32768)])
    assert re.search(r"KV 512.00 GiB.* for models, after a reserve of", str(refusal))


async def test_an_endpoint_takes_none_of_the_budget(tiny: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("COLONY_MODEL_BUDGET", "0")
    assert await why_over_budget([ModelSpec(tiny, endpoint="http://model.invalid/v1")]) is None
    assert "no one change makes it fit" in str(await why_over_budget([ModelSpec(tiny)]))


def test_a_service_s_memory_limit_counts(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    for group, limit in ("system.slice", str(GIB // 2)), ("system.slice/colony.service", "max"):
        (folder := tmp_path / group).mkdir()
        (folder / "memory.max").write_text(f"{limit}\n")
        (folder / "memory.current").write_text(f"{300 * MIB}\n")
        (folder / "memory.stat").write_text(f"anon 1\nactive_file {60 * MIB}\ninactive_file {40 * MIB}\n")
    (tmp_path / "own").write_text("0::/system.slice/colony.service\n")
    monkeypatch.setattr(device, "_CGROUPS", tmp_path)
    monkeypatch.setattr(device, "_OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr("colony.llm.llama.ggml.gpus", list)
    found = device.detect_device()
    assert (found.free_bytes, found.total_bytes) == (312 * MIB, 512 * MIB)
