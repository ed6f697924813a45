"""A keyed cell behind the bridge, and idempotency keys in front of it."""

from contextlib import asynccontextmanager

import anyio
import pytest

from cells.liveness.bridge.remote import RemoteCell
from colony import Undeliverable, open_colony, open_ledger
from tests.cells.liveness.rig import CELLS, bridge, edges, got, remote
from tests.server.keyed_cell import Approval, Order, desk
from tests.server.rig import on_asyncio, served, until


def near(nats, timeout="30s"):
    cells = {"bridge": bridge(nats, "a", ["b"]), "far": remote("b", "desk", timeout=timeout)}
    return {
        "root": {"cells": cells | {"seen": {"type": "Recorder"}}, "edges": edges("far>seen")},
        "cells": CELLS,
    }


@asynccontextmanager
async def far(nats):
    cells = {"bridge": bridge(nats, "b", ["a"], exports={"desk": "desk"}), "desk": {"type": "Desk"}}
    async with open_colony(root={"cells": cells}, cells=[cls := desk()]) as colony:
        yield colony, cls


async def ask(colony, message, **how):
    return await colony.ref("/far", RemoteCell).ask(RemoteCell.carry, message, **how)


@on_asyncio
async def test_each_key_has_its_own_state_and_one_that_waits_holds_up_no_other(nats):
    async with far(nats.start()) as (b, _), open_colony(**near(nats)) as a:
        for message in Order("ada"), Order("bob", "wait"), Order("ada"):
            await a.tell("/far", message)
        assert [await ask(a, Order(key)) for key in ("ada", "cy")] == [3, 1]
        assert [x.key for x in await until(b.ledger.waits)] == ["bob"]
        await a.tell("/far", Approval("bob"))
        assert await ask(a, Order("bob")) == 2
        assert await a.ledger.dead_letters() == await b.ledger.dead_letters() == []


@on_asyncio
async def test_a_missing_key_and_an_ask_of_an_awaited_message_are_explained(nats):
    async with far(nats.start()) as (b, _), open_colony(**near(nats)) as a:
        with pytest.raises(Undeliverable, match=r"missing_key: b/desk: .*keyed by 'customer'"):
            await ask(a, Order(""))
        with pytest.raises(Undeliverable, match=r"no_handler: .*gives no reply"):
            await ask(a, Approval("ada"))
        await a.tell("/far", Order(""))
        assert await ask(a, Order("ada", "wait")) == 1
        assert [x.code for x in await b.ledger.dead_letters()] == ["missing_key"] * 2


@on_asyncio
async def test_a_repeated_ask_crosses_once_also_by_http(nats):
    async with far(nats.start()) as (_, cls), served(**near(nats)) as (a, client):
        assert [await ask(a, Order("ada"), idempotency_key=key) for key in "aab"] == [1, 1, 2]
        posted = {"target": "/far", "type": "Order", "body": {"customer": "ada"}, "ask": True}
        for _ in range(2):
            response = await client.post("/messages", json=posted, headers={"Idempotency-Key": "c"})
            assert response.json()["reply"] == 3
        for code in "handler_failed", "no_reply":
            with pytest.raises(Undeliverable, match=code):
                await ask(a, Order("ada", "bug"), idempotency_key="d")
        assert cls.began == ["count"] * 3 + ["bug"] * 3


@on_asyncio
async def test_a_repeated_ask_gets_the_reply_after_a_timeout_and_a_restart(nats, tmp_path):
    order = Order("ada", "wait")
    async with far(nats.start()) as (b, _):
        async with open_colony(tmp_path / "a.db", **near(nats, "200ms")) as a:
            for _ in range(2):
                with pytest.raises(Undeliverable, match="it may still come"):
                    await ask(a, order, idempotency_key="a")
            await until(b.ledger.waits)
        async with open_colony(tmp_path / "a.db", **near(nats, "200ms")) as a:
            with pytest.raises(Undeliverable, match="it may still come"):
                await ask(a, order, idempotency_key="a")
            await b.tell("/desk", Approval("ada"))
            await until(lambda: got(a.ledger, "/seen"))
            assert await ask(a, order, idempotency_key="a") == 1
        async with open_colony(tmp_path / "a.db", **near(nats)) as a:
            assert await ask(a, order, idempotency_key="a") == 1
            assert await ask(a, Order("ada")) == 2


@on_asyncio
async def test_an_ask_that_was_accepted_before_a_restart_is_still_an_ask(nats, tmp_path):
    with anyio.CancelScope() as stop:
        async with open_colony(tmp_path / "a.db", **near(nats.start())) as a:
            await a.wait_idle()
            ref = a.ref("/far", RemoteCell)
            async with ref.stream(RemoteCell.carry, Order("ada"), idempotency_key="a") as stream:
                stop.cancel()
                await anyio.sleep_forever()
    async with open_ledger(tmp_path / "a.db") as ledger:
        assert [hop.outcome for hop in await ledger.trace(stream.id)] == ["waiting"]
    async with far(nats) as (b, _), open_colony(tmp_path / "a.db", **near(nats)) as a:
        await until(lambda: b.ledger.keys("/desk"))
        assert await ask(a, Order("ada"), idempotency_key="a") == 1
