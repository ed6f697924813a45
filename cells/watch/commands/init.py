"""`colony init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from cells.watch.commands.options import Model, NoModel, check_model_choice


def init(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("colony.toml"),
    model: Model = None,
    no_model: NoModel = False,
) -> None:
    """Look at this machine, and write a colony.toml that watches it."""
    from cells.watch.init_config import first_config
    from colony import ColonyError

    check_model_choice(model, no_model)
    text = first_config(model, pick=not no_model)
    file = file / "colony.toml" if file.is_dir() else file
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except OSError as error:
        raise ColonyError(f"cannot write {file}: {error.strerror}") from None
    name = shlex.quote(str(file))
    typer.echo(
        f"{text}\nWrote {file}. Set urls under [params.push], then:\n  colony doctor {name}\n  "
        f"colony run {name}"
    )
