"""Embeddings, with the real all-MiniLM-L6-v2 and a decoder of random weights."""

from pathlib import Path

import anyio
import gguf
import numpy as np
import pytest

from colony import Cell, Context, Message, MutationRejected, handler, open_colony
from colony.llm import ChatMessage, ModelSpec, open_model

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The disk is full.", "No space left on device", "She sang in the choir.", "", "Grüße \udc80 [SEP]"]

pytestmark = pytest.mark.model


@pytest.mark.parametrize("isolate", [False, True])
async def test_texts_that_mean_the_same_are_near(isolate: bool) -> None:
    async with open_model(ModelSpec(MINILM, isolate=isolate)) as model:
        reply = await model.embed(TEXTS)
        alone = [(await model.embed([text])).value[0] for text in TEXTS]
    disk, space, choir, *_ = vectors = np.array(reply.value)
    assert vectors.shape == (5, 384)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert disk @ space > disk @ choir + 0.2
    assert (vectors * alone).sum(axis=1) == pytest.approx(1, abs=1e-3)
    assert 20 < reply.usage.prompt_tokens < 50


async def test_a_long_text_is_refused_unless_it_may_be_cut() -> None:
    async with open_model(ModelSpec(MINILM, tokens_per_lane=32)) as model:
        with pytest.raises(ValueError, match=r"texts\[1\] is over the 32 tokens"):
            await model.embed(["disk", "disk " * 31])
        whole, cut = await model.embed(["disk " * 30]), await model.embed(["disk " * 10**6], trim=True)
    assert (whole.value, whole.usage.trimmed_messages, cut.usage.trimmed_messages) == (cut.value, 0, 1)


async def test_each_kind_of_model_refuses_the_other_s_calls(tiny: str) -> None:
    async with open_model(MINILM) as embedder, open_model(tiny) as chat:
        with pytest.raises(ValueError, match="takes only `embed`"):
            await embedder.chat([ChatMessage("user", "hello")])
        with pytest.raises(ValueError, match="needs an embedding model"):
            await chat.embed(["hello"])
        with pytest.raises(ValueError, match="pass a list"):
            await embedder.embed("hello")
        assert (await embedder.embed([])).value == []


async def test_an_urgent_text_passes_a_backlog() -> None:
    order = []

    async def embed(texts: list[str], priority: str) -> None:
        await model.embed(texts, priority=priority)
        order.append(priority)

    async with open_model(MINILM) as model, anyio.create_task_group() as group:
        group.start_soon(embed, TEXTS * 100, "background")
        await anyio.wait_all_tasks_blocked()
        group.start_soon(embed, ["now"], "urgent")
    assert order == ["urgent", "background"]


async def test_a_pooling_decoder_clears_its_cache_between_texts(tiny: str, tmp_path: Path) -> None:
    source = gguf.GGUFReader(tiny)
    writer = gguf.GGUFWriter(path := tmp_path / "pooled.gguf", "llama")
    for name, field in source.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_pooling_type(gguf.PoolingType.LAST)
    for tensor in source.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    texts = ["one a", "two a", "x" * 600, "one a"]
    async with open_model(ModelSpec(str(path), lanes=2, threads=1)) as model:
        first, second, _, again = np.array((await model.embed(texts)).value)
        with pytest.raises(ValueError, match="no tokens"):
            await model.embed([""])
    assert first @ again == pytest.approx(1, abs=1e-3)
    assert first @ second < 0.999


class Line(Message):
    text: str


class Index(Cell):
    def models(self) -> list[ModelSpec]:
        return [ModelSpec(MINILM)]

    @handler
    async def add(self, line: Line, ctx: Context[None]) -> int:
        [vector] = (await ctx.model(ModelSpec(MINILM)).embed([line.text])).value
        if ctx.attempt == 1:
            raise ValueError("the next attempt gets the recorded vector")
        return len(vector)


async def test_a_cell_embeds_within_the_colony_s_budget(monkeypatch: pytest.MonkeyPatch) -> None:
    async with open_colony(cells=[Index]) as colony:
        monkeypatch.setenv("COLONY_MODEL_BUDGET", "10MiB")
        with pytest.raises(MutationRejected) as refusal:
            await colony.spawn("/index", Index())
        monkeypatch.delenv("COLONY_MODEL_BUDGET")
        index = await colony.spawn("/index", Index())
        assert await index.ask(Index.add, Line("The disk is full.")) == 384
    assert refusal.value.code == "kv_budget_exceeded"
