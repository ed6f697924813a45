import json
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest

from colony import ColonyError, open_colony, open_ledger
from colony.server import serve
from tests.specimens import CELLS, Add, Counter, add, heard

ROOT = {"cells": {"n": {"type": "Counter"}, "sink": {"type": "Sink"}, "r": {"type": "relay"}}}
READS = [
    "/colony/graph",
    "/colony/mutations",
    "/colony/trace",
    "/colony/dead_letters",
    "/colony/ledger",
    "/metrics",
    "/",
]


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("COLONY_TOKEN", raising=False)


@asynccontextmanager
async def served(folder):
    async with open_colony(folder / "c.db", root=ROOT, cells=CELLS) as colony:
        url = await serve(colony, port=0)
        bearer = {"Authorization": f"Bearer {(folder / 'c.db.token').read_text().strip()}"}
        async with httpx.AsyncClient(base_url=url, headers=bearer, trust_env=False) as client:
            yield colony, client


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_every_route_except_health_needs_the_token(tmp_path, backend):
    async def main():
        async with served(tmp_path) as (colony, client):
            assert client.base_url.host == "127.0.0.1"
            assert [(await client.get(path)).status_code for path in READS] == [200] * len(READS)
            for given in "", "Bearer", "Bearer wrong", "Basic abc", "Bearer é".encode():
                headers = {"Authorization": given}
                refused = [
                    await client.get(path, headers=headers) for path in (*READS, "/nothing", "/health/")
                ]
                refused += [
                    await client.post(x, json={"diff": {}}, headers=headers)
                    for x in ("/colony/mutations", "/messages")
                ]
                assert {response.status_code for response in refused} == {401}
                assert (await client.get("/health", headers=headers)).status_code == 200
            assert len(await colony.ledger.mutations()) == 1

    anyio.run(main, backend=backend)
    assert (tmp_path / "c.db.token").stat().st_mode & 0o777 == 0o600


async def test_the_token_lasts_unless_others_could_read_it_and_the_environment_wins(tmp_path, monkeypatch):
    async with served(tmp_path) as (_, first):
        pass
    async with served(tmp_path) as (_, second):
        assert first.headers["Authorization"] == second.headers["Authorization"]
    (tmp_path / "c.db.token").chmod(0o644)
    with pytest.raises(ColonyError, match="other users may have read"):
        async with served(tmp_path):
            pass
    monkeypatch.setenv("COLONY_TOKEN", "mine")
    async with served(tmp_path) as (_, client):
        assert (await client.get("/colony/graph")).status_code == 401
        assert (
            await client.get("/colony/graph", headers={"Authorization": "Bearer mine"})
        ).status_code == 200


async def test_a_mutation_answers_200_or_422_and_each_is_logged(tmp_path):
    good = {"diff": {"add_nodes": [add("a", "relay")]}}
    async with served(tmp_path) as (_, client):
        dry = await client.post("/colony/mutations?dry_run=true", json=good)
        assert (dry.status_code, dry.json()["mutation"]["changes"]) == (200, ["add /a (relay)"])
        bodies = json.dumps(good), json.dumps({"manifest": [{"diff": {}}, good]}), "{", " " * ((8 << 20) + 1)
        replies = [await client.post("/colony/mutations", content=body) for body in bodies]
        assert [reply.status_code for reply in replies] == [200, 422, 422, 422]
        assert (
            replies[0].json()["mutation"].items() >= {"id": 2, "outcome": "committed", "revision": 2}.items()
        )
        assert replies[1].json()["manifest"]["failed_at"] == 1
        log = (await client.get("/colony/mutations")).json()["mutations"]
        assert [x["error_code"] for x in log[1:]] == [
            None,
            "resume_requires_stopped_cell",
            "schema",
            "limit_exceeded",
        ]


async def test_202_means_on_disk_and_health_gives_the_last_turn(tmp_path):
    async with served(tmp_path) as (colony, client):
        assert (await client.get("/health")).json()["last_turn"] is None
        message = {"target": "/sink", "type": "Note", "body": {"text": "<b>"}, "context": {"user": 1}}
        response = await client.post("/messages", json=message)
        async with open_ledger(tmp_path / "c.db") as ledger:
            [hop] = await ledger.trace(response.json()["trace"])
        assert (response.status_code, hop.body) == (202, {"text": "<b>"})
        assert await heard(colony) == [("<b>", None, {"route": "Note"}, {"user": 1})]
        health = (await client.get("/health")).json()
        assert hop.at <= health["last_turn"] <= health["now"]
        assert (await client.get("/colony/trace", params={"id": hop.envelope.id})).json()["hops"][0][
            "outcome"
        ] == "handled"
        assert (await client.get("/colony/ledger", params={"path": "/sink"})).json()["turns"] == 2


@pytest.mark.parametrize(
    ("message", "status", "cause"),
    [
        ({"target": "/nn", "type": "Add"}, 404, "did you mean '/n'"),
        ({"target": "/n", "type": "Note"}, 422, "handles Add"),
        ({"target": "/n", "type": "Add", "body": {"amount": "x"}}, 422, "body.amount"),
        ({"target": "/n", "type": "Add", "body": {"amuont": 1}}, 422, "did you mean 'amount'"),
        ({"target": "/n", "type": "Add", "sender": "/gate"}, 422, "unknown key 'sender'"),
        (
            {"target": "/colony/mutations", "type": "Proposal", "body": {"manifest": "{}"}},
            422,
            "root document",
        ),
        ({"target": "/r", "type": "Big", "body": {"x": "x" * (5 << 20)}}, 413, "at most"),
        ({"target": "/r", "type": "*"}, 422, "type"),
        ([], 422, "object"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_message_is_refused_with_its_cause(tmp_path, message, status, cause):
    async with served(tmp_path) as (colony, client):
        response = await client.post("/messages", json=message)
        assert response.status_code == status and cause in response.json()["message"]
        assert await colony.ref("/n", Counter).ask(Counter.add, Add(0)) == 0


async def test_a_bad_query_and_a_taken_port_are_refused(tmp_path):
    async with served(tmp_path) as (colony, client):
        queries = (
            "/colony/mutations?limit=0",
            "/colony/trace?id=x",
            "/colony/trace?id=" + "9" * 19,
            "/colony/ledger?path=x",
        )
        assert [(await client.get(query)).status_code for query in queries] == [400, 400, 404, 404]
        with pytest.raises(ColonyError, match="Address already in use"):
            await serve(colony, port=client.base_url.port)
