"""A mock of Ollama that loses too little of an input for a count of words to show it."""

import json

import pytest

from colony.llm import ChatMessage, open_model
from colony.llm.errors import TooLong
from tests.llm.endpoint.servers import STOP, data, event, usage

CONTEXT = 1000


def ollama(server, cut_to=CONTEXT):
    """Each character is a token."""

    def answer(request):
        if texts := request.get("input"):
            read = sum(min(CONTEXT, len(text)) for text in texts)
            return json.dumps({"data": [{"embedding": [1]}] * len(texts), "usage": {"prompt_tokens": read}})
        sizes = [len(message["content"]) for message in request["messages"]]
        while sum(sizes) > CONTEXT and len(sizes) > 1:
            del sizes[0]
        read = cut_to if sum(sizes) > CONTEXT else sum(sizes)
        return data({"system_fingerprint": "fp_ollama"}) + event("ok") + STOP + usage(read)

    server.answers = answer
    server.loaded = {
        "models": [{"name": "other", "context_length": 9000}, {"name": "m:latest", "context_length": CONTEXT}]
    }


def talk(*sizes):
    return [ChatMessage(("user", "assistant")[n % 2], "x" * size) for n, size in enumerate(sizes)]


@pytest.mark.parametrize("cut_to", [CONTEXT, CONTEXT // 2 + 2])
@pytest.mark.parametrize("sizes", [(1001,), (20, 490, 500), (900, 100, 100)])
async def test_a_small_loss_is_refused(server, sizes, cut_to):
    ollama(server, cut_to)
    async with open_model(server.spec()) as model:
        with pytest.raises(TooLong, match="does not fit the 1,000 tokens"):
            await model.chat(talk(*sizes))


async def test_a_small_loss_is_trimmed_and_counted(server):
    ollama(server)
    async with open_model(server.spec()) as model:
        assert (await model.chat(talk(20, 490, 500), trim=True)).usage.trimmed_messages == 2


@pytest.mark.parametrize(
    ("sizes", "requests"), [((900,), 1), ((100, 100, 100), 1), ((502,), 2), ((995,), 2), ((20, 470, 500), 2)]
)
async def test_a_prompt_that_fits_is_answered_and_read_twice_only_if_in_doubt(server, sizes, requests):
    ollama(server)
    async with open_model(server.spec()) as model:
        assert (await model.chat(talk(*sizes))).value == "ok"
    assert len(server.requests) == requests


async def test_a_text_that_loses_its_end_is_not_embedded(server):
    ollama(server)
    texts = ["x" * 900, "x" * 1001, "x" * 900]
    async with open_model(server.spec()) as model:
        with pytest.raises(TooLong, match=r"texts\[1\] is too long"):
            await model.embed(texts)
        assert (await model.embed(texts, trim=True)).usage.trimmed_messages == 1
