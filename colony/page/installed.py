"""Finding the extensions."""

import logging
from importlib.metadata import entry_points

from colony.entry_points import load_entry_point
from colony.page.builtin import approvals, cell, dead_letters, mutations, search, stuck, trace
from colony.page.extension import Extension, Panel
from colony.page.record import Record
from colony.page.values import Listing

logger = logging.getLogger("colony")


def installed_extensions() -> list[Extension]:
    """Return those of the entry-point group `colony.pages` by name, and then colony's own."""
    found = []
    for point in sorted(entry_points(group="colony.pages"), key=lambda point: point.name):
        try:
            if not isinstance(extension := load_entry_point(point), Extension):
                raise TypeError(f"{point.value} is no colony.page.Extension")
            found.append(extension)
        except Exception as error:  # Another package's import may raise anything.
            logger.error("the page and /metrics go without %s, which does not load: %s", point.name, error)
            found.append(_broken(point.name, f"it does not load: {error}"))
    return [*found, *(x.extension for x in (stuck, approvals, dead_letters, search, mutations, trace, cell))]


def _broken(name: str, cause: str) -> Extension:
    """Without its panels the page could say that nothing needs the operator."""

    async def fail(_: Record) -> Listing:
        raise ImportError(cause)

    return Extension([Panel(f"The extension {name}", None, fail, "")])
