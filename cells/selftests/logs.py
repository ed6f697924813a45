"""Self-tests for log sources. Sample failure lines go through the configured sentinel rules."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from rstr.xeger import Xeger

from cells.alerts.messages import Readings, SourceReading
from cells.selftests.results import WIRING_HINT, SelftestResult, SelftestResults, selftest_result
from cells.selftests.simulation import ColonyDesign, open_simulation
from cells.watch.messages import Lines
from cells.watch.sentinel.cell import Sentinel
from cells.watch.sentinel.own_rule_config import OwnRule
from cells.watch.sources.journald import Journal
from cells.watch.sources.logfile import LogFile, sanitize_line
from colony.words import counted

_FIX = f"an earlier rule of the sentinel takes the line, or else {WIRING_HINT}"
_MAX_ATTEMPTS = 200
_BATCH = 500
# Each with the words that its alert must have, and its lines.
_FAULTS = {
    "a crash loop": (
        "trial",
        ["systemd[1]: trial.service: Main process exited, code=exited, status=1/FAILURE"] * 2,
    ),
    "a second OOM kill": (
        "trial",
        [f"kernel: Out of memory: Killed process {pid} (trial) total-vm:9000000kB" for pid in (41, 42)],
    ),
    "a full disk": ("disk is full", ["trial[7]: write failed: No space left on device"]),
    "a read-only filesystem": ("writable", ["kernel: EXT4-fs (sda1): Remounting filesystem read-only"]),
    "a kernel oops": ("oops", ["kernel: BUG: kernel NULL pointer dereference, address: 0000000000000008"]),
    "a lost GPU": ("GPU is lost", ["kernel: NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus."]),
}


async def log(design: ColonyDesign, path: str, cell: LogFile | Journal, scratch: Path) -> SelftestResults:
    if not (cell.patterns() if isinstance(cell, LogFile) else cell.is_on()):
        return
    for fault, (words, lines) in _FAULTS.items():
        yield await _test_fault(design, path, fault, words, [f"{{}} host {line}" for line in lines])
    async with open_simulation(design, {}) as simulation:
        await simulation.emit(path, Readings([SourceReading("trial", "there is no such file")]))
        yield selftest_result(
            simulation, await simulation.until_alert("no such file"), "a log that cannot be read"
        )
    for sentinel in design.cells.values():
        for rule in sentinel.rules if isinstance(sentinel, Sentinel) else ():
            if rule.problem:
                yield "fail", f"cannot trip: {rule.problem}"
            elif rule.severity == "ignore":
                continue
            elif (line := line_for(rule)) is None:
                why = "a line has no line break, its secrets are redacted first, and `unless` must not match"
                yield "warn", f"not tried: no line was found that the rule {rule.name!r} matches; {why}"
            else:
                yield await _test_rule(design, path, rule, line)


async def _test_rule(design: ColonyDesign, path: str, rule: OwnRule, line: str) -> SelftestResult:
    async with open_simulation(design, {}) as simulation:
        for done in range(0, rule.count, _BATCH):
            texts = [line] * min(_BATCH, rule.count - done)
            await simulation.emit(path, Lines("log", done + 1, texts, simulation.clock.now))
        fault = f"{'a line' if rule.count == 1 else counted(rule.count, 'line')} for the rule {rule.name!r}"
        return selftest_result(simulation, await simulation.until_alert(f"{rule.name}: "), fault, _FIX)


async def _test_fault(
    design: ColonyDesign, path: str, fault: str, words: str, lines: Sequence[str]
) -> SelftestResult:
    async with open_simulation(design, {}) as simulation:
        for number, line in enumerate(lines, 1):
            simulation.clock.now += 300 * (number > 1)
            stamp = datetime.fromtimestamp(simulation.clock.now, UTC).isoformat()
            await simulation.emit(path, Lines("log", number, [line.format(stamp)], simulation.clock.now))
            await simulation.colony.wait_idle()
        return selftest_result(simulation, await simulation.until_alert(words), fault, _FIX)


def line_for(rule: OwnRule) -> str | None:
    """Make up a line that the rule matches, as the sentinel would get it."""
    generator = Xeger(Random(0))
    for _ in range(_MAX_ATTEMPTS):
        try:
            line = sanitize_line(re.sub(r"[\t\v\f]", " ", generator.xeger(rule.match)))
        except (KeyError, IndexError, ValueError, re.error):  # It does not know all of RE2's syntax.
            continue
        if line.strip() and line.isprintable() and len(line) <= 1000 and rule.search(line) is not None:
            return line
    return None
