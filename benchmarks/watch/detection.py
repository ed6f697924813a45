"""What the sentinel finds in public data: NAB's series and Loghub's logs.

NAB is labelled by Numenta. Loghub is by Zhu et al., ISSRE 2023, and BGL's alert labels come with that log.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.watch.nab import read_series, standard_score
from cells.alerts.messages import Flag
from cells.watch.messages import Lines
from cells.watch.sentinel.log_judge import LogJudge, LogJudgeState
from cells.watch.sentinel.service_failures import Exits

_START = 1_767_261_600
COLONY = [sys.executable, "-m", "colony.cli"]


def _output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def nab(clone: Path) -> None:
    """The detector's settings were chosen on every other series, starting with the first."""
    series = read_series(clone)
    flagged_rows: dict[Path, set[int]] = defaultdict(set)
    for row in _output(*COLONY, "scan", "--json", *(each.path for each in series)).splitlines():
        flag = json.loads(row)
        flagged_rows[Path(flag["source"])].add(flag["line"] - 2)  # Row 0 is on line 2, after the header.
    for title, part in ("all", series), ("chosen on", series[::2]), ("held out", series[1::2]):
        print(f"NAB, {title}: {standard_score(part, flagged_rows):.1f} on {len(part)} series", flush=True)


def loghub(data: Path) -> None:
    alerts = json.loads((data / "BGL.alerts.json").read_text())
    lines = [
        str(json.loads(row)["line"])
        for row in _output(*COLONY, "scan", "--json", data / "BGL.log").splitlines()
    ]
    found = {alerts[line] for line in lines if line in alerts}
    missed = sorted(set(alerts.values()) - found)
    print(
        f"BGL: {len(found)} of {len(found) + len(missed)} categories in {len(lines)} flags; missed: {missed}"
    )
    for log in sorted(data.glob("*.log")):
        result = json.loads(_output(*COLONY, "replay", "--no-model", "--json", log))
        times = [each["at"] for each in result["deliveries"]]
        most = max((sum(start <= at < start + 86400 for at in times) for start in times), default=0)
        sent = Counter(each["severity"] for each in result["deliveries"])
        kinds = ", ".join(f"{count} {severity}" for severity, count in sorted(sent.items())) or "nothing"
        print(f"{log.name}: {result['flags']} flags; sent {kinds}; at most {most} a day")


def persistence(faults: Path) -> None:
    """Each line of `faults` comes every 20 seconds for half an hour, in a log of its own."""
    texts, missed = [line for line in faults.read_text().splitlines() if line.strip()], []
    for text in texts:
        judge = LogJudge("log", LogJudgeState(), Exits())
        lines = Lines("log", 1, [f"{_START + at} host app[7]: {text}" for at in range(0, 1800, 20)], _START)
        if not any(isinstance(x, Flag) and x.floor == "alert" for x in judge.judge(judge.read(lines), lines)):
            missed.append(text)
    print(f"Repeated for half an hour, {len(texts) - len(missed)} of {len(texts)} lines alert. Missed:")
    print("".join(f"  {text[:150]}\n" for text in missed), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nab", type=Path, metavar="CLONE", help="a clone of https://github.com/numenta/NAB")
    parser.add_argument("--loghub", type=Path, metavar="DATA")
    parser.add_argument("--faults", type=Path, metavar="FILE", help="fault lines, to be repeated")
    options = parser.parse_args()
    if not (options.nab or options.loghub or options.faults):
        parser.error("give --nab, --loghub or --faults")
    if options.nab:
        nab(options.nab)
    if options.loghub:
        loghub(options.loghub)
    if options.faults:
        persistence(options.faults)


if __name__ == "__main__":
    main()
