"""Three processes of `colony run`, and a real server."""

import anyio
import pytest

from colony import open_ledger
from tests.cells.liveness.nodes import Cable
from tests.cells.liveness.rig import bridge, edges, remote
from tests.server.rig import on_asyncio, until

RECORDER = {"type": "Recorder"}
WORKER = {"type": "Doubler", "params": {"tells": True}}


async def assert_each_job_went_there_and_back_once(feeder, workers):
    await feeder.http("/colony/mutations", {"diff": {"remove_nodes": [{"match": {"name": "feeder"}}]}})
    await anyio.sleep(0.1)
    fed = len(await feeder.got("/fed"))
    for worker in workers:
        back = await until(lambda x=worker: feeder.got(f"/from-{x.name}", at_least=fed), 60)
        assert [x["number"] for x in await worker.got("/worker")] == list(range(fed))
        assert [x["number"] for x in back] == list(range(0, 2 * fed, 2))
    for node in feeder, *workers:
        async with open_ledger(node.db) as ledger:
            assert [x.detail for x in await ledger.dead_letters() if x.envelope.target != "/feeder"] == []


def feeding(names):
    cells = {"feeder": {"type": "Feeder"}, "fed": RECORDER}
    cells |= {name: remote(name, "work") for name in names} | {f"from-{name}": RECORDER for name in names}
    return cells, edges(
        "feeder>fed", *(x for name in names for x in (f"feeder>{name}", f"{name}>from-{name}"))
    )


@on_asyncio
async def test_sigkill_of_any_node_or_the_server_in_mid_traffic_loses_and_doubles_nothing(nats, nodes):
    a, b, c = nodes
    cells, wiring = feeding("bc")
    a.start(cells={"bridge": bridge(nats.start(), "a", ["b", "c"]), **cells}, edges=wiring)
    for node in b, c:
        own = bridge(nats, node.name, ["a"], exports={"work": "worker"})
        node.start(cells={"bridge": own, "worker": WORKER}, edges=edges("worker>bridge"))

    async def traffic_flows():
        await a.is_up()
        fed = len(await a.got("/fed"))
        for name in "bc":
            await until(lambda x=name: a.got(f"/from-{x}", at_least=fed + 10), 60)

    await traffic_flows()
    for node in b, a:
        node.kill()
        node.start()
        await traffic_flows()
    for wiped in False, True:
        nats.kill(and_its_store=wiped)
        nats.start()
        await traffic_flows()
    await assert_each_job_went_there_and_back_once(a, [b, c])


def watching(nats, nodes, node, *, ports=None, kills=True):
    others = [other for other in nodes if other is not node]
    health = {
        x.name: {"health": f"http://127.0.0.1:{(ports or {}).get(x.name, x.port)}/health"} for x in others
    }
    after = nodes[(nodes.index(node) + 1) % len(nodes)]
    ring = {"ring": [x.name for x in nodes], "relaunch": after.launcher(kills=kills)}
    timing = {"silence": "4s", "every": "300ms", "bridge": "bridge"}
    return {
        "bridge": bridge(
            nats, node.name, [x.name for x in others], heartbeat="200ms", exports={"work": "worker"}
        ),
        "siblings": {"type": "siblings", "params": {"node": node.name, "siblings": health, **ring, **timing}},
        "flags": RECORDER,
        "worker": WORKER,
        "freezer": {"type": "Freezer"},
    }


async def told(node, *, at_least=0):
    return [(x.get("kind", "recovered"), x["key"]) for x in await node.got("/flags", at_least=at_least)]


async def all_see_each_other(nodes):
    async def sees_both(node):
        return (await node.http("/metrics")).text.count('standing="alive"} 1.0') == 2

    for node in nodes:
        await node.is_up()
        await until(lambda x=node: sees_both(x))


STORY = [("node_silent", "node:b"), ("relaunch", "node:b"), ("recovered", "node:b")]


@on_asyncio
async def test_a_frozen_scheduler_is_reported_once_and_relaunched_by_its_predecessor_alone(nats, nodes):
    a, b, c = nodes
    nats.start()
    for node in nodes:
        node.start(cells=watching(nats, nodes, node), edges=edges("siblings>flags"))
    await all_see_each_other(nodes)
    await b.http("/messages", {"target": "/freezer", "type": "Freeze"})
    await anyio.sleep(1)
    first, second = [(await b.http("/health")).json() for _ in range(2)]
    assert first["last_turn"] == second["last_turn"] and first["now"] < second["now"]
    assert await until(lambda: told(a, at_least=3)) == STORY
    await all_see_each_other(nodes)
    assert (await told(a), await told(b), await told(c)) == (STORY, [], [])
    assert [node.launches for node in nodes] == [1, 2, 1]


@pytest.mark.parametrize("kills", [True, False])
@on_asyncio
async def test_relaunching_a_node_that_was_merely_cut_off_does_no_harm(nats, nodes, kills):
    a, b, _ = nodes
    async with Cable(nats.start().port).laid() as uplink, Cable(b.port).laid() as health:
        cells, wiring = feeding("b")
        cells |= watching(nats, [a, b], a, ports={"b": health.port}, kills=kills)
        a.start(cells=cells, edges=[*wiring, *edges("siblings>flags")])
        own = bridge(
            nats,
            "b",
            ["a"],
            {"servers": [f"nats://127.0.0.1:{uplink.port}"]},
            heartbeat="200ms",
            exports={"work": "worker"},
        )
        b.start(cells={"bridge": own, "worker": WORKER}, edges=edges("worker>bridge"))
        await a.is_up()
        await until(lambda: a.got("/from-b"))
        for cable in uplink, health:
            cable.cut()
        await until(
            lambda: b.log.read_text().count("Running" if kills else "another colony is running") == 1 + kills
        )
        for cable in uplink, health:
            cable.cut(False)
        assert await until(lambda: told(a, at_least=3)) == STORY
        assert b.launches == 2
        await assert_each_job_went_there_and_back_once(a, [b])
