"""What the tests of the watch's and the fleet's pages share."""

import time
from contextlib import asynccontextmanager

from playwright.async_api import expect

from cells.alerts.messages import Flag, Quote
from cells.liveness.page import extension as liveness
from cells.watch.page import extension as watch
from colony.admin import ColonyHealth
from colony.page import Record
from colony.page.overview import read_overview
from colony.page.text import overview_lines
from tests.cells.watch.rig import root, stamped
from tests.page.browser import run_command
from tests.server.rig import served

RUNNING = ColonyHealth([], False)


def critical(name, text=None, **more):
    said, fields = text or f"{name} is down", {"floor": "alert", "lasting": True, **more}
    return Flag(
        "syslog", 7, time.time(), "exits", name, "critical", f"box/{name}", said, [Quote(7, said)], **fields
    )


def one_off(number, at=None):
    said = f"job{number}: ERROR it went wrong"
    return Flag(
        "syslog", number, at or time.time(), "new_error", f"job{number}", "warning", f"box/job{number}", said
    )


def crash_loop(log, service):
    said = f"systemd[1]: {service}.service: Main process exited, code=exited, status=1/FAILURE"
    with log.open("a") as file:
        file.writelines(f"{stamped(-ago, said, start=time.time())}\n" for ago in (40, 30, 20, 10, 0))


@asynccontextmanager
async def served_watch(folder, **params):
    """A watch that follows `folder/app.log`, and prints its alerts unless it is given a `push`."""
    (folder / "app.log").touch()
    logs = {"paths": [str(folder / "app.log")], "every": "100ms"}
    document = root(logs=logs, console={"enabled": "push" not in params}, **params)
    async with served(folder / "colony.db", root=document) as (colony, client):
        yield colony, client


async def tell_gate(colony, *messages, gate="/watch/gate"):
    for message in messages:
        await colony.tell(gate, message)
    await colony.wait_idle()
    await colony.flush()


async def cut(colony, source, target):
    await colony.apply({"diff": {"remove_edges": [{"match": {"from": source[1:], "to": target[1:]}}]}})


async def record_of(colony, now=None, health=RUNNING, **more):
    await colony.flush()
    return Record(colony.ledger, await colony.ledger.graph(), now or time.time(), health, **more)


async def status_of(colony, now=None, **more):
    """Return what `colony status` says of the watch and the fleet: what needs the operator, and the rest."""
    record = await record_of(colony, now, **more)
    overview = await read_overview(record, [*watch.panels, *liveness.panels])
    needs, _, rest = "\n".join(overview_lines(overview, record)).partition("\n\n")
    assert "not read" not in needs, needs
    return needs, rest


async def assert_on_page_and_in_status(browser, db, *words, needed=True):
    """Wait for one entry to hold all the words, and assert that a line of `colony status` does too."""
    entry = browser.page.locator("#needs .entry" if needed else ".columns .entry")
    for each in words:
        entry = entry.filter(has=browser.page.locator(".line", has_text=each))
    await expect(entry).to_have_count(1)
    needs, _, rest = (await run_command(db, "status")).partition("\n\n")
    lines = (needs if needed else rest).splitlines()
    assert any(all(each in line for each in words) for line in lines), f"{needs}\n\n{rest}"
    return entry
