import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import anyio
import pytest

from cells.change.messages import Submission
from cells.change.submit import Submit
from colony import connect
from tests.specimens import add, edges

ROOT = """
edges = [{from = "clock", to = "pass"}]
cells.clock = {type = "timer", params = {every = "1h", at_start = true}}
cells.pass = {type = "relay"}
"""


@pytest.fixture
def colony(command, tmp_path):
    """Runs the command in a folder that holds a colony.toml."""
    (tmp_path / "colony.toml").write_text(ROOT)
    (tmp_path / "add.json").write_text(json.dumps({"diff": {"add_nodes": [add("new", "relay")]}}))
    return command


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "colony.cli", "run", "colony.toml", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Running 2 cells" in process.stderr.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("db", ["colony.db", "d" * 120 + "/colony.db"], ids=["near", "deep"])
def test_commands_reach_a_running_colony_and_sigterm_ends_it_cleanly(colony, tmp_path, db):
    (tmp_path / db).parent.mkdir(exist_ok=True)
    with running("--db", db) as process:
        assert (tmp_path / f"{db}.sock").stat().st_mode & 0o777 == 0o600
        assert "is in use" in colony(f"run colony.toml --db {db}", 1)
        [reply] = colony(f"apply add.json --db {db} --json")
        assert (reply["mutation"]["outcome"], reply["mutation"]["revision"]) == ("committed", 2)
        assert "remove /new (relay)" in colony(f"revert 2 --db {db}")
        assert "Wrote" in colony(f"backup copy.db --db {db}")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert sorted(x.name for x in (tmp_path / db).parent.glob("colony.db*")) == [
        "colony.db",
        "colony.db.lock",
    ]
    assert colony("graph --db copy.db --json") == colony(f"graph --db {db} --json")


def test_commands_work_after_a_kill_has_left_the_socket_behind(colony, tmp_path):
    with running():
        pass
    assert (tmp_path / "colony.db.sock").exists()
    assert "Committed as mutation 2" in colony("apply add.json")


def test_apply_creates_the_file_and_a_dry_run_does_not(colony, tmp_path):
    assert "add /new (relay)" in colony("apply add.json --dry-run")
    assert "does not exist" in colony("graph", 1)
    assert not list(tmp_path.glob("colony.db*"))
    colony("apply add.json")
    assert colony("graph --json") == [
        {"revision": 1, "nodes": [{"path": "/new", "type": "relay", "params": {}}], "edges": []}
    ]
    [reply] = colony("apply add.json --json", 1)
    assert reply["mutation"]["error_code"] == "resume_requires_stopped_cell"
    assert [(x["requester"], x["outcome"]) for x in colony("mutations --json")] == [
        ("operator", "committed"),
        ("operator", "rejected"),
    ]


def test_a_run_leaves_a_trace_and_dead_letters_to_read(colony):
    colony("run colony.toml --for 200ms")
    [first] = colony("trace --json")
    story = colony(f"trace {first['trace']}")
    assert "/clock -> /pass  Tick" in story and "dead letter: no_route" in story
    assert "no edge from /pass" in colony("dead-letters")
    assert "no trace 99" in colony("trace 99", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_check_reads_a_file_as_it_is_saved_and_opens_nothing(colony, tmp_path, encoding):
    (tmp_path / "colony.toml").write_text(ROOT, encoding, newline="\r\n")
    assert colony("check colony.toml --json") == [{"valid": True}]
    (tmp_path / "colony.toml").write_text(
        ROOT.replace("every", "evry").replace('"relay"', '"rely"'), encoding
    )
    said = colony("check colony.toml", 1)
    assert "did you mean 'every'?" in said and "did you mean 'relay'?" in said
    (tmp_path / "colony.toml").write_text(ROOT, "utf-16")
    assert "save the file as UTF-8" in colony("check colony.toml", 1)
    assert not list(tmp_path.glob("*.db*"))


def test_a_param_that_names_no_cell_gets_a_warning(colony, tmp_path, caplog):
    document = 'cells.seen = {type = "relay"}\ncells.pulse = {type = "pulse", params = {of = ["/sene"]}}'
    (tmp_path / "colony.toml").write_text(document)
    warning = "/pulse names '/sene', and there is no cell at /sene; did you mean '/seen'?"
    assert colony("check colony.toml --json") == [{"valid": True, "warnings": [warning]}]
    colony("run colony.toml --for 1ms")
    assert warning in caplog.text
    (tmp_path / "colony.toml").write_text(document.replace("/sene", "seen"))
    assert colony("check colony.toml --json") == [{"valid": True}]


def test_a_pattern_is_refused_in_words(colony, tmp_path):
    params = '{node = "Big_1", siblings = {"a b" = {file = "x"}}}'
    (tmp_path / "colony.toml").write_text(f'cells.s = {{type = "siblings", params = {params}}}')
    said = " ".join(colony("check colony.toml", 1).split())
    assert "'Big_1' is not a name of up to 32" in said and "'a b' is not a name of up to 32" in said


def test_import_makes_a_modules_classes_known(colony, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_cells.py").write_text(
        'from colony import Cell\nclass Mine(Cell):\n    "Mine alone."\n    size: int = 3\n'
    )
    (tmp_path / "colony.toml").write_text('cells.m = {type = "Mine"}')
    assert "--import" in colony("run colony.toml --for 1ms", 1)
    colony("run colony.toml --for 1ms --import my_cells")
    assert "size   integer  3" in colony("catalog Mine --import my_cells.py")
    assert "cannot import nothing" in colony("catalog --import nothing", 1)


@pytest.mark.parametrize(
    "line",
    [
        "run",
        "run colony.toml --for 5",
        "run colony.toml --listen here",
        "run colony.toml --quota 1kB",
        "grph",
    ],
)
def test_bad_usage_exits_2(colony, line):
    assert "Usage" in colony(line, 2)


def test_approve_shows_what_waits_and_commits_it(colony, tmp_path):
    row = '{requester = "outside", capability = "mutate", scope = "/", verdict = "ask"}'
    (tmp_path / "colony.toml").write_text(f'template = "change"\nparams.broker.policy = [{row}]')
    colony("run colony.toml --for 1ms")
    first, second = (Submission.of(json.dumps({"diff": {"add_nodes": [add(x, "relay")]}})) for x in "ab")

    async def submit():
        async with connect("colony.db") as remote:
            return [(await remote.ask("/change/submit", Submit.submit, x)).outcome for x in (first, second)]

    assert anyio.run(submit) == ["parked", "parked"]
    assert f"{first.digest[:16]}  from outside" in colony("approve")
    assert "add /a (relay)" in colony(f"approve {first.digest[:16]}")
    assert [x["stale"] for x in colony("approve --json")] == [False]
    (tmp_path / "same.json").write_text(second.manifest)
    colony("apply same.json")
    assert "STALE" in colony("approve")
    assert "Denied" in colony(f"deny {second.digest}")
    assert "is waiting" in colony(f"approve {second.digest}", 1)
    assert colony("approve --json") == []


def test_purge_deletes_what_was_removed_and_nothing_else(colony):
    colony("apply add.json")
    assert "remove it first" in colony("purge new", 1)
    colony("revert 1")
    assert "/new" in colony("purge / --dry-run")
    assert "/new" in colony("purge /new")
    for path in "/", "new", "../x", "${HOME}", "caf\udce9":
        [reply] = colony(f"purge {path} --json", 1)
        assert reply["mutation"]["outcome"] == "rejected"


@pytest.mark.parametrize(
    ("option", "code"), [("--ttl 2", "ttl_expired"), ("--trace-budget 2", "trace_budget_spent")]
)
def test_run_sets_where_a_cycle_ends(colony, tmp_path, option, code):
    cells = {name: {"type": "relay"} for name in "abc"}
    cells["clock"] = {"type": "timer", "params": {"every": "1h", "at_start": True}}
    root = {"cells": cells, "edges": edges(("clock", "a"), "ab", "ac", "ba", "ca")}
    (tmp_path / "cycle.json").write_text(json.dumps(root))
    while not (tmp_path / "colony.db").exists() or not (found := colony("dead-letters --json")):
        colony(f"run cycle.json --for 0.1s {option}")
    assert {letter["code"] for letter in found} == {code}
    colony(f"run cycle.json {option.split()[0]} 0", 2)
