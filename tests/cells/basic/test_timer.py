import time
from datetime import datetime

import anyio
import pytest

from cells.basic.timer import Tick, Timer
from colony import Cell, Context, State, handler
from colony.testing import EPOCH, simulate
from tests.cells.clock import set_clock, wrong_for_a_while
from tests.specimens import Read, edges


class Times(State):
    minutes: list[float] = []


class Log(Cell):
    @handler
    async def tick(self, _: Tick, ctx: Context[Times]) -> None:
        ctx.state.minutes.append(round((ctx.now() - EPOCH) / 60, 1))

    @handler
    async def read(self, _: Read, ctx: Context[Times]) -> list[float]:
        return ctx.state.minutes


async def ticks(path, until_minute, **params):
    root = {
        "cells": {"t": {"type": "timer", "params": params}, "log": {"type": "Log"}},
        "edges": edges(("t", "log")),
    }
    async with simulate(path, root=root, cells=[Log]) as colony:
        await anyio.sleep_until(until_minute * 60 + 1)
        return await colony.ref("/log", Log).ask(Log.read, Read())


@pytest.mark.parametrize(
    ("params", "minutes"),
    [
        ({}, [1, 2, 3]),
        ({"every": "90s", "at_start": True}, [0, 1.5, 3]),
        ({"cron": "*/2 * * * *", "timezone": "UTC"}, [2]),
        ({"cron": "31 5 * * *", "timezone": "Asia/Kolkata"}, [1]),
    ],
)
async def test_ticks_come_on_schedule(params, minutes, autojump_clock):
    assert await ticks(None, 3, **params) == minutes


async def test_a_restart_keeps_the_schedule_and_missed_ticks_come_as_one(tmp_path, autojump_clock):
    assert await ticks(tmp_path / "c.db", 7, every="10m") == []
    assert await ticks(tmp_path / "c.db", 12, every="10m") == [10]
    await anyio.sleep_until(55 * 60)
    assert await ticks(tmp_path / "c.db", 60, every="10m") == [10, 55, 60]
    assert await ticks(tmp_path / "c.db", 75, every="7m") == [10, 55, 60, 67, 74]


async def test_a_restart_past_a_due_tick_with_at_start_ticks_once(tmp_path, autojump_clock):
    await ticks(tmp_path / "c.db", 1, every="10m", at_start=True)
    await anyio.sleep_until(25 * 60)
    assert await ticks(tmp_path / "c.db", 35, every="10m", at_start=True) == [0, 25, 35]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"every": "0s"}, "10ms or longer"),
        ({"every": "5"}, "no duration"),
        ({"every": "1m", "cron": "* * * * *"}, "not both"),
        ({"cron": "61 * * * *"}, "not a cron schedule"),
        ({"cron": "* * * * *", "timezone": "Mars/Olympus"}, "not a time zone"),
        ({"timezone": "UTC"}, "goes with cron"),
    ],
)
def test_a_bad_schedule_is_refused(params, cause):
    with pytest.raises(ValueError, match=cause):
        Timer(**params)


@pytest.fixture
def machine_zone(monkeypatch):
    def change(name):
        patch.setenv("TZ", name)
        time.tzset()

    with monkeypatch.context() as patch:
        yield change
    time.tzset()


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    ("zone", "start", "cron", "minutes"),
    [
        ("Europe/Berlin", "2026-10-25T01:50+02:00", "*/30 * * * *", [10, 40, 70, 100, 130, 160]),
        ("Europe/Berlin", "2026-10-25T02:10+01:00", "*/30 * * * *", [20, 50, 80, 110, 140, 170]),
        ("Europe/Berlin", "2026-10-25T01:50+02:00", "*/30 2 * * *", [10, 40, 70, 100]),
        ("Europe/Berlin", "2026-10-25T01:50+02:00", "30 2 * * *", [40]),
        ("Europe/Berlin", "2026-10-25T02:10+01:00", "30 2 * * *", []),
        ("Europe/Berlin", "2026-03-29T01:50+01:00", "30 2 * * *", [10]),
        ("Europe/Berlin", "2026-03-29T01:50+01:00", "30 * * * *", [40, 100, 160]),
        ("Australia/Lord_Howe", "2026-04-05T01:20+11:00", "45 * * * *", [25, 55, 115, 175]),
        ("Australia/Lord_Howe", "2026-04-05T01:20+11:00", "45 1 * * *", [25]),
        ("Australia/Lord_Howe", "2026-10-04T01:50+10:30", "15 2 * * *", [10]),
        ("Australia/Lord_Howe", "2026-10-04T00:50+10:30", "* 3 * * *", list(range(100, 160))),
    ],
)
async def test_cron_keeps_to_vixies_rules_when_the_clocks_change(
    zone, start, cron, minutes, is_named, machine_zone, monkeypatch, autojump_clock
):
    machine_zone("UTC" if is_named else zone)
    set_clock(monkeypatch, ahead=(ahead := datetime.fromisoformat(start).timestamp() - EPOCH))
    got = await ticks(None, 180, cron=cron, timezone=zone if is_named else None)
    assert [minute - ahead / 60 for minute in got] == minutes


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("params", "count"),
    [({"every": "10m"}, 30), ({"cron": "*/10 * * * *"}, 30), ({"cron": "0 3 * * *", "timezone": "UTC"}, 1)],
)
async def test_ticks_go_on_after_the_clock_was_ahead(
    params, count, restarts, tmp_path, monkeypatch, autojump_clock
):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(wrong_for_a_while, monkeypatch, 3900)
        if restarts:
            await ticks(tmp_path / "c.db", 66, **params)
        got = await ticks(tmp_path / "c.db", 400, **params)
    assert len([minute for minute in got if 95 < minute <= 395]) == count


async def test_a_clock_that_is_set_back_a_little_repeats_no_fixed_time_job(monkeypatch, autojump_clock):
    async def set_back():
        await anyio.sleep(40 * 60)
        set_clock(monkeypatch, ahead=-2 * 3600)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(set_back)
        assert await ticks(None, 27 * 60, cron="30 0 * * *", timezone="UTC") == [30, 24 * 60 + 30]


@pytest.mark.parametrize(
    ("cron", "minutes"), [("0 * * * *", [-240]), ("0 20 * * *", [-240]), ("*/2 20 * * *", [-240, -238, -236])]
)
async def test_cron_ticks_on_time_after_the_clock_is_set_back(cron, minutes, monkeypatch, autojump_clock):
    async def set_back():
        await anyio.sleep(5.5 * 60)
        set_clock(monkeypatch, ahead=-250 * 60)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(set_back)
        assert await ticks(None, 15, cron=cron, timezone="UTC") == minutes
