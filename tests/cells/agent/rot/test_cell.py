import os
import time
from pathlib import Path

from cells.agent.messages import Remembered, TurnEnded
from cells.selftests.clock import Clock
from tests.cells.agent.rig import DAY, HOUR, alone, commit, received


async def test_heartbeats_that_outrun_the_memory_are_flagged_and_a_touch_is_no_update(tmp_path: Path) -> None:
    clock, notes, beat = Clock(time.time()), tmp_path / "notes", tmp_path / "beat"
    notes.write_text("a")
    beat.touch()
    params = {"memory": [notes], "heartbeat": beat, "max_heartbeats": 10, "every": "1h"}
    async with alone("rot", params, clock) as colony:
        for hour in range(32):
            if hour < 20:
                notes.write_text(f"hour {hour}")
            for file in notes, beat:
                os.utime(file, (clock(), clock() + 1))
            await clock.advance(colony, HOUR)
            assert len(await received(colony, "Flag")) == (hour >= 29)
        assert "10 hours ago, 10 heartbeats" in (await received(colony, "Flag"))[0]["summary"]
        notes.write_text("something new")
        await clock.advance(colony, HOUR)
        assert len(await received(colony, "Recovered")) == 1


async def test_a_memory_that_rotted_before_the_sentinel_came_is_flagged_at_once(tmp_path: Path) -> None:
    clock = Clock(time.time())
    commit(tmp_path, {"memory/notes": "a"}, clock() - 9 * DAY)
    for count in range(3):
        commit(tmp_path, {"code": str(count)}, clock() - DAY + count)
    for limit, flags in (4, 0), (3, 1):
        params = {"memory": [tmp_path / "memory"], "repo": tmp_path, "max_commits": limit}
        async with alone("rot", params, clock) as colony:
            found = await received(colony, "Flag")
        assert ["9 days ago, 3 commits" in flag["summary"] for flag in found] == [True] * flags


async def test_turns_count_as_beats_unless_idle_and_a_young_memory_is_not_rotten() -> None:
    clock = Clock(time.time())
    async with alone("rot", {"max_heartbeats": 2}, clock) as colony:
        for message in TurnEnded(), TurnEnded(), Remembered():
            await colony.tell("/it", message)
        await clock.advance(colony, DAY)
        for message in TurnEnded(idle=True), TurnEnded(idle=True), TurnEnded():
            await colony.tell("/it", message)
        assert await received(colony, "Flag") == []
        await colony.tell("/it", TurnEnded())
        assert len(await received(colony, "Flag")) == 1


async def test_an_unreadable_path_is_flagged_as_blind(tmp_path: Path) -> None:
    for params in {"memory": [tmp_path / "gone"]}, {"repo": tmp_path}, {"heartbeat": tmp_path / "gone"}:
        async with alone("rot", params, Clock(time.time())) as colony:
            assert [flag["kind"] for flag in await received(colony, "Flag")] == ["blind"]
