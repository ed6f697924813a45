from contextlib import asynccontextmanager

import anyio
import pytest

from cells.alerts.gate import push_text, store
from cells.alerts.gate.store import INCIDENTS, SENT
from cells.alerts.messages import Alert, changed
from colony import Cell, Context, Message, Supervision, handler
from colony.testing import EPOCH, simulate
from tests.cells.watch.rig import flag

HOUR, DAY = 3600, 86400


class Job(Message):
    until: float


class Worker(Cell):
    @handler
    async def work(self, job: Job, ctx: Context[None]) -> None:
        if ctx.now() < EPOCH + job.until:
            raise ConnectionError("the database is down, password=hunter2222")


class Sink(Cell):
    hangs: bool = False

    supervision = Supervision(timeout=HOUR)

    @handler
    async def accept(self, _: Alert) -> None:
        if self.hangs:
            await anyio.sleep_forever()


def hive(hangs=False, **gate):
    cells = {
        "gate": {"type": "gate", "params": {"time_zone": "UTC", **gate}},
        "relay": {"type": "relay"},
        "sink": {"type": "Sink", "params": {"hangs": hangs}},
        "worker": {"type": "Worker"},
    }
    return {"cells": cells, "edges": [{"from": "gate", "to": "relay"}, {"from": "relay", "to": "sink"}]}


@asynccontextmanager
async def running(root, path=None):
    async with simulate(path, root=root, cells=[Worker, Sink]) as colony:
        yield colony


async def sent(colony, gate="/gate"):
    await colony.flush()
    return [row.alert for row in await colony.ledger.scan(gate, SENT)]


async def test_a_stuck_cell_is_one_alert_and_recovers_after_a_restart(tmp_path, autojump_clock):
    async with running(hive(), tmp_path / "db") as colony:
        await colony.tell("/worker", Job(2 * HOUR))
        await anyio.sleep(HOUR)
        [alert] = await sent(colony)
    assert alert.severity == "warning"
    assert all(x in alert.teaser for x in ("/worker", "`colony stuck`", "the database is down"))
    assert "hunter2222" not in alert.teaser + alert.text
    async with running(hive(), tmp_path / "db") as colony:
        await anyio.sleep(2 * DAY)
        _, over = await sent(colony)
    assert (over.number, over.severity) == (alert.number, "recovered")
    assert over.teaser.endswith(": /worker is no longer stuck: its Job has been handled")


async def test_a_stuck_message_that_becomes_a_dead_letter_sends_a_warning(autojump_clock):
    async with running(hive()) as colony:
        job = await colony.tell("/worker", Job(DAY))
        await anyio.sleep(HOUR)
        await colony.give_up(job)
        await anyio.sleep(HOUR)
        _, lost, over = await sent(colony)
    assert lost.severity == "warning" and "`colony dead-letters`" in lost.teaser and "given_up" in lost.teaser
    assert over.teaser.endswith(": /worker is no longer stuck")


@pytest.mark.parametrize(("reports", "story"), [(True, ["warning", "recovered"] * 2), (False, [])])
async def test_a_cell_that_is_stuck_again_is_a_new_incident(reports, story, autojump_clock):
    async with running(hive(report_stuck=reports)) as colony:
        for until in HOUR, 3 * HOUR:
            await colony.tell("/worker", Job(until))
            await anyio.sleep(2 * HOUR)
        assert [x.severity for x in await sent(colony)] == story


async def test_of_several_gates_only_the_nearest_reports(autojump_clock):
    root = {"cells": {"a": hive(), "b": hive(), "worker": {"type": "Worker"}}}
    async with running(root) as colony:
        for path in "/b/worker", "/worker":
            await colony.tell(path, Job(HOUR))
        await anyio.sleep(2 * HOUR)
        for gate, cell in ("/a/gate", "/worker"), ("/b/gate", "/b/worker"):
            assert [x.keys for x in await sent(colony, gate)] == [[f"{cell}#stuck"]] * 2


async def test_a_sink_that_is_stuck_on_every_alert_is_not_sent_more_and_more(autojump_clock):
    async with running(hive(hangs=True)) as colony:
        await colony.tell("/gate", flag("web", "critical"))
        await anyio.sleep(2 * DAY)
        first = await sent(colony)
        await anyio.sleep(7 * DAY)
        assert await sent(colony) == first
        assert [x.severity for x in first] == ["critical", "warning", "warning", "recovered"]
        assert all(x.closed for x in await colony.ledger.scan("/gate", INCIDENTS) if x.flag.kind == "stuck")


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_message_that_fails_holds_up_the_gate_for_minutes_at_most(hangs, monkeypatch, autojump_clock):
    current = store.GateStore.current

    async def broken(self, key):
        if key == "box/bad":
            await anyio.sleep(DAY * hangs)
            raise OSError("cannot read")
        return await current(self, key)

    monkeypatch.setattr(store.GateStore, "current", broken)
    async with running(hive()) as colony:
        for name in "bad", "web":
            await colony.tell("/gate", flag(name, "critical"))
        await anyio.sleep(DAY)
        [alert] = await sent(colony)
        assert alert.teaser == "web is critical" and alert.at - EPOCH < (125 if hangs else 60)
        assert len(await colony.ledger.dead_letters()) == 1


async def test_a_held_alert_goes_out_though_its_review_became_a_dead_letter(monkeypatch, autojump_clock):
    async with running(hive()) as colony:
        await colony.tell("/gate", flag())
        with monkeypatch.context() as broken:
            broken.setattr(push_text, "push_of", None)
            await anyio.sleep(200)
        assert await sent(colony) == []
        await anyio.sleep(300)
        assert len(await sent(colony)) == 1


async def test_a_flag_with_an_impossible_time_is_sent_and_stops_no_other(autojump_clock):
    async with running(hive()) as colony:
        await colony.tell("/gate", changed(flag(), at=1e18))
        await anyio.sleep(200)
        await colony.tell("/gate", flag("db", "critical"))
        await colony.wait_idle()
        assert [x.severity for x in await sent(colony)] == ["warning", "critical"]
