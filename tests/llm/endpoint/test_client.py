"""A server that is down, busy or broken."""

from functools import partial

import anyio
import pytest
from msgspec.structs import replace

from colony.llm import ModelError, open_model
from colony.llm.endpoint import client
from tests.llm.endpoint.servers import FRANCE, LENGTH, STOP, event


async def test_transient_failures_are_retried_with_backoff(server, waits):
    server.answers = [(503, ""), (429, ""), (200, event("cut")), (200, event("whole") + STOP)]
    async with open_model(server.spec()) as model:
        assert (await model.chat(FRANCE)).value == "whole"
    assert waits == [pytest.approx(0.625, abs=0.125), 7, pytest.approx(2.5, abs=0.5)]


async def test_a_server_that_is_down_fails_after_the_last_retry(server, waits):
    server.shutdown()
    server.server_close()
    async with open_model(server.spec()) as model:
        with pytest.raises(ModelError, match=r"gave no answer: .*\(attempt 5 of 5\)"):
            await model.chat(FRANCE)
    assert len(waits) == 4


@pytest.mark.parametrize(
    ("status", "is_bug"), [(400, True), (413, True), (422, True), (401, False), (404, False)]
)
async def test_only_a_refusal_of_the_request_itself_is_a_value_error(server, status, is_bug):
    server.answers = [(status, "no")]
    async with open_model(server.spec()) as model:
        with pytest.raises(ModelError) as raised:
            await model.chat(FRANCE)
    assert isinstance(raised.value, ValueError) == is_bug


async def test_a_stream_that_has_given_text_is_not_retried(server):
    server.answers = [(200, event("cut"))]
    async with open_model(server.spec()) as model, model.stream(FRANCE) as stream:
        assert await anext(stream) == "cut"
        with pytest.raises(ModelError, match=r"ended its answer early.*attempt 1 of"):
            await anext(stream)


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, '{"error": {"message": "sesame is no key"}}', "answered 401: <the key> is no key"),
        (404, "<html>\n gone</html>", "answered 404: <html> gone"),
        (200, "data: {oops\n", "not a chat completion"),
        (200, 'data: {"error": "out of memory"}\n', "in the middle of its answer: 'out of memory'"),
        (200, event("a") + LENGTH, "gives no log-probabilities"),
        (200, "x" * (2**20 + 2**20 + 1), "far more than"),
    ],
    ids=range(6),
)
async def test_a_permanent_failure_is_named_and_not_retried(server, waits, monkeypatch, status, body, cause):
    monkeypatch.setenv("THE_KEY", "sesame")
    server.answers = [(status, body)]
    async with open_model(server.spec(api_key_env="THE_KEY")) as model:
        with pytest.raises(ModelError, match=cause):
            await model.score(FRANCE, ["a"])
    assert waits == []


async def test_an_urgent_call_is_sent_beside_background_calls_that_fill_the_lanes(server, monkeypatch):
    sent = []

    async def never_answered(self, request, on_text, began):
        sent.append(request.priority)
        await anyio.sleep_forever()

    monkeypatch.setattr(client._Endpoint, "_chat", never_answered)
    async with open_model(replace(server.spec(), lanes=1)) as model, anyio.create_task_group() as group:
        for priority in "background", "background", "normal", "urgent", "urgent":
            group.start_soon(partial(model.chat, FRANCE, priority=priority))
            await anyio.wait_all_tasks_blocked()
        assert sent == ["background", "urgent"]
        group.cancel_scope.cancel()
