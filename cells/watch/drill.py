"""The drill: kill a harmless process until the running watch alerts, by the same path as a real alert."""

import os
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import anyio

from cells.alerts.gate.policy import MERGE
from cells.alerts.incident_keys import DRILL
from cells.alerts.messages import Alert
from cells.alerts.sinks.base import headline
from cells.text import short_line
from cells.watch.alert_blockers import obstacles
from cells.watch.delivery_status import push_line
from cells.watch.formatting import why
from cells.watch.gate_records import Records, path_of, read_records
from cells.watch.sources.machine import Drill, Machine
from cells.watch.sources.machine_checks import RESTARTS
from colony import ColonyError, Remote, connect, open_ledger

# The process exits when the drill closes its stdin.
_PROCESS_SCRIPT = "import sys; print(flush=True); sys.stdin.read()"


async def run_drill(db: Path, timeout: float, say: Callable[[str], None]) -> Alert:
    machine, name = await path_of(db, "machine"), f"{DRILL}{secrets.token_hex(2)}"
    async with connect(db) as colony:
        if await colony.ask(machine, Machine.drill, Drill(name, over=True)) == os.getpid():
            raise ColonyError(
                f"no watch is running on {db}, so nothing would alert; start it with `colony run`"
            )
        try:
            await _crash_repeatedly(colony, machine, name, say)
            alert = await _await_alert(db, name, timeout, say)
        finally:
            with anyio.move_on_after(5, shield=True):
                await colony.ask(machine, Machine.drill, Drill(name, over=True))
    await _check_real_alert_path(db, say)
    return alert


async def _check_real_alert_path(db: Path, say: Callable[[str], None]) -> None:
    records, gate, now = await read_records(db), await path_of(db, "gate"), time.time()
    async with open_ledger(db) as ledger:
        found = list(obstacles(records, await ledger.graph(), gate, now))
    for sense in (x for x in records.senses if x.blind):
        say(short_line(f"Note: {sense.source} is BLIND, so nothing in it can alert: {sense.blind}"))
    for pattern in (pattern for pattern, until in records.mutes.items() if until > now):
        say(short_line(f"Note: {pattern} is muted, critical alerts too"))
    if found:
        more = f"; and {len(found) - 3} more" * (len(found) > 3)
        raise ColonyError(
            short_line(f"a real critical alert would not arrive: {'; '.join(found[:3])}{more}", 900)
        )


async def _crash_repeatedly(colony: Remote, machine: str, name: str, say: Callable[[str], None]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        script = anyio.Path(folder, name)
        await script.write_text(_PROCESS_SCRIPT)
        for _ in range(RESTARTS):
            async with await anyio.open_process([sys.executable, str(script)]) as process:
                assert process.stdout
                await process.stdout.receive()
                await colony.ask(machine, Machine.drill, Drill(name))
                process.kill()
            say(f"Killed {name}, process {process.pid}")
        await colony.ask(machine, Machine.drill, Drill(name))


async def _await_alert(db: Path, name: str, timeout: float, say: Callable[[str], None]) -> Alert:
    deadline, merging = anyio.current_time() + timeout, False
    while True:
        records, late = await read_records(db), anyio.current_time() > deadline
        alert = next((each for each in records.alerts if name in each.teaser + each.text), None)
        if alert:
            # The sinks receive the alert one commit after the gate sends it.
            await anyio.sleep(0.5)
            pushes = [each for each in (await read_records(db)).pushes if each.alert == alert]
            if late or all(each.status != "waiting" for each in pushes):
                break
        elif not merging and (step := _held_to_merge(records, name)):
            say(f"Like a real alert it is {step}")
            deadline, merging = deadline + MERGE, True
        elif late:
            explanation = " ".join(" ".join(why(records, name, 0)).split())
            raise ColonyError(f"no alert came within {timeout:g} seconds. {explanation:.600}")
        await anyio.sleep(0.2)
    say(f"The gate sent {headline(alert)}")
    for line in map(push_line, pushes) if pushes else ["It went to no push URL."]:
        say(line)
    if failed := [each for each in pushes if each.status != "sent"]:
        raise ColonyError(f"the alert did not arrive: {push_line(failed[0])}")
    return alert


def _held_to_merge(records: Records, name: str) -> str | None:
    steps = (x.trail[-1][1] for x in records.incidents if name in x.flag.source and x.news)
    return next((step for step in steps if step.endswith("merged")), None)
