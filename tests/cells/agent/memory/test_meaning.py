import gzip
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from trio.abc import Clock

from cells.agent.memory.cell import Memory, Recall, RecalledThreads, Remember
from cells.agent.memory.index import BATCH, VECTORS
from cells.agent.memory.vectors import PROBES
from cells.selftests.clock import Clock as StillClock
from colony import Colony
from colony.llm import InvalidValue, ModelError
from colony.llm.request import CompletionRequest
from colony.testing import ScriptedModel, simulate
from tests.cells.agent.mind.stage import HOME, alerts, ask, habit, mind
from tests.cells.agent.rig import DAY, HOUR, Inbox, alone

MEANINGS = [("car", "vehicle"), ("cat", "pet"), ("boiler", "heating"), *((probe,) for probe in PROBES)]


def vectors(request: CompletionRequest, *, turned: int = 0, common: float = 0.0) -> list[list[float]]:
    """Unknown texts are all alike. `turned` makes another model, and `common` a less discriminating one."""
    rows = [[float(any(x in text for x in words)) for words in MEANINGS] for text in request.texts]
    rows = [[*row, float(not any(row))] for row in rows]
    return [[*row[turned:], *row[:turned], common] for row in rows]


@asynccontextmanager
async def memory(model: ScriptedModel, db: Path | None = None, /, **params: object) -> AsyncIterator[Colony]:
    cells = {"it": {"type": "memory", "params": {"model": "a/b"} | params}, "inbox": {"type": "Inbox"}}
    root = {"cells": cells, "edges": [{"from": "it", "to": "inbox"}]}
    async with simulate(db, root=root, cells=[Inbox], model=model) as colony:
        yield colony
        await colony.flush()
        assert await colony.ledger.dead_letters() == []


async def keep(colony: Colony, topic: str, text: str = "x", **more: object) -> None:
    await colony.ref("/it", Memory).ask(Memory.remember, Remember(topic, text, **more))


async def recall(colony: Colony, query: str, path: str = "/it", **more: object) -> RecalledThreads:
    return await colony.ref(path, Memory).ask(Memory.recall, Recall(query, 1000, archive=True, **more))


async def topics(colony: Colony, query: str, **more: object) -> list[str]:
    return [thread.topic for thread in (await recall(colony, query, **more)).threads]


@pytest.mark.parametrize("common", [0, math.sqrt(3)], ids=["unrelated at 0", "unrelated at 0.75"])
async def test_a_thread_needs_a_shared_word_or_the_minimum_similarity(
    common: float, autojump_clock: Clock
) -> None:
    async with memory(ScriptedModel(lambda request: vectors(request, common=common))) as colony:
        for topic in "red vehicle", "red cat", "car":
            await keep(colony, topic)
        assert await topics(colony, "my pet") == ["red cat"]
        assert await topics(colony, "red vehicle") == ["red vehicle", "car", "red cat"]
        assert await topics(colony, "heating") == await topics(colony, "weather") == []


async def test_an_old_version_does_not_come_first_for_being_nearer(autojump_clock: Clock) -> None:
    async with memory(ScriptedModel(vectors)) as colony:
        await keep(colony, "garage", "a car")
        await keep(colony, "garage", "a car and a cat")
        assert [x.stage for x in (await recall(colony, "vehicle")).threads] == ["live", "archived"]


async def test_meaning_keeps_trusted_threads_and_others_apart(autojump_clock: Clock) -> None:
    async with memory(ScriptedModel(vectors)) as colony:
        await keep(colony, "garage", "empty")
        await keep(colony, "garage", "a car", trusted=False)
        assert await topics(colony, "vehicle", only="trusted") == []
        assert [thread.text for thread in (await recall(colony, "vehicle")).threads] == ["a car"]


async def test_old_threads_get_their_vectors_in_batches_and_once(
    tmp_path: Path, autojump_clock: Clock
) -> None:
    async with memory(model := ScriptedModel(vectors, seconds=1), tmp_path / "db", model="") as colony:
        for count in range(400):
            await keep(colony, f"car {count}")
        assert await topics(colony, "vehicle") == [] and not model.loads
    async with memory(model, tmp_path / "db") as colony:
        began = anyio.current_time()
        assert 0 < (await recall(colony, "vehicle")).unindexed < 400 and anyio.current_time() - began <= 2
        await anyio.sleep(HOUR)
        assert model.requests[-1].priority == "background"
        assert len(await topics(colony, "vehicle")) == 400
    texts = [[text for text in request.texts if text.startswith("car")] for request in model.requests]
    assert max(map(len, texts)) == BATCH and sum(map(len, texts)) == 400


async def test_a_vector_follows_its_thread_to_the_archive_and_out(autojump_clock: Clock) -> None:
    async with memory(model := ScriptedModel(vectors), max_threads=2, max_archive=3) as colony:
        for count in range(20):
            await keep(colony, f"car {count}")
            await anyio.sleep(1)
        assert len(await topics(colony, "vehicle")) == 5 and len(model.requests) == 21
        await colony.flush()
        assert len(await colony.ledger.scan("/it", VECTORS)) == 5


@pytest.mark.parametrize("name", ["a/b", "c/d"], ids=["same name", "other name"])
@pytest.mark.parametrize(
    "other",
    [lambda request: vectors(request, turned=1), lambda request: [[*x, 0] for x in vectors(request)]],
    ids=["same length", "other length"],
)
async def test_vectors_of_two_models_are_never_compared(
    name: str, other: Callable[[CompletionRequest], object], tmp_path: Path, autojump_clock: Clock
) -> None:
    async with memory(ScriptedModel(vectors), tmp_path / "db", max_threads=5) as colony:
        for count in range(40):
            await keep(colony, f"{'car' if count else 'cat'} {count}")
        await anyio.sleep(60)
    async with memory(ScriptedModel(other), tmp_path / "db", max_threads=5, model=name) as colony:
        assert set(await topics(colony, "pet")) <= {"cat 0"}
        await anyio.sleep(60)
        assert await topics(colony, "pet") == ["cat 0"] and len(await topics(colony, "vehicle")) == 39


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_failing_model_is_backed_off_and_recall_falls_back_to_words(
    hangs: bool, autojump_clock: Clock
) -> None:
    async def script(request: CompletionRequest) -> object:
        await anyio.sleep(DAY * (down and hangs))
        return ModelError("no network") if down else vectors(request)

    down = True
    async with memory(model := ScriptedModel(script), max_threads=500) as colony:
        for count in range(100):
            await keep(colony, f"car {count}")
            assert len((found := await recall(colony, "car")).threads) == count + 1
            await anyio.sleep(60)
        assert ("no answer within 15 seconds" if hangs else "a/b fails: no network") in found.trouble
        assert len(model.requests) <= 8
        down = False
        await anyio.sleep(HOUR + 60)
        found = await recall(colony, "vehicle")
        assert (len(found.threads), found.trouble) == (100, None)


async def test_a_waiting_batch_respects_the_backoff_that_a_recall_started(autojump_clock: Clock) -> None:
    async with memory(model := ScriptedModel(lambda _: ModelError("no network"), seconds=10)) as colony:
        await colony.tell("/it", Remember("car", "x"))
        await colony.tell("/it", Recall("car"))
        await anyio.sleep(50)
        assert len(model.requests) == 1
        await anyio.sleep(50)
        assert len(model.requests) == 2


async def test_a_text_that_the_model_refuses_holds_up_no_other(autojump_clock: Clock) -> None:
    def script(request: CompletionRequest) -> object:
        return InvalidValue("400") if any("odd" in text for text in request.texts) else vectors(request)

    async with memory(model := ScriptedModel(script)) as colony:
        for topic in "odd", "car":
            await keep(colony, topic)
        assert (await topics(colony, "vehicle"), await topics(colony, "odd")) == (["car"], ["odd"])
        await anyio.sleep(60)
        model.requests.clear()
        await anyio.sleep(DAY)
        assert not model.requests and (await recall(colony, "car")).trouble is None


async def test_a_script_is_not_asked_for_the_default_models_vectors(autojump_clock: Clock) -> None:
    async with mind(model := habit(), memory={"interests": ["bees"]}) as colony:
        await ask(colony, "Bees?")
        assert (await recall(colony, "bees", f"{HOME}/memory")).trouble is None
    assert not any(request.texts for request in model.requests)


def chat_and(embed: Callable[[CompletionRequest], object]) -> ScriptedModel:
    def script(request: CompletionRequest) -> object:
        if request.texts:
            return embed(request)
        return {"tool": "reply", "arguments": {}} if request.json_schema else "Yes."

    return ScriptedModel(script)


async def test_the_owner_hears_why_a_mind_recalls_by_words_alone(autojump_clock: Clock) -> None:
    async with mind(chat_and(lambda _: ModelError("no network")), memory={"model": "a/b"}) as colony:
        assert [await ask(colony, "Bees?") for _ in range(4)] == ["Yes."] * 4
        await anyio.sleep(600)
        [alert] = await alerts(colony)
    assert "by words alone: the embedding model a/b fails: no network" in alert.text


async def test_a_released_memory_is_found_by_meaning(tmp_path: Path, autojump_clock: Clock) -> None:
    (db := tmp_path / "db").write_bytes(
        gzip.decompress((Path(__file__).parents[1] / "mind/released.db.gz").read_bytes())
    )
    await anyio.sleep(6 * HOUR)
    async with mind(chat_and(vectors), db, memory={"model": "a/b", "interests": ["otters"]}) as colony:
        await anyio.sleep(60)
        found = await recall(colony, "heating", f"{HOME}/memory")
    assert {thread.topic for thread in found.threads} == {"boiler pressure", "My boiler is called Bertha."}


@pytest.mark.model
async def test_the_default_model_finds_a_paraphrase() -> None:
    async with alone("memory", {"timeout": "2m"}, StillClock(1e9)) as colony:
        await keep(colony, "dog", "Bruno is due for his rabies shot in April.")
        await keep(colony, "rent", "1,150 euros go to Mrs Lindqvist each month.")
        assert await topics(colony, "When must the puppy be vaccinated?") == ["dog"]
        assert await topics(colony, "How do volcanoes erupt?") == []
