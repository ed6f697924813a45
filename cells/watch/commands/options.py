"""The options that the watch's commands share."""

from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[list[str], typer.Argument(help="Logs, which may be .gz, or timestamp,value tables.")]
Config = Annotated[Path | None, typer.Option(help="Take the rules and limits from this colony.toml.")]

Model = Annotated[str | None, typer.Option(help="A GGUF file or a Hugging Face name.")]
NoModel = Annotated[bool, typer.Option("--no-model", help="Use the rules alone.")]


def check_model_choice(model: str | None, no_model: bool) -> None:
    if model is not None and no_model:
        raise typer.BadParameter("give --model or --no-model, not both")
