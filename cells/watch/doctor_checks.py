"""The watch's checks for `colony doctor`. Each source is read once, and no alert is sent."""

import errno
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from cells.alerts.sinks.apprise_job import AppriseJob
from cells.alerts.sinks.push import Push, run_apprise
from cells.host import in_thread
from cells.watch.config_file import NoWatch, Params, cell_of, read_params
from cells.watch.council.cell import WatchCouncil
from cells.watch.council.doctor_exams import exam_rows
from cells.watch.sources.addresses import why_failed
from cells.watch.sources.endpoints import Endpoints
from cells.watch.sources.freshness import Freshness
from cells.watch.sources.journald import Journal
from cells.watch.sources.logfile import LogFile, read_new_lines
from cells.watch.sources.machine import Machine
from cells.watch.sources.nagios_commands import Commands
from cells.watch.sources.pings import Pings
from cells.watch.sources.probe import take_readings
from colony import Cell, ColonyError

Row = tuple[str, str, str]


async def watch(config: Path | None, _: Sequence[type[Cell]]) -> list[Row]:
    if config is None:
        return [("watch", "warn", "no colony.toml was given, so no source was tried")]
    try:
        params: Params = read_params(config)
        return [
            row
            for check in (_check_logs, _check_probes, _check_pings, _check_council, _check_delivery)
            async for row in check(params)
        ]
    except NoWatch:
        return [("watch", "warn", f"{config} has no watch, so no source was tried")]
    except ColonyError as error:
        return [("watch", "fail", str(error))]


def _source_row(source: str, blind: str | None) -> Row:
    if blind:
        return "source", "fail", f"{source} is BLIND: {blind}; fix that, or remove it from the file"
    return "source", "ok", f"{source} can be read"


async def _check_logs(params: Params) -> AsyncIterator[Row]:
    patterns, journal = cell_of(LogFile, "logs", params).patterns(), cell_of(Journal, "journal", params)
    for pattern in patterns:
        done = await in_thread(read_new_lines, pattern, None, time.time())
        yield _source_row(pattern, done.blind if done else "reading it hangs")
    if journal.is_on():
        yield _source_row("journal", await journal.why_blind())
    elif not patterns:
        yield (
            "source",
            "warn",
            "no log is watched, so a crash loop would go unseen; set paths under [params.logs]",
        )


async def _check_probes(params: Params) -> AsyncIterator[Row]:
    probes = (
        cell_of(Machine, "machine", params),
        cell_of(Endpoints, "endpoints", params),
        cell_of(Freshness, "fresh", params),
        cell_of(Commands, "commands", params),
    )
    sensors = {source: sensor for probe in probes for source, sensor in probe.sensors().items()}
    timeout = max(probe.longest_look for probe in probes)
    for reading in await take_readings(sensors, {source: {} for source in sensors}, time.time(), timeout):
        failing = "; ".join(check.summary for check in reading.checks if check.failing)
        yield (
            ("source", "warn", failing)
            if failing and not reading.blind
            else _source_row(reading.source, reading.blind)
        )


async def _check_pings(params: Params) -> AsyncIterator[Row]:
    pings = cell_of(Pings, "pings", params)
    if not pings.jobs:
        return
    try:
        await (await pings.open_port()).aclose()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            yield "source", "warn", f"{pings.listen} is in use; unless this watch runs, change listen"
        else:
            yield _source_row("pings", f"cannot listen on {pings.listen}: {why_failed(error)}")
            return
    for name in pings.jobs:
        yield (
            "source",
            "ok",
            f"the job {name} must call http://{pings.listen}/KEY/{name}",
        )


async def _check_council(params: Params) -> AsyncIterator[Row]:
    council = cell_of(WatchCouncil, "council", params)
    if not council.can_sit():
        yield (
            "council",
            "warn",
            "it has no model: hard facts are sent, and the rest waits for the daily digest",
        )
    for status, detail in await exam_rows(council):
        yield "council", status, detail


async def _check_delivery(params: Params) -> AsyncIterator[Row]:
    targets = cell_of(Push, "push", params).targets()
    if not targets:
        yield "push", "warn", "alerts go to the console alone; set urls under [params.push]"
    for target, url in targets.items():
        if (result := await run_apprise(AppriseJob(url))).outcome == "sent":
            yield "push", "ok", f"Apprise accepts the URL {target}; `colony drill` sends to it"
        else:
            yield "push", "fail", f"{target}: {result.detail}; see Apprise's list of services"
