"""The routes for keys and waits, and what the page and /metrics say of them."""

import re

from colony import Cell, Context, Supervision, handler
from colony.server import live_record
from tests.runtime.rig import Job, codes, on_both_backends
from tests.server.keyed_cell import ODD_KEY, Approval, Order, refusal, served_desk
from tests.server.test_metrics import scrape


class Napper(Cell):
    supervision = Supervision(ordered=False)

    @handler
    async def nap(self, job: Job, ctx: Context[None]) -> None:
        await ctx.sleep(86400)


@on_both_backends
async def test_keys_are_listed_inspected_and_forgotten():
    async def get(**query):
        return await client.get("/colony/keys", params={"path": "/desk"} | query)

    async with served_desk() as (colony, client, _):
        for key in "bob", ODD_KEY, "ada":
            await colony.tell("/desk", Order(key))
        await colony.wait_idle()
        assert (await get(limit=2)).json() == {"keys": [ODD_KEY, "ada"]}
        assert (await get(after="ada")).json() == {"keys": ["bob"]}
        view = (await get(key=ODD_KEY)).json()
        assert (view["key"], view["state"], view["rows"]) == (ODD_KEY, {"count": 1}, {"seen": 1})
        done = await client.post("/colony/keys/forget", params={"path": "desk", "key": ODD_KEY})
        assert (done.status_code, done.json()) == (200, {"forgotten": True})
        assert refusal(await get(key=ODD_KEY)) == (404, "no_such_key")
        await colony.spawn("/napper", Napper())
        for query, expected in (
            ({"path": "/nobody", "key": "a"}, (404, "no_such_cell")),
            ({"path": "/napper", "key": "a"}, (422, "not_keyed")),
            ({"path": "/desk", "key": ""}, (400, "bad_request")),
            ({"key": "ada"}, (400, "bad_request")),
        ):
            assert refusal(await client.get("/colony/keys", params=query)) == expected
            assert refusal(await client.post("/colony/keys/forget", params=query)) == expected
        assert (await get()).json() == {"keys": ["ada", "bob"]}


async def test_waits_are_listed_and_given_up_and_forgetting_comes_after_them():
    async def waits(query=""):
        return [x["id"] for x in (await client.get(f"/colony/waits?{query}")).json()["waits"]]

    async with served_desk() as (colony, client, _):
        await colony.spawn("/napper", Napper())
        ada, bob = [await colony.tell("/desk", Order(key, "wait")) for key in ("ada", "bob")]
        nap = await colony.tell("/napper", Job())
        await colony.wait_idle()
        assert await waits() == [ada, bob, nap]
        assert (await waits("path=/napper"), await waits(f"after={ada}&limit=1")) == ([nap], [bob])
        assert refusal(await client.get("/colony/waits?path=/nobody")) == (404, "no_such_cell")
        later = await client.post("/colony/keys/forget?path=/desk&key=ada&timeout=0.2")
        assert (later.status_code, later.json()) == (202, {"forgotten": False})
        assert (await client.post(f"/colony/waits/{bob}/give_up")).json() == {"count": 1}
        await colony.tell("/desk", Approval("ada"))
        await colony.wait_idle()
        assert (await codes(colony), await waits()) == (["given_up"], [nap])
        assert await colony.ledger.keys("/desk") == []


async def test_mail_that_waits_for_a_person_is_not_backlog_and_keys_are_not_labels():
    async with served_desk() as (colony, client, _):
        await colony.spawn("/napper", Napper())
        for message in Order("ada", "wait"), Order("ada"), Order("ada"), Order(ODD_KEY, "wait"):
            await colony.tell("/desk", message)
        for _ in range(3):
            await colony.tell("/napper", Job())
        await colony.wait_idle()
        seen = await scrape(colony, client)
        names = "colony_mailbox_depth", "colony_waits", "colony_mail_behind_waits"
        assert [[seen[name, x] for name in names] for x in ("/desk", "/napper")] == [[0, 2, 2], [0, 3, 0]]
        assert seen["colony_cells", "running"] == 2 and "ada" not in str(seen)
        page = (await client.get("/")).text
        counts = dict(re.findall(r"<dt>([\w ]+)</dt><dd>(\d+)<", page))
        assert (counts["Waiting"], counts["Turns in a wait"], counts["Mail behind waits"]) == ("0", "5", "2")
        assert not re.search('class="node (warn|bad)', page) and "Cells in trouble" not in page

        for do in "closed", "count":
            await colony.tell("/desk", Order("<i>cy", do))
        await colony.wait_idle()
        assert (await scrape(colony, client))["colony_mailbox_depth", "/desk"] == 2
        assert [(x.key, x.waiting) for x in await colony.ledger.held()] == [("<i>cy", 2)]
        page = (await client.get("/")).text
        assert "/desk[&#39;&lt;i&gt;cy&#39;]: Order" in page and "<i>" not in page and "<b>" not in page


async def test_a_large_mail_count_is_cached(monkeypatch):
    monkeypatch.setattr(live_record, "_MESSAGES_PER_CACHE_SECOND", 0.001)
    async with served_desk() as (colony, client, _):
        counts = []
        for key in "ab":
            await colony.tell("/desk", Order(key, "wait"))
            await colony.wait_idle()
            counts.append((await scrape(colony, client))["colony_waits", "/desk"])
    assert counts == [1, 1]
