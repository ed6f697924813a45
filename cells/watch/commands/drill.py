"""`colony drill`."""

from typing import Annotated

import typer

from colony.terminal import DEFAULT_DB, AsJson, Db, say_json


def drill(
    db: Db = DEFAULT_DB,
    wait: Annotated[
        int, typer.Option(min=1, max=300, help="Seconds to wait for the alert, beyond a hold by the gate.")
    ] = 60,
    as_json: AsJson = False,
) -> None:
    """Crash a harmless process until the running watch alerts. Exits 1 if a real alert would not arrive."""
    import anyio

    from cells.watch.drill import run_drill

    alert = anyio.run(run_drill, db, wait, lambda line: typer.echo(line, err=as_json))
    if as_json:
        say_json(alert)
