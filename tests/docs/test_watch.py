"""The examples in the watch's pages. Configs are only loaded, so none of their addresses is contacted."""

import json
import os
import re
import subprocess
import tomllib

import anyio
import pytest

from cells.alerts.redaction import redact
from colony.testing import expand
from tests.cells.watch.rig import cli, stamped
from tests.cells.watch.sources.test_pings import KEY, listening, state
from tests.cells.watch.sources.test_pings import address as address
from tests.test_docs import ROOT, blocks

GUIDE, RULES, SOURCES = (
    "docs/guides/watch.md",
    *(f"docs/reference/watch-{x}.md" for x in ("rules", "sources")),
)
PAGES = sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*/watch*.md"))
CONFIGS = [
    pytest.param(block, id=f"{page}-{number}")
    for page in PAGES
    for number, block in enumerate(blocks(page, "toml"))
    if "[params." in block
]


def inline(page, pattern):
    """The page's `code spans` that begin with the pattern."""
    found = re.findall(rf"`({pattern}[^`]*)`", (ROOT / page).read_text())
    assert found
    return found


def load(text):
    return expand({"template": "watch", **tomllib.loads(text)})[0]


def scan(folder, config, lines):
    (folder / "colony.toml").write_text(f'template = "watch"\n{config}')
    (folder / "a.log").write_text("".join(f"{stamped(at, line)}\n" for at, line in enumerate(lines)))
    done = cli("scan", folder / "a.log", "--config", folder / "colony.toml", "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(row) for row in done.stdout.splitlines()]


@pytest.mark.parametrize("text", CONFIGS)
def test_each_config_loads_and_sets_its_params(text, monkeypatch):
    monkeypatch.setenv("NOTIFY_URL", "json://localhost")
    monkeypatch.setenv("PING_KEY", KEY)
    cells = load(text)
    for name, params in tomllib.loads(text)["params"].items():
        for key, value in params.items():
            loaded = getattr(cells[f"/watch/{name}"], key)
            assert len(loaded) == len(value) if isinstance(loaded, list | dict) else loaded


@pytest.mark.parametrize(
    ("page", "table", "key"),
    [
        ("docs/reference/watch-delivery.md", "console", "enabled"),
        ("docs/reference/watch-delivery.md", "push", "full_text"),
    ],
)
def test_settings_in_the_text_load(page, table, key):
    [setting] = inline(page, f"{key} = ")
    assert getattr(load(f"[params.{table}]\n{setting}")[f"/watch/{table}"], key) != getattr(
        load("")[f"/watch/{table}"], key
    )


@pytest.mark.parametrize(("page", "cell"), [(GUIDE, "gate"), ("docs/guides/watch-tuning.md", "council")])
def test_the_tables_give_the_real_defaults(page, cell):
    rows = re.findall(r"^\| `(\w+)` \| (\d[\d,]*|true|`[^`]+`) \|", (ROOT / page).read_text(), re.MULTILINE)
    loaded = load("")[f"/watch/{cell}"]
    assert len(rows) >= 4
    for name, default in rows:
        assert str(getattr(loaded, name)).lower() == default.strip('`"').replace(",", ""), name


def test_the_example_rules_fire_as_described(tmp_path):
    lines = [
        "sshd[1]: Accepted publickey for root from 192.168.1.5 port 22",
        "sshd[1]: Accepted publickey for root from 203.0.113.9 port 22",
        *["sshd[1]: Failed password for bob from 203.0.113.7 port 22"] * 20,
    ]
    found = scan(tmp_path, blocks(RULES, "toml")[0], lines)
    assert [(flag["line"], flag["severity"]) for flag in found if flag["kind"] == "rule"] == [
        (2, "critical"),
        (22, "warning"),
    ]


def test_unless_replaces_a_lookahead(tmp_path):
    rule = "\n".join(['name = "mine"', *inline(RULES, "match = "), *inline(RULES, "unless = ")])
    found = scan(tmp_path, f"[[params.sentinel.rules]]\n{rule}", ["app[1]: ERROR 404", "app[1]: ERROR 500"])
    assert [flag["line"] for flag in found if flag["kind"] == "rule"] == [2]


def test_the_example_push_is_what_its_log_line_causes(tmp_path):
    title, line = blocks(GUIDE, "text")[0].splitlines()
    (tmp_path / "a.log").write_text(f"{line}\n")
    done = cli("replay", tmp_path / "a.log", "--no-model")
    assert title.replace(" 4]", " 1]") in done.stdout


def test_each_example_of_a_secret_is_redacted():
    section = (ROOT / SOURCES).read_text().partition("## Redaction")[2]
    examples = re.findall(r"`([^`]+)`", section)
    assert len(examples) >= 14
    for example in examples:
        line = re.sub(r"x\b", "hunter2", example)
        assert "hunter2" in line
        assert "hunter2" not in redact(line)


@pytest.mark.parametrize("status", [0, 3])
async def test_the_shell_example_pings_with_the_jobs_status(address, tmp_path, status):
    (tmp_path / "backup.sh").write_text(f"#!/bin/sh\necho the disk is gone\nexit {status}\n")
    (tmp_path / "backup.sh").chmod(0o755)
    script, replaced = re.subn(r"127\.0\.0\.1:7778", address, blocks(SOURCES, "sh")[0])
    assert replaced == 1
    async with listening(address) as (colony, _):
        done = await anyio.run_process(
            ["sh", "-c", script], env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "PING_KEY": KEY}
        )
        failing, summary = await state(colony)
    assert done.stdout == b"OK\n"
    assert (bool(failing), "the disk is gone" in summary) == (bool(status), bool(status))


def test_the_recipe_turns_clones_into_the_benchmarks_data(tmp_path):
    for name in "Apache", "BGL", "HDFS", "Linux", "Thunderbird", "Zookeeper":
        (tmp_path / "loghub" / name).mkdir(parents=True)
        (tmp_path / f"loghub/{name}/{name}_2k.log").write_text("- 1 fine\nDISK 2 bad\nNET 3 bad\n")
    problems = tmp_path / "node-problem-detector/test/kernel_log_generator/problems"
    problems.mkdir(parents=True)
    for name in "docker_hung", "null_pointer", "oom_kill", "readonly_filesystem":
        (problems / name).touch()
    subprocess.run(["sh", "-ec", *blocks("docs/design/watch-benchmarks.md", "sh")], cwd=tmp_path, check=True)
    assert (tmp_path / "samples/BGL.log").read_text() == "1 fine\n2 bad\n3 bad\n"
    assert json.loads((tmp_path / "samples/BGL.alerts.json").read_text()) == {"2": "DISK", "3": "NET"}
    assert [len(list(tmp_path.glob(f"{folder}/*.log"))) for folder in ("samples", "kernel")] == [6, 4]
