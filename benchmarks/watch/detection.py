"""What the sentinel finds in public data: NAB's series and Loghub's logs.

NAB is labelled by Numenta. Loghub is by Zhu et al., ISSRE 2023, and BGL's alert labels come with that log.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

COLONY = [sys.executable, "-m", "colony.cli"]


def _output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def nab(data: Path, scorer: Path) -> None:
    """The detector's settings were chosen on the files at even places in order of name."""
    labels = dict(sorted(json.loads((data / "windows.json").read_text()).items()))
    for title, names in (
        ("all", list(labels)),
        ("chosen on", list(labels)[::2]),
        ("held out", list(labels)[1::2]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "windows.json").write_text(json.dumps({name: labels[name] for name in names}))
            for group in {name.partition("/")[0] for name in names}:
                Path(folder, group).symlink_to(data.resolve() / group)
            score = _output(sys.executable, scorer, folder, *COLONY, "scan", "--json").strip()
        print(f"NAB, {title}: {score} on {len(names)} series", flush=True)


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
        critical = sum(each["severity"] == "critical" for each in result["deliveries"])
        print(
            f"{log.name}: {result['flags']} flags, {len(times)} sent ({critical} critical), at most "
            f"{most} a day"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nab", type=Path, nargs=2, metavar=("DATA", "SCORER"))
    parser.add_argument("--loghub", type=Path, metavar="DATA")
    options = parser.parse_args()
    if not (options.nab or options.loghub):
        parser.error("give --nab or --loghub")
    if options.nab:
        nab(*options.nab)
    if options.loghub:
        loghub(options.loghub)


if __name__ == "__main__":
    main()
