"""`colony demo`: replay a synthetic crash loop."""

import os
import shlex
import shutil
import sys
from datetime import UTC
from pathlib import Path

import typer

from cells.watch.commands.options import Model

_LOG = Path(__file__).parents[1] / "replay" / "synthetic-crash-loop.log"
_NEXT = {
    "scan /var/log/syslog": "what the sentinel flags in a log of yours",
    "replay /var/log/syslog": "what the whole watch would have told you",
    "init": "write a colony.toml for this machine",
    "run colony.toml --db colony.db": "start watching",
    "drill": "crash a harmless process, and see the alert arrive",
}


def demo(model: Model = None) -> None:
    """Replay a synthetic crash loop with a small model in this process."""
    import anyio

    from cells.models import DEMO_MODEL
    from cells.watch.config_file import Params
    from cells.watch.replay.player import Player
    from cells.watch.replay.report import ReplayReport
    from colony import ColonyError

    model = model or DEMO_MODEL
    typer.echo(
        "Replaying six hours of synthetic syslog, in which a model server runs out of memory three times."
    )
    typer.echo(f"The council has {model} and an embedding model, which are downloaded and examined once.\n")
    # The log's own zone, so that the output is the same everywhere.
    params: Params = {"council": {"model": model}, "gate": {"time_zone": "UTC"}}
    report = ReplayReport(UTC, narrate=True, votes=True)
    anyio.run(Player([str(_LOG)], params, report.note).play)
    if failure := report.as_json()["model_error"]:
        raise ColonyError(f"the rules ran, but the model did not: {failure}")
    command = "colony" if shutil.which("colony") else shlex.quote(os.path.relpath(sys.argv[0]))
    typer.secho("\nTry next", bold=True)
    for arguments, what in _NEXT.items():
        typer.echo(f"  {command} {arguments:32} # {what}")
