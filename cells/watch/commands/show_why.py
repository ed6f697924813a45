"""`colony show` and `why`."""

import time
from typing import Annotated

import typer

from cells.watch.commands.ack_mute import GatePath, print_result, run_gate_command
from colony.terminal import DEFAULT_DB, AsJson, Db


def show(
    number: Annotated[int, typer.Argument(help="The number in the teaser.")],
    db: Db = DEFAULT_DB,
    send: Annotated[bool, typer.Option("--send", help="Send an incident's text to the sinks too.")] = False,
    gate: GatePath = None,
    as_json: AsJson = False,
) -> None:
    """Show the full text of an incident or a digest."""
    import anyio

    from cells.watch import formatting
    from cells.watch.gate_commands import SendFullText
    from cells.watch.gate_records import read_records

    title, text = formatting.title_and_full_text(anyio.run(read_records, db, gate), number, time.time())
    if send:
        typer.echo(run_gate_command(db, SendFullText(number, gate=gate)), err=True)
    print_result(as_json, {"number": number, "title": title, "text": text}, f"{title}\n{text}")


def why(
    what: Annotated[str, typer.Argument(help="A service, a file, some words, or an incident's number.")],
    db: Db = DEFAULT_DB,
    gate: GatePath = None,
    as_json: AsJson = False,
) -> None:
    """Explain why an alert came, or did not."""
    import anyio

    from cells.watch import formatting
    from cells.watch.gate_records import read_records

    records = anyio.run(read_records, db, gate)
    lines = list(formatting.why(records, what, time.time()))
    data = {"incidents": formatting.mentioning(records, what), "explanation": lines}
    print_result(as_json, data, "\n".join(lines))
