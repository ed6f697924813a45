import json

import pytest

from colony.llm import ModelError, open_model
from colony.llm.errors import TooLong
from tests.llm.endpoint.servers import refusal


def vectors(rows, tokens=0):
    data = [{"index": index, "embedding": row} for index, row in enumerate(rows)]
    return json.dumps({"data": data[::-1], "usage": {"prompt_tokens": tokens}})


async def test_vectors_have_unit_length_and_the_order_of_their_texts(server, waits):
    def answer(request):
        if len(server.requests) == 2:
            return refusal("busy", 503)
        return vectors([[int(text), 4] for text in request["input"]], len(request["input"]))

    server.answers = answer
    async with open_model(server.spec()) as model:
        reply = await model.embed([str(n) for n in range(70)])
    assert reply.value[3] == pytest.approx([0.6, 0.8])
    assert [round(4 * x / y) for x, y in reply.value] == list(range(70))
    assert (reply.usage.prompt_tokens, len(waits)) == (70, 1)


async def test_a_text_that_the_server_truncates_is_named_or_trimmed(server):
    def ollama(request):
        return vectors([[1]] * len(request["input"]), sum(min(256, len(t.split())) for t in request["input"]))

    server.answers = ollama
    texts = ["short", "word " * 1000, "short"]
    async with open_model(server.spec()) as model:
        with pytest.raises(TooLong, match=r"texts\[1\] is too long"):
            await model.embed(texts)
        reply = await model.embed(texts, trim=True)
    assert (len(reply.value), reply.usage.trimmed_messages) == (3, 1)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (vectors([[1]]), "1 vectors for 2 texts"),
        (vectors([[1], [0]]), "length is zero"),
        (vectors([[1], [1, 2]]), "different sizes"),
        (vectors([[1], [None]]), "no list of embeddings"),
        (refusal("This server does not support embeddings.", 501), "does not support embeddings"),
    ],
    ids=range(5),
)
async def test_a_response_without_a_vector_for_each_text_is_an_error(server, answer, cause):
    server.answers = [answer]
    async with open_model(server.spec()) as model:
        with pytest.raises(ModelError, match=cause):
            await model.embed(["a", "b"])
