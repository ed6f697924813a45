"""Load the installed extensions."""

import logging
from importlib.metadata import entry_points

from colony.entry_points import load_entry_point
from colony.page.builtin import approvals, cell, dead_letters, mutations, search, stuck, trace
from colony.page.extension import Extension, Panel
from colony.page.record import Record
from colony.page.values import Listing

logger = logging.getLogger("colony")


def installed_extensions() -> list[Extension]:
    """Return the extensions in the entry-point group `colony.pages`, sorted by name, then colony's own."""
    found = []
    for point in sorted(entry_points(group="colony.pages"), key=lambda point: point.name):
        try:
            if not isinstance(extension := load_entry_point(point), Extension):
                raise TypeError(f"{point.value} is not a colony.page.Extension")
            found.append(extension)
        except Exception as error:  # Another package's import may raise anything.
            logger.error("cannot load the extension %s for the page and /metrics: %s", point.name, error)
            found.append(_failed_extension(point.name, f"it failed to load: {error}"))
    return [*found, *(x.extension for x in (stuck, approvals, dead_letters, search, mutations, trace, cell))]


def _failed_extension(name: str, cause: str) -> Extension:
    """Show the load error as a panel. Otherwise the page could wrongly say "Nothing needs you"."""

    async def fail(_: Record) -> Listing:
        raise ImportError(cause)

    return Extension([Panel(f"The extension {name}", None, fail, "")])
