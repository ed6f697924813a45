"""Whether a built-in rule fires on a line that Debian's logcheck calls routine.

logcheck-database (GPL-2) holds patterns and no lines, so lines are made up from each pattern. `grep -E`,
which logcheck runs, then confirms that logcheck ignores them. It also tries each rule's own examples.
Install the package first; nothing of it is copied. Exits 1 if a rule fires.
"""

import argparse
import re
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from random import Random

from rstr.xeger import Xeger

from benchmarks.watch.logcheck import POSIX_CLASSES
from cells.alerts.messages import Flag
from cells.watch.messages import Lines
from cells.watch.reading.records import ParserState, read_records
from cells.watch.sentinel.hard_rules import hard_rules
from cells.watch.sentinel.rule_judge import RuleJudge, RuleMemory
from cells.watch.sentinel.service_failures import Exits

HEADER = "Jan  5 10:00:00 host "
_HEADER_PATTERN = re.compile(r"^\^.*?\[\._\[:alnum:\]-\]\+ ")


def made_up(pattern: str, tries: int) -> Iterator[str]:
    body = _HEADER_PATTERN.sub("", pattern)
    body = re.sub(r"\[:(\w+):\]", lambda found: POSIX_CLASSES.get(found[1], ""), body)
    # Short repeats make fields as long as real ones, which the parsers of a line's header require.
    body = re.sub(r"(?<!\\)([\].)])([+*])", lambda x: x[1] + ("{1,6}" if x[2] == "+" else "{0,6}"), body)
    maker = Xeger(Random(0))
    for _ in range(tries):
        try:
            line = HEADER + maker.xeger(body)
        except (re.error, KeyError, IndexError, ValueError):
            return
        if line.isprintable():
            yield line


def ignored(pattern: str, lines: list[str]) -> list[str]:
    text = "".join(f"{line}\n" for line in lines)
    command = ["grep", "-E", "-e", pattern]
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, env={"LC_ALL": "C"}, check=False
    )
    return done.stdout.splitlines()


def flags(line: str) -> list[Flag]:
    judge = RuleJudge("log", RuleMemory(), Exits(), ())
    [record] = read_records(ParserState(), Lines("log", 1, [line], 1.8e9, live=False))
    return [each for each in judge.judge(record, True) or () if isinstance(each, Flag)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", type=Path, default=Path("/etc/logcheck"))
    parser.add_argument("--tries", type=int, default=30, help="lines to make up for each pattern")
    options = parser.parse_args()
    files = sorted(options.database.glob("ignore.d.*/*"))
    if not files:
        parser.error(f"{options.database} has no ignore.d.* rules; apt-get install logcheck-database")
    warnings.simplefilter("ignore", FutureWarning)  # POSIX brackets that Python finds odd.
    patterns = {
        pattern: file
        for file in files
        for pattern in file.read_text(errors="replace").splitlines()
        if pattern.strip() and not pattern.startswith("#")
    }
    examples = [HEADER + text for rule in hard_rules() for text in rule.trips]
    tried = covered = fired = 0
    for pattern, file in patterns.items():
        lines = ignored(pattern, [*dict.fromkeys(made_up(pattern, options.tries)), *examples])
        tried, covered = tried + len(lines), covered + bool(lines)
        if hits := [(line, flag) for line in lines for flag in flags(line)]:
            fired += 1
            line, flag = hits[0]
            print(f"{file.parent.name}/{file.name}: {flag.kind} ({flag.floor}): {line}")
    print(f"{tried:,} lines for {covered:,} of {len(patterns):,} patterns; a rule fired on {fired}")
    sys.exit(bool(fired))


if __name__ == "__main__":
    main()
