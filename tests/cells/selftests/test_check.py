import json
from pathlib import Path

import pytest

from cells.agent.watchdog import cell
from cells.selftests.check import monitors
from tests.cells.agent.rig import colony_command, commit

KEEPER = """template = "keeper"
[params.watchdog]
command = ["touch", "ran"]
log = "desk/log"
[params.rot]
max_heartbeats = 3
heartbeat = "desk/beat"
repo = "desk"
"""
WATCH = """template = "watch"
[params]
logs.paths = ["desk/log"]
journal.enabled = false
machine = {gpu = true, processes = ["nginx"]}
fresh.files = {"desk/log" = "26h"}
endpoints.http = ["http://unused.invalid/"]
endpoints.prometheus = [{url = "http://unused.invalid/", metrics = ["a"], above = {load = 4}}]
"""


@pytest.fixture(autouse=True)
def _workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    commit(tmp_path / "desk", {"log": "", "beat": "", "notes": ""})


def write(text: str) -> Path:
    (file := Path("colony.toml")).write_text(text)
    return file


async def tried(text: str) -> tuple[int, str]:
    """Return how many self-tests passed, and the output of the others."""
    rows = await monitors(write(text), [])
    return sum(row[1] == "ok" for row in rows), "\n".join(f"{x[1]} {x[2]}" for x in rows if x[1] != "ok")


async def test_every_monitor_of_a_mind_trips() -> None:
    more = 'feeds.sources.a = "http://unused.invalid/"\nmcp.servers.a.command = ["true"]\n'
    more += 'gate.quiet_hours = "00:01-23:59"'
    assert await tried(f'template = "mind"\n[params]\n{more}') == (6, "")


async def test_a_misspelt_folder_fails() -> None:
    _, said = await tried('template = "mind"\nparams.files.folder = "dsek"')
    assert said.startswith("fail /mind/files") and "there is no folder dsek" in said


def test_monitors_are_tried_beside_an_imported_cell() -> None:
    Path("pantry.py").write_text("from cells.agent.tools import Toolbox\nclass Pantry(Toolbox): ...")
    write('cells.pantry.type = "Pantry"\ncells.mind.template = "mind"')
    done = colony_command("doctor", "colony.toml", "--import", "pantry", "--json")
    assert {x["status"] for x in json.loads(done.stdout)["checks"] if x["check"] == "monitor"} == {"ok"}


async def test_a_keepers_monitors_trip_and_its_command_is_not_run(tmp_path: Path) -> None:
    assert await tried(KEEPER + 'memory = ["desk/notes"]') == (3, "")
    assert not (tmp_path / "ran").exists()


async def test_a_memory_that_holds_the_heartbeat_and_the_repo_can_never_rot() -> None:
    passed, said = await tried(KEEPER + 'memory = ["desk"]')
    assert passed == 1 and said.count("fail /keeper/rot: cannot trip") == said.count("inside its memory") == 2


async def test_a_watchdog_that_accepts_anything_as_an_answer_fails(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setattr(cell, "shows_life", lambda *_: True)
    assert "fail /keeper/watchdog: cannot trip" in (await tried(KEEPER + 'memory = ["desk/notes"]'))[1]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ("", "its wakes reach nobody"),
        ('watchdog.command = ["cat"]\nconsole.enabled = false', "cannot trip"),
        ('watchdog.command = ["no-such-agent"]', "there is no program no-such-agent"),
        ('watchdog = {command = ["cat"], log = "gone"}', "BLIND: gone: No such file"),
        ('rot.memory = ["desk/notes"]', "no activity to compare the memory with"),
        ('rot.repo = "desk"', "no update can reach it"),
        ('rot.grase = "1h"', "did you mean 'grace'"),
    ],
)
async def test_a_monitor_that_cannot_do_its_job_is_named(params: str, cause: str) -> None:
    said = (await tried(f'template = "keeper"\n[params]\n{params}'))[1]
    assert any(line.startswith("fail") and cause in line for line in said.splitlines()), said


@pytest.mark.parametrize(("severity", "passed"), [("critical", 1), ("warning", 0)])
async def test_the_configured_edges_are_tested(severity: str, passed: int) -> None:
    text = f"""edges = [
        {{from = "dog", to = "voice", condition = "body.severity == '{severity}'"}},
    ]
    cells.dog = {{type = "stop-gap", params.command = ["cat"]}}
    cells.voice.cells = {{gate.type = "gate", console.type = "console"}}
    cells.voice.edges = [{{from = ".", to = "gate"}}, {{from = "gate", to = "console"}}]"""
    assert (await tried(text))[0] == passed


async def test_a_watchs_monitors_trip_except_for_what_an_ignore_rule_hides() -> None:
    own = """sentinel.rules = [
        {name = "quiet", match = "EXT4|backup of /tmp", severity = "ignore"},
        {name = "backup", match = 'backup (failed|had \\d+ errors)'},
        {name = "shadowed", match = "backup of /tmp failed"},
        {name = "secret", match = "password=hunter"},
    ]"""
    passed, said = await tried(WATCH + own)
    read_only, shadowed, secret = said.splitlines()
    assert passed == 15 and "cannot trip: a read-only filesystem" in read_only
    assert shadowed.startswith("fail") and "'shadowed'" in shadowed and secret.startswith("warn")


def test_doctor_exits_1_and_names_the_monitor() -> None:
    done = colony_command("doctor", write('template = "keeper"'), "--json")
    failed = [row["detail"] for row in json.loads(done.stdout)["checks"] if row["status"] == "fail"]
    assert done.returncode == 1 and any(detail.startswith("/keeper/watchdog") for detail in failed)
