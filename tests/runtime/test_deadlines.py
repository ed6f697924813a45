import threading
import time

import anyio
import pytest

from colony import Cell, Context, State, StuckAlarm, Supervision, Undeliverable, handler, open_colony
from colony.runtime import deadlines
from colony.testing import simulate
from tests.runtime.rig import Service, codes, held, on_both_backends
from tests.specimens import Add, Read, Total


async def test_a_hung_handler_is_stuck_after_five_minutes_and_cancelled_after_an_hour(autojump_clock):
    service = Service({0: anyio.sleep_forever})
    async with simulate() as colony:
        first, _ = await service.start(colony, 0, 1)
        await anyio.sleep(299)
        assert await held(colony) == []
        await anyio.sleep(2)
        assert [(x.id, x.waiting, x.cause) for x in await held(colony)] == [
            (first, 2, "its handler has not returned")
        ]
        await colony.wait_idle()
        assert [(number, round(at)) for number, at in service.calls] == [(0, 0), (1, 3600)]
        assert (await codes(colony), await held(colony)) == (["handler_timed_out"], [])


@on_both_backends
async def test_an_asker_learns_of_a_timeout_and_the_cell_goes_on():
    service = Service({0: anyio.sleep_forever}, timeout=0.05)
    async with open_colony() as colony:
        await service.start(colony)
        with pytest.raises(Undeliverable, match="handler_timed_out"):
            await service.ask(0)
        assert await service.ask(1) == 1


@pytest.mark.parametrize("where", ["thread", "shield"])
@on_both_backends
async def test_a_turn_that_cannot_be_cancelled_is_abandoned_and_changes_nothing(where, monkeypatch):
    monkeypatch.setattr(deadlines, "CANCEL_GRACE", 0.02)
    release, returned = threading.Event(), anyio.Event()

    class Stubborn(Cell):
        supervision = Supervision(timeout=0.05)

        @handler
        async def add(self, add: Add, ctx: Context[Total]) -> int:
            ctx.state.value += add.amount
            if add.amount == 100:
                with anyio.CancelScope(shield=where == "shield"):
                    await anyio.to_thread.run_sync(release.wait, abandon_on_cancel=where == "shield")
                ctx.state.value += 1000
                returned.set()
            return ctx.state.value

    async with open_colony() as colony:
        cell = await colony.spawn("/stubborn", Stubborn())
        try:
            await cell.tell(Stubborn.add, Add(100))
            assert await cell.ask(Stubborn.add, Add()) == 1
            await colony.wait_idle()
        finally:
            release.set()
        await returned.wait()
        assert await cell.ask(Stubborn.add, Add()) == 2
        await colony.wait_idle()
        assert await codes(colony) == ["handler_timed_out"]


class Caller(Cell):
    supervision = Supervision(timeout=10)

    @handler
    async def call(self, add: Add, ctx: Context[None]) -> None:
        await anyio.sleep(4)
        await ctx.ask("slow", Slow.read, Read())
        await anyio.sleep(add.amount)


class Slow(Cell):
    @handler
    async def read(self, _: Read) -> None:
        await anyio.sleep(1000)


@pytest.mark.parametrize(("seconds", "dead"), [(5, []), (8, ["handler_timed_out"])])
async def test_the_wait_for_a_reply_does_not_count_against_the_timeout(seconds, dead, autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/slow", Slow())
        await (await colony.spawn("/caller", Caller())).tell(Caller.call, Add(seconds))
        await colony.wait_idle()
        assert await codes(colony) == dead


async def test_a_virtual_clock_does_not_jump_to_the_timeout_of_a_handler_in_a_thread(autojump_clock):
    async def in_a_thread():
        await anyio.to_thread.run_sync(time.sleep, 0.02)
        await anyio.sleep(1)

    service = Service({0: in_a_thread})
    async with simulate() as colony:
        await service.start(colony, 0, 0)
        await colony.wait_idle()
        assert (service.done, await codes(colony)) == ([0, 0], [])


@on_both_backends
async def test_the_operator_cancels_a_hung_turn_to_retry_it_or_to_give_up():
    began = anyio.Semaphore(0)

    async def hang():
        began.release()
        await anyio.sleep_forever()

    service = Service({0: hang})
    async with open_colony() as colony:
        first, _ = await service.start(colony, 0, 1)
        await began.acquire()
        await colony.retry(first)
        await began.acquire()
        await colony.give_up(first)
        await colony.wait_idle()
        assert ([x for x, _ in service.calls], await codes(colony)) == ([0, 0, 1], ["given_up"])


class Alarms(State):
    heard: list[tuple[bool, str, int]] = []


class Pager(Cell):
    @handler
    async def alarm(self, alarm: StuckAlarm, ctx: Context[Alarms]) -> None:
        ctx.state.heard.append((alarm.stuck, alarm.path, alarm.envelope))

    @handler
    async def read(self, _: Read, ctx: Context[Alarms]) -> Alarms:
        return ctx.state


@pytest.mark.parametrize("trouble", [OSError, anyio.sleep_forever])
@pytest.mark.parametrize("end", ["recover", "give up", "remove"])
async def test_a_stuck_cell_is_logged_at_each_boot_and_alarmed_once(
    tmp_path, trouble, end, caplog, autojump_clock
):
    service = Service({0: trouble})
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/pager", Pager())
        [job] = await service.start(colony, 0)
        await anyio.sleep(301)
        assert f"/worker is stuck on message {job}" in caplog.text
    caplog.clear()
    async with simulate(tmp_path / "c.db", cells=[Pager, service.Worker]) as colony:
        await anyio.sleep(1000)
        assert caplog.text.count(f"/worker is still stuck on message {job}") == 1
        service.errors.clear()
        if end == "remove":
            await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "worker"}}]}})
        else:
            await (colony.retry if end == "recover" else colony.give_up)(job)
        await colony.wait_idle()
        alarms = await colony.ref("/pager", Pager).ask(Pager.read, Read())
        assert alarms.heard == [(True, "/worker", job), (False, "/worker", job)]
        assert "/worker is no longer stuck" in caplog.text and await held(colony) == []
