"""`colony status`."""

import time
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any

import anyio
import typer

from colony.admin import ColonyHealth
from colony.errors import ColonyError
from colony.ledger.queries import open_ledger
from colony.page.installed import installed_extensions
from colony.page.overview import read_overview
from colony.page.record import Record
from colony.page.text import overview_lines
from colony.remote import health_of, is_running
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json

_SECONDS_TO_ANSWER = 10


def status(
    db: Db = DEFAULT_DB,
    everything: Annotated[bool, typer.Option("--all", help="Leave nothing out: past incidents too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what needs you, and what the colony sees. The page shows the same."""
    data, lines = anyio.run(_read, db, everything, as_json)
    if as_json:
        say_json(data)
    else:
        for line in lines:
            say(line)


async def _read(db: Path, everything: bool, as_json: bool) -> tuple[dict[str, Any], list[str]]:
    running = await is_running(db)
    health = await _health(db) if running else None
    extensions, more = installed_extensions(), dict[str, object]()
    panels = [x for extension in extensions for x in extension.panels if x.in_status]
    async with open_ledger(db) as ledger:
        record = Record(ledger, await ledger.graph(), time.time(), health, everything=everything)
        overview = await read_overview(record, panels)
        for read in (x.status_json for x in extensions if x.status_json and as_json):
            more |= await read(record)
    state = "DOES NOT ANSWER" if running else "IS NOT RUNNING"
    lines = [f"THE COLONY {state}. This is what it last knew."] * (health is None)
    lines += overview_lines(overview, record)
    data: dict[str, Any] = {
        "running": running,
        "answers": health is not None,
        "needs": [
            {"panel": panel.title, "key": x.key, "status": x.badge.text, "title": x.title, "at": x.at}
            for panel in overview.needs
            for x in panel.listing.entries
        ],
        "left_out": {x.title: x.listing.note for x in overview.needs if x.listing.note},
        **more,
    }
    for point in sorted(entry_points(group="colony.status"), key=lambda point: point.name):
        its_data, its_lines = await point.load()(db, record.now)
        data |= its_data
        lines += its_lines
    return data, lines


async def _health(db: Path) -> ColonyHealth | None:
    with anyio.move_on_after(_SECONDS_TO_ANSWER):
        try:
            return await health_of(db)
        except ColonyError:  # It has just stopped, or is of a version that does not know the question.
            return None
    return None
