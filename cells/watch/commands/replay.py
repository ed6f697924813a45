"""`colony replay`: show the alerts that the watch would have sent for recorded files."""

from typing import Annotated

import typer

from cells.watch.commands.options import Config, Files, Model, NoModel, check_model_choice
from colony.terminal import AsJson, say_json


def replay(
    files: Files,
    model: Model = None,
    no_model: NoModel = False,
    votes: Annotated[bool, typer.Option("--votes", help="Show each seat's vote.")] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Run the whole watch on recorded files, on the clock of their timestamps. Nothing is sent."""
    import anyio

    from cells.alerts.gate.cell import Gate
    from cells.models import DEMO_MODEL
    from cells.watch.config_file import cell_of, read_params
    from cells.watch.replay.player import Player
    from cells.watch.replay.report import ReplayReport
    from colony.llm import has_llama

    check_model_choice(model, no_model)
    params = read_params(config)
    if no_model:
        params["council"] = {}
    elif model is not None or (config is None and has_llama()):
        params.setdefault("council", {})["model"] = model or DEMO_MODEL
    elif config is None:
        typer.echo("llama.cpp is not installed, so the rules run with no model.", err=True)
    report = ReplayReport(cell_of(Gate, "gate", params).policy().zone, narrate=not as_json, votes=votes)
    anyio.run(Player(files, params, report.note).play)
    if as_json:
        say_json(report.as_json())
