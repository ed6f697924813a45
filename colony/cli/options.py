"""Options that several commands take."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from colony.cell import Cell
from colony.door.cell_types import CellTypes
from colony.entry_points import SHIPPED_FOLDER, SHIPPED_PACKAGE, name_clash
from colony.errors import ColonyError

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, help="How many of the latest to show.")]
PageSize = Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to show.")]
Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="A module or .py file whose cell classes may be named."),
]
Ctx = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A value for ${ctx.KEY}.")]


def given_ctx(pairs: Sequence[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise typer.BadParameter("write KEY=VALUE", param_hint="--ctx")
    return dict(pair.split("=", 1) for pair in pairs or ())


def _own_module(folder: Path, name: str) -> Path | None:
    """Return the user's file or folder of that name. In colony's own checkout there is none."""
    found = (x for x in (folder / f"{name}.py", folder / name) if x.exists())
    return next((x for x in found if x.resolve() != SHIPPED_FOLDER), None)


def imported_cells(modules: Sequence[str] | None) -> list[type[Cell]]:
    found: dict[type[Cell], None] = {}
    for name in modules or ():
        is_file = name.endswith(".py")
        folder, module = (Path(name).parent, Path(name).stem) if is_file else (Path(), name)
        if module.partition(".")[0] == SHIPPED_PACKAGE and (own := _own_module(folder, SHIPPED_PACKAGE)):
            raise name_clash(own)
        sys.path.insert(0, str(folder.resolve()))
        try:
            members = vars(importlib.import_module(module)).values()
            classes = [x for x in members if isinstance(x, type) and issubclass(x, Cell) and x is not Cell]
            found |= dict.fromkeys(classes)
            CellTypes(found)
        except Exception as error:  # The module is the user's, and may raise anything.
            raise ColonyError(f"cannot import {name}: {type(error).__name__}: {error}") from error
        if not classes:
            raise ColonyError(f"{name} has no subclass of colony.Cell")
    return list(found)
