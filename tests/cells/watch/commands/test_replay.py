import gzip
import json
import random
import re

import pytest

from tests.cells.watch.rig import CRASH_LOOP, cli, stamped

LINES = CRASH_LOOP.read_text().splitlines(keepends=True)
SECOND_KILL = [number for number, line in enumerate(LINES, 1) if "Killed process" in line][1]


def replay(*arguments):
    done = cli("replay", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def scan(*files):
    done = cli("scan", "--json", *files)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_crash_loop_is_delivered_once_by_the_second_kill():
    result = replay("--no-model", CRASH_LOOP)
    [delivery] = [each for each in result["deliveries"] if each["severity"] != "digest"]
    assert (delivery["severity"], delivery["line"] <= SECOND_KILL) == ("critical", True)
    assert ("llama-server" in delivery["teaser"], "nginx" in delivery["teaser"]) == (True, False)
    assert "Killed process 4101" in delivery["text"]
    [found] = [each for each in result["investigations"] if "llama-server" in each["summary"]]
    assert "prompt cache size" in LINES[found["cause"]["line"] - 1]
    assert (result["lines"], result["councils"]["inconclusive"]) == (len(LINES), result["flags"])


def test_a_day_with_one_kill_delivers_nothing_critical(tmp_path):
    (tmp_path / "day.log").write_text("".join(LINES[: SECOND_KILL - 10]).rstrip())
    result = replay("--no-model", tmp_path / "day.log")
    assert result["lines"] == SECOND_KILL - 10
    assert all(each["severity"] == "digest" for each in result["deliveries"])


def test_files_are_replayed_in_order_of_time_and_an_exit_in_two_of_them_counts_once(tmp_path):
    (tmp_path / "syslog").write_text("".join(LINES[1300:]))
    (tmp_path / "syslog.1.gz").write_bytes(gzip.compress("".join(LINES[:1300]).encode()))
    (tmp_path / "kern.log").write_text("".join(line for line in LINES if " kernel: " in line))
    result = replay("--no-model", *(tmp_path / name for name in ("syslog", "syslog.1.gz", "kern.log")))
    [delivery] = [each for each in result["deliveries"] if each["severity"] != "digest"]
    assert "2 times in 21 minutes" in delivery["teaser"]


def test_the_owners_rules_and_hours_apply_in_the_logs_own_time(tmp_path):
    config, log = tmp_path / "colony.toml", tmp_path / "home.log"
    config.write_text(
        'template = "watch"\n[params.gate]\nquiet_hours = "00:00-03:00"\ntime_zone = "UTC"\n'
        '[[params.sentinel.rules]]\nname = "door"\nmatch = "open"\n'
    )
    log.write_text("\n".join(stamped(3500 * n, f"home[1]: door {'shut' if n else 'open'}") for n in range(6)))
    [delivery] = replay("--config", config, log)["deliveries"]
    assert (delivery["line"], delivery["teaser"]) == (4, "box: door: door open")


@pytest.mark.model
def test_a_real_model_sits_and_cannot_veto(tmp_path):
    (tmp_path / "loop.log").write_text("".join(LINES[1255:1360]))
    done = cli("replay", "--votes", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "loop.log")
    assert done.stdout.count("[CRITICAL") == 1, done.stderr
    assert "neighbours, round 1: trouble" in done.stdout
    assert "SmolLM2-135M-Instruct failed its exam" in done.stdout
    assert "47,185,920 bytes per slot" in done.stdout  # 30 layers, 3 heads of 64, K and V, f16, 2,048 tokens.


def test_a_log_with_no_times_is_read_in_order_and_says_so(tmp_path):
    (tmp_path / "bare.log").write_text("".join(line.split(" ", 2)[2] for line in LINES))
    done = cli("scan", tmp_path / "bare.log")
    assert ("crash_loop" in done.stdout, "no timestamps" in done.stderr) == (True, True)


def table(rows=900):
    dice = random.Random(5)
    values = [dice.gauss(10, 1) + 30 * (n in (400, 401)) - 25 * (n == 700) for n in range(rows)]
    return [
        f"2026-01-{1 + n // 96:02} {n // 4 % 24:02}:{n % 4 * 15:02}:00,{x:.2f}\n"
        for n, x in enumerate(values)
    ]


@pytest.mark.parametrize("lines", [LINES, ["timestamp,value\n", *table()]], ids=["log", "table"])
def test_any_prefix_gives_exactly_that_prefixs_flags(tmp_path, lines):
    (tmp_path / "whole").write_text("".join(lines))
    whole = [(x["line"], x["kind"]) for x in scan(tmp_path / "whole")]
    assert len(whole) >= 2
    cuts = {line + step for line, _ in whole for step in (-1, 0, 1)} | set(range(1, len(lines), 97))
    for cut in cuts:
        (tmp_path / str(cut)).write_text("".join(lines[:cut]))
    found = scan(*(tmp_path / str(cut) for cut in cuts))
    for cut in cuts:
        of_cut = [(x["line"], x["kind"]) for x in found if x["source"] == str(tmp_path / str(cut))]
        assert of_cut == [each for each in whole if each[0] <= cut]


def test_a_table_as_a_spreadsheet_saves_it_reads_the_same(tmp_path):
    rows = [row.replace(",", ";").replace(".", ",").replace("\n", ";\r\n") for row in table()]
    (tmp_path / "load.csv").write_text("".join(["\ufeffExport\r\n", "Timestamp;Value;\r\n", *rows, ";;\r\n"]))
    (tmp_path / "clean.csv").write_text("".join(["timestamp,value\n", *table()]))
    saved, clean = ([x["line"] for x in scan(tmp_path / name)] for name in ("load.csv", "clean.csv"))
    assert saved == [line + 1 for line in clean]
    assert {402, 702} <= set(clean)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("entity_id,state,last_changed", "sensor.load,{value},{day}T{time}.000Z"),
        ('"Time","load"', "{day} {time},{value} \u00b0C"),
        ("timestamp, name, power.draw [W]", "{slashed} {time}.123, NVIDIA GeForce RTX 4090, {value} W"),
    ],
    ids=["Home Assistant", "Grafana", "nvidia-smi"],
)
def test_a_table_as_a_monitor_exports_it_reads_the_same(tmp_path, header, row):
    parts = (each.replace(",", " ").split() for each in table())
    rows = [row.format(day=d, slashed=d.replace("-", "/"), time=t, value=x) for d, t, x in parts]
    (tmp_path / "export.csv").write_text("\n".join([header, *rows]))
    assert {402, 702} <= {x["line"] for x in scan(tmp_path / "export.csv")}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.log", None, "No such file"),
        ("cut.gz", gzip.compress(b"a\n" * 99, mtime=0)[:20], "ended before"),
        ("mac.log", b"one\rtwo\r", "bare CR"),
        ("pretty.json", b'[\n  {"MESSAGE": "x"}\n]', "one JSON document"),
        ("wide.log", "text".encode("utf-16"), "UTF-16"),
        (
            "dates.csv",
            b"timestamp,value\n01/02/2026 10:00,1\n",
            "line 2: cannot read the time '01/02/2026 10:00'",
        ),
        (
            "units.csv",
            b"time,free\n2026-01-01,990 MiB\n2026-01-02,1.1 GiB\n",
            "changes from MiB to '1.1 GiB'",
        ),
        ("words.csv", b"timestamp,value\n2026-01-01,many\n", "line 2: cannot read the number 'many'"),
    ],
)
@pytest.mark.parametrize("command", [["scan"], ["replay", "--no-model"]])
def test_a_bad_file_is_refused_in_one_line(tmp_path, command, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    done = cli(*command, tmp_path / name)
    assert (done.returncode, cause in done.stderr, done.stderr.count("\n")) == (1, True, 1)


def test_the_summary_counts_the_errors_that_keep_coming(tmp_path):
    (tmp_path / "a.log").write_text(
        "".join(stamped(n * 86400, f"job[{n}]: run {n} failed\n") for n in range(9))
    )
    assert re.search(
        r"9 times, .*: job: run \* failed", cli("replay", "--no-model", tmp_path / "a.log").stdout
    )
