"""Faults whose cause lies in other lines than the flag, each written into a day of routine syslog.

The format is explained at the top of causes-development.txt.
"""

import random
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path

_HOST = "server"
_HOUR = 3600
_MIDNIGHT = datetime(2026, 3, 12, tzinfo=UTC).timestamp()
_BEFORE_FLAG = 24 * _HOUR
_AFTER_FLAG = 600

_UNITS = {"h": _HOUR, "m": 60, "s": 1}
_SPAN = r"0|(?:\d+[hms])+"
_ROW = re.compile(
    rf"(?P<role>[-+!~.]) +(?P<first>{_SPAN})(?:\.\.(?P<last>{_SPAN})/(?P<every>(?:[1-9]\d*[hms])+))?"
    r" +(?P<program>\S+): (?P<message>.+)"
)
_NUMBER = re.compile(r"\{(\d+)(\.\.|~)(\d+)\}")

# The minutes between two lines, their program and their message. No scenario may contradict these.
_ROUTINE = (
    (10, "CRON", "pam_unix(cron:session): session opened for user root(uid=0) by (uid=0)"),
    (10, "CRON", "(root) CMD (command -v debian-sa1 > /dev/null && debian-sa1 1 1)"),
    (10, "CRON", "pam_unix(cron:session): session closed for user root"),
    (15, "systemd", "Starting sysstat-collect.service - system activity accounting tool..."),
    (15, "systemd", "Finished sysstat-collect.service - system activity accounting tool."),
    (30, "sshd", "Accepted publickey for monitor from 192.0.2.9 port {32768~60999} ssh2"),
    (30, "systemd-logind", "New session {410..458} of user monitor."),
    (30, "systemd-logind", "Removed session {410..458}."),
    (20, "sshd", "Connection closed by 203.0.113.{2~250} port {32768~60999} [preauth]"),
    (12, "kernel", "[UFW BLOCK] IN=eth0 OUT= SRC=203.0.113.{2~250} DST=192.0.2.10 PROTO=TCP DPT={20~9000}"),
    (45, "dhclient", "bound to 192.0.2.10 -- renewal in {2500~2900} seconds."),
    (60, "smartd", "Device: /dev/sda [SAT], SMART Usage Attribute: 194 Temperature_Celsius is {33~38}"),
    (20, "rsyslogd", "-- MARK --"),
    (40, "fail2ban-server", "INFO [sshd] Found 203.0.113.{2~250}"),
    (30, "snmpd", "Connection from UDP: [192.0.2.9]:{32768~60999}->[192.0.2.10]:161"),
    (60, "dbus-daemon", "[system] Successfully activated service 'org.freedesktop.hostname1'"),
    (40, "rtkit-daemon", "Supervising {3~6} threads of {2~3} processes of 1 users."),
    (90, "snapd", 'storehelpers.go:923: snap has no updates available: "core22", "snapd"'),
)


class Role(Enum):
    FLAG = "!"
    CAUSE = "+"
    SYMPTOM = "~"
    DISTRACTOR = "-"
    ROUTINE = "."


@dataclass(frozen=True)
class Entry:
    role: Role
    seconds_before: tuple[int, ...]
    """How long before the flag the line is written: each time, oldest first."""
    program: str
    message: str


@dataclass(frozen=True)
class Scenario:
    name: str
    entries: list[Entry]


@dataclass(frozen=True)
class Truth:
    """Line numbers, from 1. Any one of `cause_lines` is a right answer."""

    flag_lines: set[int]
    cause_lines: set[int]


def read_scenarios(path: Path) -> list[Scenario]:
    scenarios: list[Scenario] = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if line.startswith("= "):
            scenarios.append(Scenario(line[2:], []))
        elif scenarios and (row := _ROW.fullmatch(line)):
            first, last = _seconds(row["first"]), _seconds(row["last"] or row["first"])
            if not last <= first <= _BEFORE_FLAG:
                raise ValueError(f"{path}:{number}: times must count down, from 24h at most")
            times = tuple(range(first, last - 1, -_seconds(row["every"] or "1s")))
            scenarios[-1].entries.append(Entry(Role(row["role"]), times, row["program"], row["message"]))
        elif line and not line.startswith("#"):
            raise ValueError(f"{path}:{number}: expected '= name', and then rows like '+ 5m program: text'")
    return scenarios


def write_log(scenario: Scenario, path: Path) -> Truth:
    """Write the scenario among about 1,200 routine lines. The same scenario always gives the same file."""
    rng = random.Random(scenario.name)
    flagged_at = _MIDNIGHT + rng.randrange(10 * _HOUR, 22 * _HOUR)
    tags = {"kernel": "kernel", "systemd": "systemd[1]"}
    rows: list[tuple[int, Role, str]] = []
    for entry in *_routine(rng), *scenario.entries:
        program = entry.program
        tag = tags.setdefault(program, program if "[" in program else f"{program}[{rng.randint(400, 32000)}]")
        for n, before in enumerate(entry.seconds_before):
            progress = n / max(len(entry.seconds_before) - 1, 1)
            rows.append((before, entry.role, f"{tag}: {_fill(entry.message, progress, rng)}"))
    rows.sort(key=lambda row: -row[0])
    with path.open("w") as log:
        for before, _, text in rows:
            print(datetime.fromtimestamp(flagged_at - before, UTC).isoformat(), _HOST, text, file=log)
    return Truth(
        flag_lines={n for n, (_, role, _) in enumerate(rows, 1) if role is Role.FLAG},
        cause_lines={n for n, (_, role, _) in enumerate(rows, 1) if role is Role.CAUSE},
    )


def _seconds(span: str) -> int:
    return sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)([hms])", span))


def _routine(rng: random.Random) -> list[Entry]:
    # Lines with one period share their times, so that a session is opened before it is closed.
    starts = {minutes: _BEFORE_FLAG - rng.randrange(60 * minutes) for minutes, _, _ in _ROUTINE}
    return [
        Entry(Role.ROUTINE, tuple(range(starts[minutes], -_AFTER_FLAG, -60 * minutes)), program, message)
        for minutes, program, message in _ROUTINE
    ]


def _fill(message: str, progress: float, rng: random.Random) -> str:
    def number(match: re.Match[str]) -> str:
        start, end = int(match[1]), int(match[3])
        return str(rng.randint(start, end) if match[2] == "~" else round(start + (end - start) * progress))

    return _NUMBER.sub(number, message)
