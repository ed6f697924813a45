import time
from contextlib import asynccontextmanager

import pytest

from cells.liveness.bridge.cell import Bridge
from cells.liveness.bridge.messages import AskPeers
from cells.selftests.clock import Clock
from colony import open_colony
from tests.cells.liveness.rig import CELLS, Job, bridge, edges, got, remote
from tests.page.watch_rig import status_of
from tests.server.rig import on_asyncio, until

MINUTE = 60


@asynccontextmanager
async def node(nats, clock, *wires, db=None):
    cells = {
        "bridge": bridge(nats, "a", ["b"]),
        "far": remote("b", "seen"),
        "gate": {"type": "gate"},
        "sent": {"type": "Recorder"},
    }
    root = {"cells": cells, "edges": edges("gate>sent", *wires)}
    async with open_colony(db, root=root, cells=CELLS, clock=clock) as colony:
        yield colony
        await colony.flush()
        assert await colony.ledger.dead_letters() == []


async def comes_to(colony, condition):
    async def is_so():
        return condition((await colony.ref("/bridge", Bridge).ask(Bridge.status, AskPeers()))[0])

    await until(is_so)


async def pushes(colony):
    await colony.flush()
    return [(x.fields["severity"], x.fields["teaser"]) for x in await got(colony.ledger, "/sent")]


@pytest.mark.parametrize("wires", [[], ["bridge>gate"]])
@on_asyncio
async def test_a_bridge_that_stays_down_is_flagged_and_recovers(nats, wires, tmp_path):
    clock = Clock(time.time())
    async with node(nats, clock, *wires, db=tmp_path / "db") as colony:
        await comes_to(colony, lambda x: x.trouble != "connecting")
        await clock.advance(colony, 4 * MINUTE)
        await colony.flush()
        assert "CUT OFF  b  (never heard" in (await status_of(colony, clock.now))[0]
        assert await pushes(colony) == []
        await clock.advance(colony, 6 * MINUTE)
        [(severity, teaser)] = await pushes(colony)
        assert severity == "warning" and "the bridge of a is cut off from NATS" in teaser
        nats.start()
        await comes_to(colony, lambda x: x.connected_since)
        await clock.advance(colony, 15 * MINUTE)
        assert [severity for severity, _ in await pushes(colony)] == ["warning", "recovered"]


@on_asyncio
async def test_mail_that_cannot_leave_is_flagged_and_a_lost_server_does_not_end_that(nats):
    clock = Clock(time.time())
    async with node(nats.start(), clock) as colony:
        await comes_to(colony, lambda x: x.connected_since and x.trouble)
        await clock.advance(colony, 10 * MINUTE)
        assert await pushes(colony) == []
        await colony.tell("/far", Job(1))
        await clock.advance(colony, 10 * MINUTE)
        nats.kill()
        await comes_to(colony, lambda x: not x.connected_since)
        await clock.advance(colony, 15 * MINUTE)
        (_, blocked), (severity, _) = await pushes(colony)
    assert "a cannot send to b, with 1 waiting: b has not connected" in blocked and severity == "warning"
