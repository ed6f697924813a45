"""Rules alone and the council, through `replay`, on labelled faults and look-alikes.

A fault is missed if no warning or critical alert reports it, and hidden if the digest does not either.
The cases of a file go into one log, each on a host and a day of its own among routine lines.
"""

import argparse
import gzip
import json
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import anyio

from benchmarks.intervals import share
from cells.alerts.messages import Alert, Flag
from cells.models import DEMO_MODEL
from cells.watch.config_file import Params
from cells.watch.replay.player import Player, ReplayedAlert, ReplayEnded, ReplayEvent

_START = 1_767_261_600
_ROUTINE = 600
_LOGS = Path(__file__).parents[2] / "tests" / "cells" / "watch" / "sentinel" / "cases"


class Result(NamedTuple):
    name: str
    trouble: bool
    flagged: bool
    alerted: bool
    listed: bool
    """A digest has it, or will."""


def read_cases(path: Path) -> dict[str, tuple[bool, list[str]]]:
    rows = [line for line in path.read_text().splitlines() if line[:1] in ("+", "-")]
    return {f"host{n}": (row[0] == "+", row[2:].split(" || ")) for n, row in enumerate(rows)}


def write_log(cases: dict[str, tuple[bool, list[str]]], path: Path) -> None:
    with path.open("w") as log:
        for day, (host, (_, lines)) in enumerate(cases.items()):
            routine = [(n, f"CRON[{n}]: session opened for user root") for n in range(_ROUTINE)]
            for offset, text in *routine, *((1200 + 600 * n, line) for n, line in enumerate(lines)):
                at = datetime.fromtimestamp(_START + day * 86400 + offset, UTC)
                print(at.isoformat(), host, text, file=log)


def play(log: Path, params: Params) -> tuple[list[Flag], list[Alert], str]:
    """Return the flags, the alerts, and the text of all digests."""
    events: list[ReplayEvent] = []
    anyio.run(Player([str(log)], params, events.append).play)
    sent = [each.alert for each in events if isinstance(each, ReplayedAlert)]
    owed = [
        x.flag.summary
        for end in events
        if isinstance(end, ReplayEnded)
        for x in end.incidents
        if x.needs_digest
    ]
    digests = "\n".join([*(x.text for x in sent if x.severity == "digest"), *owed])
    alerts = [x for x in sent if x.severity in ("warning", "critical")]
    return [each for each in events if isinstance(each, Flag)], alerts, digests


def one_line_cases(path: Path, params: Params, folder: Path) -> list[Result]:
    cases = read_cases(path)
    write_log(cases, log := folder / "cases.log")
    flags, alerts, digests = play(log, params)
    flagged, told = {flag.host for flag in flags}, "\n".join(alert.teaser for alert in alerts)
    return [
        Result(lines[0], trouble, host in flagged, f"{host}: " in told, f"{host}: " in digests)
        for host, (trouble, lines) in cases.items()
    ]


def whole_logs(params: Params, folder: Path) -> list[Result]:
    results = []
    for case in json.loads((_LOGS / "cases.json").read_text()):
        (log := folder / case["file"]).write_bytes(
            gzip.decompress((_LOGS / f"{case['file']}.gz").read_bytes())
        )
        flags, alerts, digests = play(log, params)
        alerted = any(all(word in x.teaser + x.text for word in case["must_mention"]) for x in alerts)
        listed = all(word in digests for word in case["must_mention"])
        results.append(Result(case["file"], case["kind"] == "fault", bool(flags), alerted, listed))
    return results


def row(name: str, results: list[Result], by_rules: list[Result], seconds: float) -> str:
    faults, harmless = [x for x in results if x.trouble], [x for x in results if not x.trouble]
    missed = [x for x in faults if not x.alerted]
    lost = sum(x.trouble and x.alerted and not y.alerted for x, y in zip(by_rules, results, strict=True))
    unflagged, hidden = sum(not x.flagged for x in missed), sum(x.flagged and not x.listed for x in missed)
    false = share(sum(x.alerted for x in harmless), len(harmless))
    figures = name, share(len(missed), len(faults)), unflagged, hidden, lost, false, round(seconds)
    return f"| {' | '.join(map(str, figures))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, help="only this file, and not the 72 cases and the whole logs")
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--show", action="store_true", help="list the cases that went wrong")
    options = parser.parse_args()
    print(
        "| | Missed | Never flagged | Hidden | Rules' alerts lost | False alerts | Seconds |\n"
        + "|---" * 7
        + "|"
    )
    by_rules: list[Result] = []
    with tempfile.TemporaryDirectory() as folder:
        for name, params in ("Rules alone", {}), (options.model, {"council": {"model": options.model}}):
            began = time.monotonic()
            results = one_line_cases(
                options.cases or Path(__file__).with_name("cases.txt"), params, Path(folder)
            )
            results += [] if options.cases else whole_logs(params, Path(folder))
            by_rules = by_rules or results
            print(row(name, results, by_rules, time.monotonic() - began), flush=True)
            for each in (x for x in results if options.show and params and x.trouble != x.alerted):
                print(each)


if __name__ == "__main__":
    main()
