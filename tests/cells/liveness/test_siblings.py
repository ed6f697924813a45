import math
import os

import anyio
import pytest

from cells.liveness import relaunch, signs
from cells.liveness.page import extension
from cells.liveness.standings import Seen, Unreadable
from colony import MutationRejected, open_colony
from colony.server import serve
from colony.testing import EPOCH, simulate
from tests.cells.liveness.rig import CELLS, Job, edges, got
from tests.page.watch_rig import record_of, status_of
from tests.programs import need
from tests.server.rig import free_port

MINUTE = 60


@pytest.fixture
def files(monkeypatch):
    """Fake readings by path, since a virtual clock does not wait for threads. Other files are fresh."""
    state = {}

    async def read(path):
        now = EPOCH + anyio.current_time()
        return state.get(path) or Seen(now, str(now))

    monkeypatch.setattr(signs, "file", read)
    return state


@pytest.fixture
def commands(monkeypatch):
    ran = []

    async def run(command):
        ran.append((command, round(anyio.current_time() / MINUTE)))
        return "the command ended with status 0"

    monkeypatch.setattr(relaunch, "run", run)
    return ran


def watcher(path=None, **params):
    siblings = {
        "type": "siblings",
        "params": {"node": "a", "siblings": {x: {"file": x} for x in "bc"}, **params},
    }
    cells = {
        "siblings": siblings,
        "seen": {"type": "Recorder"},
        "gate": {"type": "gate"},
        "sent": {"type": "Recorder"},
    }
    return simulate(
        path,
        root={"cells": cells, "edges": edges("siblings>seen", "siblings>gate", "gate>sent")},
        cells=CELLS,
    )


async def flags(colony):
    await colony.flush()
    news = [x for x in await got(colony.ledger, "/seen") if x.fields.get("count", 1)]
    return [(x.fields.get("kind", x.route), x.fields["key"]) for x in news]


async def test_a_silent_node_is_reported_once_after_twenty_minutes_and_again_when_it_is_back(
    autojump_clock, files, tmp_path
):
    files["b"] = Seen(EPOCH, "stuck")
    async with watcher(tmp_path / "a.db") as colony:
        await anyio.sleep(19.5 * MINUTE)
        assert await flags(colony) == []
        await anyio.sleep(2 * MINUTE)
        assert await flags(colony) == [("node_silent", "node:b")]
    async with watcher(tmp_path / "a.db") as colony:
        await anyio.sleep(60 * MINUTE)
        del files["b"]
        await anyio.sleep(10 * MINUTE)
        assert await flags(colony) == [("node_silent", "node:b"), ("Recovered", "node:b")]
        assert [x.fields["severity"] for x in await got(colony.ledger, "/sent")] == ["critical", "recovered"]


async def test_a_node_that_stays_silent_is_reported_again_until_it_is_removed(
    autojump_clock, files, tmp_path
):
    files["b"] = Seen(EPOCH, "stuck")
    async with watcher(tmp_path / "a.db") as colony:
        await anyio.sleep(30 * 60 * MINUTE)
        await colony.flush()
        told = [
            x.fields["teaser"]
            for x in await got(colony.ledger, "/sent")
            if x.fields["severity"] == "critical"
        ]
        assert len(told) > 1 and "minutes, says a" in told[0] and "hours, says a" in told[-1]
    async with watcher(tmp_path / "a.db", siblings={"c": {"file": "c"}}) as colony:
        await colony.wait_idle()
        assert (await flags(colony))[-1] == ("Recovered", "node:b")
        assert (await got(colony.ledger, "/seen"))[-1].fields["unproven"]


async def test_status_lists_the_silent_first_and_marks_outdated_checks(mock_clock, files, tmp_path):
    files["b"], files["c"] = Seen(EPOCH, "now"), Seen(EPOCH - 3 * 60 * MINUTE, "stuck")
    async with watcher(tmp_path / "a.db") as colony:
        await colony.wait_idle()
        now = EPOCH + anyio.current_time()
        data = await extension.status_json(await record_of(colony, now))
        assert [(x["node"], x["standing"]) for x in data["siblings"]] == [("c", "silent"), ("b", "alive")]
        needs, rest = await status_of(colony, now)
        assert "SILENT  c" in needs and "file: last work 3 hours ago" in needs and "alive  b" in rest
        for needs, rest in (
            await status_of(colony, now + 10 * MINUTE),
            await status_of(colony, now, health=None),
        ):
            assert "NOT LOOKING  b" in needs and "alive" not in rest
    async with open_colony(tmp_path / "lone.db") as colony:
        assert await extension.status_json(await record_of(colony)) == {}


async def test_an_unknown_node_is_flagged_as_such_and_never_relaunched(autojump_clock, files, commands):
    files["b"] = Unreadable("No such file or directory")
    async with watcher(ring=[*"abc"], relaunch=["start", "b"]) as colony:
        await anyio.sleep(60 * MINUTE)
        assert await flags(colony) == [("node_unknown", "node:b")]
        assert (
            "unreadable: No such file" in (await got(colony.ledger, "/seen"))[0].fields["quotes"][0]["text"]
        )
    assert commands == []


async def test_a_watcher_that_was_down_waits_a_whole_silence(autojump_clock, files, tmp_path):
    files["b"] = Seen(EPOCH, "before the power cut")
    async with watcher(tmp_path / "a.db"):
        await anyio.sleep(MINUTE)
    await anyio.sleep(600 * MINUTE)
    async with watcher(tmp_path / "a.db") as colony:
        await anyio.sleep(19 * MINUTE)
        assert await flags(colony) == []


async def test_checks_continue_after_one_fails(autojump_clock, files):
    files["b"] = "no reading"
    async with watcher() as colony:
        await anyio.sleep(MINUTE)
        assert await colony.ledger.dead_letters()
        files["b"] = Seen(-math.inf, "stuck")
        await anyio.sleep(25 * MINUTE)
        assert await flags(colony) == [("node_silent", "node:b")]


async def test_relaunches_back_off_up_to_a_cap_and_only_ever_hit_the_successor(
    autojump_clock, files, commands
):
    files["b"] = files["c"] = Seen(EPOCH, "stuck")
    async with watcher(ring=[*"abc"], relaunch=["start", "b"]) as colony:
        await anyio.sleep(600 * MINUTE)
        assert commands == [(["start", "b"], minute) for minute in (21, 26, 36)]
        told = [x for x in await flags(colony) if x[0] != "relaunch"]
    assert told == [("node_silent", "node:b"), ("node_silent", "node:c"), ("relaunch_cap", "node:b#relaunch")]


async def test_in_a_ring_a_node_is_left_to_its_living_predecessor(autojump_clock, files, commands):
    files["c"] = Seen(EPOCH, "stuck")
    async with watcher(ring=[*"abc"], relaunch=["start", "b"]) as colony:
        await anyio.sleep(60 * MINUTE)
        assert await flags(colony) == commands == []


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"siblings": {"b": {}}, "bridge": "bridge"}, "NATS server alone"),
        ({"siblings": {"b": {"health": "b:7777"}}}, "must be an http"),
        ({"siblings": {"a": {"file": "a"}}}, "its own scheduler"),
        ({"relaunch": ["true"]}, "needs a ring"),
        ({"relaunch": "ssh b reboot", "ring": [*"abc"]}, "relaunch"),
        ({"ring": [*"bc"]}, "every node once"),
        ({"ring": [*"adb"]}, "d follows a"),
        ({"silence": "1m"}, "half of silence"),
    ],
)
async def test_bad_params_are_refused(params, cause):
    with pytest.raises(MutationRejected, match=cause):
        async with watcher(**params):
            pass


async def test_the_health_sign_is_the_time_of_the_last_turn(tmp_path):
    root = {"cells": {"seen": {"type": "Recorder"}}}
    time = [5000.0]
    async with open_colony(tmp_path / "b.db", root=root, cells=CELLS, clock=lambda: time[0]) as colony:
        url = await serve(colony, port=0)
        assert (await signs.health(f"{url}/health", 100_000)).at == 0
        await colony.tell("/seen", Job(1))
        await colony.wait_idle()
        time[0] += 1500
        assert (await signs.health(f"{url}/health", 100_000)).at == 98_500
        assert await signs.health(f"{url}/metrics", 0) == Unreadable("status 401")
    assert await signs.health(f"http://127.0.0.1:{free_port()}/health", 0) == Unreadable(
        "nothing listens there", True
    )


async def test_a_files_and_a_commits_age_are_read(tmp_path):
    (file := tmp_path / "beat").touch()
    os.utime(file, (1000, 1000))
    assert (await signs.file(str(file))).at == 1000
    assert await signs.file(f"{file}s") == Unreadable("No such file or directory")
    git = need("git"), "-C", tmp_path, "-c", "user.name=b", "-c", "user.email=b@example.org"
    await anyio.run_process([*git, "init"])
    await anyio.run_process(
        [*git, "commit", "--allow-empty", "-m", "x"], env={"GIT_COMMITTER_DATE": "@1700000000 +0000"}
    )
    assert (await signs.commit(str(tmp_path), "HEAD")).at == 1_700_000_000
    assert isinstance(await signs.commit(str(tmp_path), f"--output={tmp_path}/written"), Unreadable)
    assert not (tmp_path / "written").exists()


async def test_the_command_says_how_it_ended_and_is_bounded(monkeypatch):
    assert await relaunch.run(["echo", "$HOME; x"]) == "the command ended with status 0: $HOME; x"
    assert "did not start" in await relaunch.run(["/no/such/program"])
    monkeypatch.setattr(relaunch, "TIMEOUT", 0.1)
    assert await relaunch.run(["sleep", "60"]) == "the command was killed after 0.1 seconds"
