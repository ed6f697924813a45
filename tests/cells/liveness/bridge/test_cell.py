import os
import shutil
from contextlib import asynccontextmanager

import anyio
import pytest

from cells.liveness.bridge import link
from cells.liveness.bridge.cell import Bridge
from cells.liveness.bridge.messages import AskPeers
from colony import Cell, Context, MutationRejected, Proposal, StuckAlarm, handler, open_colony
from colony.runtime import delivery, mailbox, send
from tests.cells.liveness.rig import CELLS, Asker, Done, Doubler, Job, bridge, edges, got, numbers, remote
from tests.server.rig import on_asyncio, until


def near(nats, path=None, **far):
    cells = {
        "bridge": bridge(nats, "a", ["b"]),
        "far": remote("b", **{"export": "work", **far}),
        "asker": {"type": "Asker"},
        "seen": {"type": "Recorder"},
    }
    return open_colony(path, root={"cells": cells, "edges": edges("far>seen")}, cells=CELLS)


def far(nats, path=None, exports=None, peers=("a",), **worker):
    cells = {
        "bridge": bridge(nats, "b", list(peers), exports={"work": "worker"} if exports is None else exports),
        "worker": {"type": "Doubler", "params": worker},
    }
    return open_colony(path, root={"cells": cells, "edges": edges("worker>bridge")}, cells=CELLS)


@asynccontextmanager
async def pair(nats, **worker):
    async with far(nats.start(), **worker) as b, near(nats) as a:
        yield a, b


async def ask(colony, job):
    return await colony.ref("/asker", Asker).ask(Asker.go, job)


async def status(colony):
    return (await colony.ref("/bridge", Bridge).ask(Bridge.status, AskPeers()))[0]


async def is_confirmed(colony):
    await colony.wait_idle()
    return not (await status(colony)).staged


@on_asyncio
async def test_a_remote_cell_is_one_more_edge_there_and_back(nats):
    async with pair(nats, tells=True) as (a, b):
        for number in range(700):
            await a.tell("/far", Job(number), context={"case": "x"})
        assert await until(lambda: numbers(a.ledger, "/seen", at_least=700)) == list(range(0, 1400, 2))
        assert (await got(a.ledger, "/seen"))[0].context == {"case": "x", "peer": "b", "peer_crossings": 2}
        await until(lambda: is_confirmed(a))
        assert await a.ledger.dead_letters() == await b.ledger.dead_letters() == []


@on_asyncio
async def test_an_ask_gets_its_typed_reply_or_the_cause_of_its_failure(nats):
    async with pair(nats) as (a, _):
        assert await ask(a, Job(21)) == Done(42)
        assert await ask(a, Job(-1)) == "handler_failed: b/work: ValueError: no such job"


@on_asyncio
async def test_a_timeout_against_a_cold_start_ends_with_one_handling_and_a_late_reply(nats):
    scale = 1 if os.environ.get("COLONY_REAL_TIME") else 0.06
    async with far(nats.start(), delay=45 * scale) as b, near(nats, timeout=f"{10 * scale:g}s") as a:
        assert (await ask(a, Job(4))).startswith(f"no_reply: b/work gave no reply within {10 * scale:g}s")
        assert await numbers(b.ledger, "/worker") == []
        [late] = await until(lambda: got(a.ledger, "/seen"), 60)
        assert (late.route, late.fields["route"], late.fields["value"]) == ("LateReply", "Job", {"number": 8})
        assert (await a.ledger.trace(late.fields["trace"]))[0].envelope.target == "/asker"
        await until(lambda: is_confirmed(a))
        await b.wait_idle()
        assert await numbers(b.ledger, "/worker") == [4]


class Insister(Cell):
    emits = (Done,)

    @handler
    async def go(self, job: Job, ctx: Context[None]) -> None:
        done = await ctx.ask("far", Doubler.work, job)
        ctx.emit(Done(done.number), context={"attempt": ctx.attempt})


@on_asyncio
async def test_an_ask_that_timed_out_in_a_partition_is_waited_for_and_not_sent_again(nats):
    cells = {
        "bridge": bridge(nats.start(), "a", ["b"]),
        "far": remote("b", "work", timeout="20ms"),
        "asker": {"type": "Insister"},
        "seen": {"type": "Recorder"},
    }

    async def has_failed_often():
        return (await a.ledger.stats("/asker")).failures > 3

    root = {"cells": cells, "edges": edges("asker>seen")}
    async with open_colony(root=root, cells=[*CELLS, Insister]) as a:
        await a.tell("/asker", Job(4))
        await until(has_failed_often)
        assert (await status(a)).staged == 1
        async with far(nats) as b:
            [done] = await until(lambda: got(a.ledger, "/seen"))
            assert done.fields == {"number": 8} and done.context["attempt"] > 3
            await until(lambda: is_confirmed(a))
            assert await numbers(b.ledger, "/worker") == [4]


@on_asyncio
async def test_a_stuck_alarm_never_crosses(nats):
    async with near(nats) as a:
        await a.tell("/far", StuckAlarm(True, "/worker", 1, "it hangs"))
        [dead] = await until(a.ledger.dead_letters)
        assert "never crosses" in dead.detail


@on_asyncio
async def test_an_ask_survives_a_restart_of_both_ends(nats, tmp_path):
    with anyio.CancelScope() as stop:  # Cancel, to skip the 5 seconds that running turns get.
        async with (
            far(nats.start(), tmp_path / "b.db", delay=600) as b,
            near(nats, tmp_path / "a.db", timeout="2m") as a,
        ):
            trace = await a.tell("/asker", Job(5))
            await until(lambda: has_arrived(b))
            stop.cancel()
            await anyio.sleep_forever()
    async with far(nats, tmp_path / "b.db") as b, near(nats, tmp_path / "a.db", timeout="2m") as a:
        assert await ask(a, Job(6)) == Done(12)
        assert {hop.outcome for hop in await a.ledger.trace(trace)} == {"handled"}
        assert await numbers(b.ledger, "/worker") == [5, 6]
        assert await got(a.ledger, "/seen") == []


async def has_arrived(colony):
    return any(first.hop["route"] == "Job" for first in await colony.ledger.recent_traces())


@on_asyncio
async def test_sends_wait_on_disk_for_the_server_and_for_the_peer(nats, tmp_path):
    async with near(nats, tmp_path / "a.db") as a:
        await a.tell("/far", Job(1))
        await until(lambda: trouble(a, "Connect call failed"))
    async with near(nats.start(), tmp_path / "a.db") as a:
        await a.tell("/far", Job(2))
        await until(lambda: trouble(a, "b has not connected"))
        assert (await status(a)).staged == 2
        async with far(nats) as b:
            assert await until(lambda: numbers(b.ledger, "/worker", at_least=2)) == [1, 2]


async def trouble(colony, words):
    return words in ((await status(colony)).trouble or "")


@on_asyncio
async def test_a_colony_restored_from_a_backup_or_made_anew_is_not_taken_for_a_duplicate(nats, tmp_path):
    async def send(file, number):
        async with near(nats, file) as a:
            await a.tell("/far", Job(number))
            await until(lambda: is_confirmed(a))

    async with far(nats.start()) as b:
        await send(tmp_path / "a.db", 1)
        shutil.copy(tmp_path / "a.db", tmp_path / "backup.db")
        await send(tmp_path / "a.db", 2)
        await send(tmp_path / "backup.db", 3)
        await send(tmp_path / "new.db", 4)
        assert await until(lambda: numbers(b.ledger, "/worker", at_least=4)) == [1, 2, 3, 4]


@pytest.mark.parametrize("exports", [{}, {"work": {"cell": "worker", "peers": ["c"]}}])
@on_asyncio
async def test_only_what_is_exported_to_a_peer_is_within_its_reach(nats, exports):
    async with pair(nats, exports=exports, peers=["a", "c"]) as (a, b):
        assert await ask(a, Job(1)) == "not_exported: b/work: nothing is exported to a as work"
        trace = await a.tell("/far", Job(2))
        [dead] = await until(a.ledger.dead_letters)
        assert dead.code == "not_carried"
        assert f"the Job of trace {trace} was not handled" in dead.detail
        assert await numbers(b.ledger, "/worker") == []


@on_asyncio
async def test_a_peer_is_neither_the_operator_nor_a_local_cell(nats):
    async with pair(nats) as (a, b):
        await a.tell("/far", Job(1), context={"peer": "c", "sender": "/gate"})
        [job] = await until(lambda: got(b.ledger, "/worker"))
        assert (job.sender, job.context["peer"]) == ("/bridge", "a")


@on_asyncio
async def test_what_cannot_cross_is_a_dead_letter_that_says_why(nats, monkeypatch):
    monkeypatch.setattr(link, "MAX_STAGED", 1)
    async with near(nats) as a:
        await a.tell("/far", Job(1, "x" * (1 << 20)))
        await a.tell("/far", Proposal(manifest="{}", requester="/x"))
        await a.tell("/far", Job(2), context={"peer_crossings": 64})
        await a.wait_idle()
        await a.tell("/bridge", Done(1))
        await a.tell("/far", Job(3))
        assert "1 messages of" in await ask(a, Job(4))
        causes = [x.detail for x in await a.ledger.dead_letters() if x.code == "not_carried"]
        wanted = "at most 921,600", "never crosses", "64 times", "from no peer", "the limit"
        assert [word in cause for word, cause in zip(wanted, causes, strict=True)] == [True] * 5


@on_asyncio
async def test_large_messages_cross_among_small_ones(nats):
    async with pair(nats) as (a, b):
        for number in range(6):
            await a.tell("/far", Job(number, "x" * (899 << 10) * (number % 2)))
        assert await until(lambda: numbers(b.ledger, "/worker", at_least=6)) == list(range(6))


@on_asyncio
async def test_a_cell_that_is_behind_makes_further_messages_wait_at_the_sender(nats, monkeypatch):
    monkeypatch.setattr(link, "FIRST_WAIT", 0.05)
    for module in delivery, mailbox:
        monkeypatch.setattr(module, "MAILBOX_BYTES", 1 << 16)
    monkeypatch.setattr(send, "MAX_BACKLOG", 1 << 16)
    async with pair(nats, delay=0.05) as (a, b):
        for number in range(20):
            await a.tell("/far", Job(number, "x" * 300_000))
        await until(lambda: numbers(b.ledger, "/worker"))
        assert (await status(a)).staged > 5
        assert await until(lambda: numbers(b.ledger, "/worker", at_least=20)) == list(range(20))


@on_asyncio
async def test_an_emission_finds_its_way_back_through_two_bridges(nats):
    middle = {
        "bridge": bridge(nats.start(), "b", ["a", "c"], exports={"work": "onward"}),
        "onward": remote("c", "work"),
    }
    end = {
        "bridge": bridge(nats, "c", ["b"], exports={"work": "worker"}),
        "worker": {"type": "Doubler", "params": {"tells": True}},
    }
    async with (
        open_colony(root={"cells": end, "edges": edges("worker>bridge")}, cells=CELLS),
        open_colony(root={"cells": middle, "edges": edges("onward>bridge")}),
        near(nats) as a,
    ):
        assert await ask(a, Job(3)) == Done(6)
        assert await until(lambda: numbers(a.ledger, "/seen")) == [6]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"exports": {"door": "/colony/mutations"}}, "the door is never exported"),
        (
            {"exports": {"door": {"cell": "./colony//mutations", "peers": ["b"]}}},
            "the door is never exported",
        ),
        ({"exports": {"x": {"cell": "x", "peers": ["c"]}}}, "not among peers"),
        ({"node": "a.>"}, "node"),
        ({"peers": ["a"]}, "not a itself"),
        ({"nats": {"servers": ["nats://me:hunter2@127.0.0.1"]}}, "no user or password"),
        ({"nats": {"user": "me"}}, "go together"),
    ],
)
@on_asyncio
async def test_bad_params_are_refused_at_the_door(params, cause):
    root = {"cells": {"bridge": {"type": "bridge", "params": {"node": "a", "peers": ["b"], **params}}}}
    with pytest.raises(MutationRejected, match=cause) as refusal:
        async with open_colony(root=root):
            pass
    assert refusal.value.code == "invalid_params"
    assert "hunter2" not in str(refusal.value)


async def test_on_trio_the_bridge_is_refused():
    node = {"name": "bridge", "template": "bridge", "override_params": {"node": "a", "peers": ["b"]}}
    async with open_colony() as colony:
        with pytest.raises(MutationRejected, match="needs asyncio") as refusal:
            await colony.apply({"diff": {"add_nodes": [node]}})
    assert refusal.value.code == "invalid_params"
