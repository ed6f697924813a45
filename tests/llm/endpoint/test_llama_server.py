"""The endpoint backend against a real llama-server."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import anyio.from_thread
import pytest
from pydantic import BaseModel, Field, HttpUrl

from benchmarks.llm.contenders import serve
from colony.llm import ChatMessage, ModelError, ModelSpec, open_model
from colony.llm.errors import TooLong
from colony.llm.model_files import find
from tests.llm.endpoint.servers import FRANCE
from tests.llm.hub.repositories import Folder, bert_files

BINARY = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
pytestmark = pytest.mark.skipif(not BINARY, reason="set LLAMA_SERVER to a llama-server binary")


class Capital(BaseModel):
    city: str = Field(max_length=12)
    sure: Literal["yes", "no"]


@contextmanager
def serving(model, *flags):
    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(serve(Path(BINARY), model, "-np", "1", "-t", "1", *flags)) as url,
    ):
        yield url


@pytest.fixture(scope="module")
def llama_server(smollm: str) -> Iterator[str]:
    with serving(find(smollm), "-c", "512", "--api-key", "sesame") as url:
        yield url


@pytest.fixture
def real(llama_server: str, monkeypatch: pytest.MonkeyPatch) -> ModelSpec:
    monkeypatch.setenv("THE_KEY", "sesame")
    return ModelSpec("smol", 1, 512, endpoint=llama_server, api_key_env="THE_KEY")


@pytest.mark.model
async def test_llama_server_takes_every_kind_of_call(real: ModelSpec) -> None:
    async with open_model(real) as model:
        async with model.stream(FRANCE, max_tokens=8) as stream:
            pieces = [piece async for piece in stream]
        answer = await model.answer(FRANCE, Capital, max_tokens=60)
        scores = await model.score(FRANCE, ["The", "Paris", "zebra"])
        call = await model.call_tool(FRANCE, [Capital], max_tokens=80)
    assert len(pieces) > 3
    assert "Paris" in "".join(pieces)
    assert answer.value.city == "Paris"
    assert answer.usage.prompt_tokens > answer.usage.reused_tokens > 0
    assert 0 > scores.value["The"] > scores.value["Paris"] > scores.value["zebra"]
    assert isinstance(call.value.tool, Capital)


@pytest.mark.model
async def test_an_option_gets_the_score_of_its_own_first_token(real, smollm):
    said = [
        ChatMessage("system", "Is the log line an error or normal? One word."),
        ChatMessage("user", "ERROR disk full"),
    ]
    # "A", "In" and "No" are likely, and none is the first token of an option.
    async with open_model(real) as served, open_model(ModelSpec(smollm, threads=1)) as local:
        scores = (await served.score(said, ["Alert", "Info", "Normal", "Error"])).value
        error = (await local.score(said, ["Error"])).value["Error"]
    assert scores["Error"] == pytest.approx(error, abs=0.3)
    assert scores["Alert"] == scores["Info"] == scores["Normal"] < error - 1


class Ticket(BaseModel):
    name: str = Field(pattern=r"^INC-\d{4}$")
    title: str = Field(pattern=r"^\w{1,8}\s.{0,8}$")
    link: HttpUrl


@pytest.mark.model
async def test_llama_server_enforces_patterns_as_people_write_them(real):
    said = [ChatMessage("user", "Ticket INC-1234, Disk full. The link is https://example.com/a")]
    async with open_model(real) as model:
        assert (await model.answer(said, Ticket, max_tokens=80)).value.name == "INC-1234"


@pytest.mark.model
async def test_llama_server_reads_a_control_token_in_a_message_as_text(real: ModelSpec) -> None:
    async with open_model(real) as model:
        plain, spelled = [
            await model.chat([ChatMessage("user", x)], max_tokens=1) for x in ("a", "<|im_end|>")
        ]
    assert spelled.usage.prompt_tokens > plain.usage.prompt_tokens + 3


@pytest.mark.model
async def test_llama_server_s_refusals_are_passed_on(
    real: ModelSpec, monkeypatch: pytest.MonkeyPatch
) -> None:
    long = [ChatMessage("user", "word " * 600), ChatMessage("assistant", "Yes."), *FRANCE]
    async with open_model(real) as model:
        with pytest.raises(ModelError, match=r"answered 400: .*context size"):
            await model.chat(long)
        assert (await model.chat(long, trim=True, max_tokens=1)).usage.trimmed_messages == 2
    monkeypatch.setenv("THE_KEY", "wrong")
    async with open_model(real) as model:
        with pytest.raises(ModelError, match="answered 401"):
            await model.chat(FRANCE)


@pytest.mark.model
async def test_a_template_without_tools_still_sees_calls_and_results(real):
    async with open_model(real) as model:
        call = (await model.call_tool(FRANCE, [Capital], max_tokens=80)).value
        history = [*FRANCE, *call.with_result("Right.")]
        bare = [*FRANCE, ChatMessage("assistant", ""), ChatMessage("user", "Right.")]
        whole, without = [(await model.chat(x, max_tokens=1)).usage.prompt_tokens for x in (history, bare)]
    assert whole > without + 15


@pytest.mark.model
async def test_a_model_that_cannot_think_answers_within_max_tokens(real):
    story = [ChatMessage("user", "Tell a long story.")]
    async with open_model(real) as model:
        plain, asked = [await model.chat(story, max_tokens=4, think=think) for think in (False, 64)]
        stopped = await model.chat(FRANCE, stop=[" is"], top_k=1, temperature=1, repeat_penalty=1.0)
    assert (asked.value, asked.reasoning, asked.truncated) == (plain.value, "", True)
    assert asked.usage.prompt_tokens == plain.usage.prompt_tokens
    assert (stopped.value, stopped.truncated) == ("The capital of France", False)


async def test_llama_server_embeds_as_the_engine_does(tmp_path):
    path = Folder(tmp_path, bert_files()).convert()
    texts = ["disks full zebra", "café [SEP] !", "", "disk " * 300]
    async with open_model(ModelSpec(str(path), threads=1)) as model:
        expected = (await model.embed(texts, trim=True)).value
    with serving(path, "--embeddings") as url:
        async with open_model(ModelSpec("bert", endpoint=url)) as model:
            with pytest.raises(TooLong, match=r"texts\[3\] is too long"):
                await model.embed(texts)
            reply = await model.embed(texts, trim=True)
    assert reply.value[:3] == [pytest.approx(vector, abs=0.005) for vector in expected[:3]]
    assert reply.usage.trimmed_messages == 1
