"""Lanes that are saved to disk, with the real llama.cpp."""

from collections.abc import Callable
from pathlib import Path

import anyio
import pytest

from colony.llm import ChatMessage, Model, ModelError, ModelSpec, Reply, open_model
from colony.llm.llama import lane_store

Scores = Reply[dict[str, float]]


def opening(lane: str) -> list[ChatMessage]:
    return [ChatMessage("user", f"{lane} saw the service restart three times in one hour. " * 3)]


async def begin(model: Model, lane: str) -> Scores:
    return await model.score(opening(lane), ["a"], lane=lane)


async def resume(model: Model, lane: str) -> Scores:
    more = [*opening(lane), ChatMessage("assistant", "Yes."), ChatMessage("user", "Why?")]
    return await model.score(more, ["a", "b"], lane=lane)


def one_lane(path: str) -> ModelSpec:
    return ModelSpec(path, lanes=1, tokens_per_lane=512, threads=1)


def saved(folder: Path) -> list[Path]:
    return sorted(folder.glob("*"))


@pytest.mark.parametrize("kv_type", ["f16", "q8_0", "q4_0"])
@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35"])
async def test_an_evicted_lane_comes_back_as_if_it_had_stayed(
    make_gguf: Callable[..., str], architecture: str, kv_type: str
) -> None:
    spec = ModelSpec(make_gguf(architecture), 2, 512, threads=1, kv_type=kv_type)
    async with open_model(spec) as model:
        first = await begin(model, "ann")
        await begin(model, "bob")
        evicting = await begin(model, "cyd")
        back = await resume(model, "ann")
    async with open_model(spec) as model:
        await model.score(opening("ann"), ["a"], lane="stays")
        more = [*opening("ann"), ChatMessage("assistant", "Yes."), ChatMessage("user", "Why?")]
        stayed = await model.score(more, ["a", "b"], lane="stays")
    assert (first.usage.evictions, evicting.usage.evictions) == (0, 1)
    assert back.usage.restored_tokens == first.usage.prompt_tokens == stayed.usage.reused_tokens
    assert back.value == pytest.approx(stayed.value, abs=0.02)


@pytest.mark.parametrize("isolate", [False, True])
async def test_a_lane_is_warm_after_a_restart(tiny: str, lane_folder: Path, isolate: bool) -> None:
    async with open_model(ModelSpec(tiny, threads=1, isolate=isolate)) as model:
        first = await begin(model, "ann")
    async with open_model(one_lane(tiny)) as model:
        assert (await resume(model, "ann")).usage.restored_tokens == first.usage.prompt_tokens
    assert [file.stat().st_mode & 0o777 for file in saved(lane_folder)] == [0o600]


@pytest.mark.parametrize(
    "harm",
    [
        lambda data: data[:-999] + bytes([data[-999] ^ 1]) + data[-998:],
        lambda data: data[: len(data) // 2],
        lambda data: data[:70],
        lambda data: b"",
        lambda data: data + b"more",
    ],
    ids=["one bit", "half", "cut in the tokens", "empty", "longer"],
)
async def test_a_damaged_lane_is_computed_again(
    tiny: str, lane_folder: Path, harm: Callable[[bytes], bytes]
) -> None:
    async with open_model(one_lane(tiny)) as model:
        whole = await resume(model, "ann")
    [file] = saved(lane_folder)
    file.write_bytes(harm(file.read_bytes()))
    async with open_model(one_lane(tiny)) as model:
        again = await resume(model, "ann")
    assert (again.usage.reused_tokens, again.value) == (0, pytest.approx(whole.value))


async def test_a_lane_of_other_weights_or_another_kv_type_is_not_taken(make_gguf: Callable[..., str]) -> None:
    path = make_gguf()
    async with open_model(one_lane(path)) as model:
        await begin(model, "ann")
    async with open_model(ModelSpec(path, 1, 512, kv_type="q8_0")) as model:
        assert (await resume(model, "ann")).usage.reused_tokens == 0
    await anyio.Path(make_gguf(scale=0.1)).replace(path)
    async with open_model(one_lane(path)) as model:
        assert (await resume(model, "ann")).usage.reused_tokens == 0


async def test_the_quota_drops_the_least_recently_used(
    tiny: str, lane_folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    async with open_model(one_lane(tiny)) as model:
        await begin(model, "ann")
    quota = int(2.5 * saved(lane_folder)[0].stat().st_size)
    monkeypatch.setenv("COLONY_LANE_QUOTA", str(quota))
    for lane in "bob", "ann", "cyd":
        async with open_model(one_lane(tiny)) as model:
            await begin(model, lane)
    assert sum(file.stat().st_size for file in saved(lane_folder)) <= quota
    async with open_model(ModelSpec(tiny, 3, 512)) as model:
        warm = [(await resume(model, lane)).usage.restored_tokens > 0 for lane in ("ann", "bob", "cyd")]
    assert warm == [True, False, True]


@pytest.mark.parametrize(
    ("quota", "leave_free", "warning"),
    [("0", 0, ""), ("1KB", 0, "over COLONY_LANE_QUOTA"), ("1GiB", 2**62, "nearly full")],
)
async def test_a_lane_that_cannot_be_saved_costs_no_call(
    tiny: str,
    lane_folder: Path,
    monkeypatch: pytest.MonkeyPatch,
    caplog: pytest.LogCaptureFixture,
    quota: str,
    leave_free: int,
    warning: str,
) -> None:
    monkeypatch.setenv("COLONY_LANE_QUOTA", quota)
    monkeypatch.setattr(lane_store, "MIN_FREE_DISK_BYTES", leave_free)
    async with open_model(one_lane(tiny)) as model:
        replies = [await begin(model, lane) for lane in ("ann", "bob", "ann")]
    assert (replies[2].usage.restored_tokens, saved(lane_folder)) == (0, [])
    assert [warning in record.message for record in caplog.records] == [True] * bool(warning)


async def test_a_quota_that_is_no_size_is_named(tiny: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("COLONY_LANE_QUOTA", "plenty")
    with pytest.raises(ModelError, match="COLONY_LANE_QUOTA is 'plenty'"):
        async with open_model(tiny):
            pass
