import anyio
import pytest

from cells.basic.timer import Tick, Timer
from colony import Cell, Context, State, handler
from colony.testing import EPOCH, simulate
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
        ({"cron": "61 * * * *"}, "no cron schedule"),
        ({"cron": "* * * * *", "timezone": "Mars/Olympus"}, "no time zone"),
        ({"timezone": "UTC"}, "goes with cron"),
    ],
)
def test_a_bad_schedule_is_refused(params, cause):
    with pytest.raises(ValueError, match=cause):
        Timer(**params)
