"""Loading what packages have installed as entry points."""

import importlib.util
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from colony.errors import ColonyError

SHIPPED_PACKAGE = "cells"
SHIPPED_FOLDER = Path(__file__).resolve().parents[1] / SHIPPED_PACKAGE


def name_clash(file: object) -> ColonyError:
    return ColonyError(
        f"{file} is a module called {SHIPPED_PACKAGE!r}, which hides the package of that name that holds "
        "colony's own cells and commands; rename yours, to my_cells for example"
    )


def load_entry_point(point: EntryPoint) -> Any:
    """Raise `ColonyError` if it cannot be imported because a user's module has the shipped package's name."""
    try:
        return point.load()
    except ImportError:
        if point.module.startswith(f"{SHIPPED_PACKAGE}."):
            found = importlib.util.find_spec(SHIPPED_PACKAGE)
            if found and found.origin and Path(found.origin).resolve().parent != SHIPPED_FOLDER:
                raise name_clash(found.origin) from None
        raise
