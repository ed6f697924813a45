"""Asks, idempotency keys and server-sent events, through the real server."""

import json
import socket
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import Any

import anyio
import httpx
import pydantic
import pytest

from colony import Cell, handler, open_colony
from colony.server import api, asks, serve, stalled_clients
from tests.runtime.rig import Job, codes, on_both_backends
from tests.server.keyed_cell import Approval, Order, desk, refusal, served_desk
from tests.server.rig import TOKEN, served, until

EVENTS = {"Accept": "text/event-stream"}
PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def order(do="count", customer="ada", pieces=(), **rest):
    body = {"customer": customer, "do": do, "pieces": pieces}
    return {"target": "/desk", "type": "Order", "body": body, **rest}


async def post(client, message, key=None, **headers):
    return await client.post(
        "/messages", json=message, headers=headers | ({"Idempotency-Key": key} if key else {})
    )


async def next_event(lines):
    """Return its name and data, or a comment and None."""
    first = await anext(lines)
    data = None if first.startswith(":") else json.loads((await anext(lines)).removeprefix("data: "))
    assert await anext(lines) == ""
    return first.removeprefix("event: "), data


@asynccontextmanager
async def event_stream(client, message, **headers):
    async with client.stream("POST", "/messages", json=message, headers=EVENTS | headers) as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        lines = response.aiter_lines()
        name, data = await next_event(lines)
        assert name == "accepted"
        try:
            yield data["trace"], lines
        finally:
            await response.aclose()
            with suppress(httpx.HTTPError):
                await anext(lines, None)  # Ends httpx's inner generators, which trio would warn of.
            await lines.aclose()


async def all_events(client, message, **headers):
    text = (await post(client, message, **EVENTS, **headers)).text
    lines = [line.partition(": ")[2] for line in text.splitlines() if line]
    return [(name, json.loads(data)) for name, data in zip(lines[::2], lines[1::2], strict=True)]


@on_both_backends
async def test_an_ask_gets_the_reply_and_a_repeat_gets_the_same_one():
    async with served_desk() as (colony, client, cls):
        first = await post(client, order(ask=True), r'"hook \"17\""')
        assert (first.status_code, first.json()["reply"]) == (200, 1)
        assert (await post(client, order(ask=True), 'hook "17"')).json() == first.json()
        assert await colony.tell("/desk", Order("ada"), idempotency_key='hook "17"') == first.json()["trace"]
        told = [await post(client, order(), "é".encode()) for _ in range(2)]
        assert [x.status_code for x in told] == [202, 202]
        assert await colony.tell("/desk", Order("ada"), idempotency_key="é") == told[1].json()["trace"]
        assert (await post(client, order(ask=True))).json()["reply"] == 3
        for how in {}, {"ask": True}:
            assert refusal(await post(client, order("other", **how), "é".encode())) == (
                422,
                "idempotency_mismatch",
            )
    assert cls.began == ["count"] * 3


@on_both_backends
async def test_after_a_timeout_the_turn_goes_on_and_a_repeat_gets_its_reply():
    async with served_desk() as (colony, client, _):
        late = await post(client, order("wait", ask=True, timeout=0.5), "a")
        assert refusal(late) == (504, "timeout") and "may still be handled" in late.json()["message"]
        await colony.tell("/desk", Approval("ada"))
        again = await post(client, order("wait", ask=True), "a")
        assert again.json() == {"trace": late.json()["trace"], "reply": 1}


@on_both_backends
async def test_each_failure_has_its_status_and_code_and_no_traceback():
    async with served_desk() as (colony, client, cls):
        for do, status, message in (
            ("bug", 500, "ValueError: no such order"),
            ("bugs", 500, "KeyError: 'inner'"),
            ("down", 503, "ConnectionError: the bank is down"),
        ):
            failed = await post(client, order(do, ask=True))
            assert (*refusal(failed), failed.json()["message"]) == (status, "handler_failed", message)
            dead = (await colony.ledger.dead_letters())[-1]
            assert dead.id == failed.json()["trace"] and "Traceback" in dead.detail
        closed = await post(client, order("closed", ask=True))
        assert (*refusal(closed), closed.headers["Retry-After"]) == (503, "handler_failed", "3600")
        await post(client, order("down", "bob"), "told")
        assert refusal(await post(client, order("down", "bob", ask=True), "told")) == (503, "retrying")
        await colony.spawn("/hive/desk", cls())
        for message, expected in (
            (order(customer=""), (422, "missing_key")),
            (order(customer="", ask=True), (422, "missing_key")),
            (order(ask=True, target="/nobody"), (404, "no_such_cell")),
            (order(ask=True, target="/hive"), (422, "no_handler")),
            (order(ask=True, type="Approval", body={"customer": "ada"}), (422, "no_handler")),
        ):
            assert refusal(await post(client, message)) == expected
            assert refusal(await post(client, message, **EVENTS)) == expected


async def test_a_waiting_ask_ends_when_it_is_given_up_or_its_cell_is_removed():
    async def ask():
        outcomes.append(refusal(await post(client, order("wait", ask=True))))

    outcomes = []
    async with served_desk() as (colony, client, _), anyio.create_task_group() as tasks:
        tasks.start_soon(ask)
        await colony.give_up((await until(colony.ledger.waits))[0].id)
        tasks.start_soon(ask)
        await until(colony.ledger.waits)
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "desk"}}]}})
    assert outcomes == [(409, "given_up"), (410, "cell_removed")]


async def test_a_dormant_cell_is_503_and_takes_a_tell(tmp_path):
    async with served_desk(tmp_path / "c.db"):
        pass
    async with served(tmp_path / "c.db") as (colony, client):
        assert refusal(await post(client, order(ask=True))) == (503, "cell_dormant")
        assert (await post(client, order())).status_code == 202
        assert (await colony.ledger.totals()).waiting == 1


async def test_bad_input_is_refused_and_nothing_is_sent():
    async with served_desk() as (colony, client, _):
        for key in b"", b'""', b'"open', b'"a" b', b"x" * 256, b"\xff", b"a\tb":
            refused = await client.post("/messages", json=order(), headers={"Idempotency-Key": key})
            assert refused.status_code == 400 and "Idempotency-Key" in refused.json()["message"]
        twice = [("Idempotency-Key", "a"), ("Idempotency-Key", "b")]
        assert (await client.post("/messages", json=order(), headers=twice)).status_code == 400
        assert (await client.post("/messages?ask=true", json=order())).status_code == 400
        for how in {"timeout": 5}, *({"ask": True, "timeout": x} for x in (0, -1, 3601, "5")):
            refused = await post(client, order(**how))
            assert refusal(refused) == (422, "schema") and "timeout" in refused.json()["message"]
        await colony.flush()
        assert (await colony.ledger.totals()).envelopes == 0


async def test_a_reply_is_json_or_a_clear_error():
    class Model(pydantic.BaseModel):
        day: date

    class Giver(Cell):
        @handler
        async def give(self, job: Job) -> Any:
            return [Model(day=date(2020, 1, 2)), {(1, 2): b"a"}, None, object(), "caf\udce9"][job.number]

    async with served() as (colony, client):
        await colony.spawn("/giver", Giver())
        job = {"target": "giver", "type": "Job", "ask": True}
        got = [await post(client, job | {"body": {"number": number}}) for number in range(5)]
    assert [x.json()["reply"] for x in got[:3]] == [{"day": "2020-01-02"}, {"[1,2]": "YQ=="}, None]
    assert [refusal(x) for x in got[3:]] == [(500, "unreadable_reply")] * 2


@pytest.mark.parametrize(
    ("parent", "state", "kept"),
    [
        (PARENT, "a=1 , b@c=x y", {"traceparent": PARENT, "tracestate": "a=1,b@c=x y"}),
        (PARENT, "A=1", {"traceparent": PARENT}),
        (PARENT, ",".join(["a=1"] * 33), {"traceparent": PARENT}),
        (f"01{PARENT[2:]}-more", "", {"traceparent": f"01{PARENT[2:]}-more"}),
        (f"{PARENT}-more", "a=1", {}),
        (PARENT.upper(), "a=1", {}),
        (f"ff{PARENT[2:]}", "a=1", {}),
        (f"00-{'0' * 32}-b7ad6b7169203331-01", "a=1", {}),
    ],
)
async def test_a_well_formed_trace_context_goes_into_the_headers(parent, state, kept):
    async with served_desk() as (_, client, cls):
        for context in {"case": 1}, {"traceparent": "mine"}:
            await post(client, order(ask=True, context=context), traceparent=parent, tracestate=state)
    assert cls.contexts == [kept | {"case": 1}, {"traceparent": "mine"}]


@on_both_backends
async def test_pieces_and_keep_alives_come_while_the_turn_runs_and_text_stays_text(monkeypatch):
    monkeypatch.setattr(asks, "KEEP_ALIVE_SECONDS", 0.05)
    monkeypatch.setattr(api, "BODY_TIMEOUT_SECONDS", 0.05)
    texts = ["a\n\nevent: reply\ndata: 0\r\n", "\u2028\x85é"]
    async with (
        served_desk() as (_, client, cls),
        event_stream(client, order("hold", pieces=texts)) as (trace, lines),
    ):
        events = []
        while len(events) < 2:
            events += [x for x in [await next_event(lines)] if x[1]]
        assert events == [("piece", {"attempt": 1, "index": n, "value": x}) for n, x in enumerate(texts)]
        assert [await next_event(lines) for _ in range(3)] == [(": keep-alive", None)] * 3
        cls.go.set()
        rest = [line async for line in lines if line and line[0] != ":"]
        assert rest == ["event: reply", f'data: {{"trace":{trace},"reply":1}}']


@on_both_backends
async def test_a_reader_sees_each_attempt_and_then_the_error():
    async with served_desk() as (_, client, _):
        (_, accepted), *pieces, last = await all_events(client, order("bug", pieces=["a"]))
        assert [(x["attempt"], x["index"]) for _, x in pieces] == [(1, 0), (2, 0), (3, 0)]
        failure = {"error_code": "handler_failed", "message": "ValueError: no such order"}
        assert last == ("error", failure | accepted)
        assert (await all_events(client, order("wait", timeout=0.5)))[-1][1]["error_code"] == "timeout"
        assert (await post(client, order(ask=False), **EVENTS)).status_code == 202
        assert (await post(client, order(), Accept="text/event-stream;q=0, */*")).status_code == 202


@on_both_backends
async def test_open_asks_are_limited_and_a_disconnect_frees_one_without_stopping_its_turn(
    monkeypatch, caplog
):
    monkeypatch.setattr(asks, "MAX_OPEN", 2)

    async def both_are_free():
        async def ask(customer):
            statuses.append((await post(client, order("wait", customer, ask=True, timeout=0.2))).status_code)

        statuses = []
        async with anyio.create_task_group() as tasks:
            for customer in "yz":
                tasks.start_soon(ask, customer)
        return statuses == [504, 504]

    async with served_desk() as (colony, client, cls):
        async with event_stream(client, order("hold")), anyio.create_task_group() as plain:
            plain.start_soon(post, client, order("hold", "bob", ask=True))
            await until(lambda: len(cls.began) == 2)
            refused = await post(client, order(customer="cy", ask=True))
            assert refusal(refused) == (503, "too_many_asks") and refused.headers["Retry-After"] == "1"
            assert (await post(client, order(customer="di"))).status_code == 202
            plain.cancel_scope.cancel()
        await until(both_are_free)
        cls.go.set()
        await colony.wait_idle()
        assert await codes(colony) == [] and cls.began.count("hold") == 2
        views = [await colony.ledger.key("/desk", key) for key in ("ada", "bob", "cy")]
        assert [x and x.state for x in views] == [{"count": 1}, {"count": 1}, None]
    assert not [x for x in caplog.records if x.levelname == "ERROR"]


@on_both_backends
async def test_a_stopping_colony_gives_the_replies_that_it_has_and_tells_the_others(tmp_path, monkeypatch):
    monkeypatch.setenv("COLONY_TOKEN", TOKEN)
    got = {}

    async def ask(do):
        response = await post(client, order(do, do, ask=True))
        got[do] = response.status_code, response.json().get("error_code")

    async def read():
        got["read"] = (await all_events(client, order("wait")))[-1][1]["error_code"]

    async def release():
        await anyio.sleep(0.1)
        cls.go.set()

    client = httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=30)
    async with client, anyio.create_task_group() as tasks, open_colony(tmp_path / "c.db") as colony:
        await colony.spawn("/desk", (cls := desk())())
        client.base_url = await serve(colony, port=0)
        tasks.start_soon(ask, "hold")
        tasks.start_soon(ask, "wait")
        tasks.start_soon(read)
        await until(lambda: len(cls.began) == 3)
        tasks.start_soon(release)
    assert got == {"hold": (200, None), "wait": (503, "shutdown_draining"), "read": "shutdown_draining"}


async def send_raw(client, head, body):
    connection = await anyio.connect_tcp("127.0.0.1", client.base_url.port)
    connection.extra(anyio.abc.SocketAttribute.raw_socket).setsockopt(
        socket.SOL_SOCKET, socket.SO_RCVBUF, 4096
    )
    start = f"POST /messages HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    await connection.send(f"{start}{head}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.parametrize("write_timeout", [0.2, 3600])
@on_both_backends
async def test_a_client_that_stops_reading_is_dropped_at_the_timeout_or_at_shutdown(
    monkeypatch, write_timeout
):
    monkeypatch.setattr(stalled_clients, "WRITE_TIMEOUT_SECONDS", write_timeout)
    monkeypatch.setattr(asks, "MAX_OPEN", 1)

    async def has_room():
        return (await post(client, order(customer="bob", ask=True))).status_code == 200

    body = json.dumps(order("flood"))
    async with served_desk() as (_, client, cls):
        silent = await send_raw(client, f"Accept: text/event-stream\r\nContent-Length: {len(body)}", body)
        await until(lambda: cls.began)
        await anyio.sleep(1)
        cls.go.set()
        assert await until(has_room) if write_timeout < 1 else not await has_room()
    await silent.aclose()


async def test_a_body_that_stops_coming_is_408(monkeypatch):
    monkeypatch.setattr(api, "BODY_TIMEOUT_SECONDS", 0.05)
    async with served() as (_, client), await send_raw(client, "Content-Length: 100", "{") as connection:
        assert (await connection.receive()).startswith(b"HTTP/1.1 408")
