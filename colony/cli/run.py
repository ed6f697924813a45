"""`colony run`: apply the root document and run the colony."""

import logging
import math
import os
import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from colony.cli.faults import say_faults
from colony.cli.options import Imports, imported_cells
from colony.colony import Colony, admin_of
from colony.durations import seconds
from colony.ledger.retention import DEFAULT_QUOTA, MIN_QUOTA
from colony.llm.sizes import parse_size
from colony.opening import DEFAULT_TTL, open_colony
from colony.receipts import MutationRejected
from colony.runtime.trace_budget import DEFAULT_TRACE_BUDGET
from colony.shutdown import ExitDeadline
from colony.terminal import DEFAULT_DB, Db, say

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


def run(
    target: Annotated[str, typer.Argument(help="A colony.toml, a template's folder or a shipped template.")],
    db: Db = DEFAULT_DB,
    duration: Annotated[str | None, typer.Option("--for", help="Stop after this long, as in 5s.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve the API, and the page: see `colony open`.")
    ] = None,
    quota: Annotated[
        str, typer.Option(help="The disk space that the ledger may use.")
    ] = f"{DEFAULT_QUOTA >> 30}GiB",
    ttl: Annotated[
        int, typer.Option(min=1, max=1 << 62, help="The hops that a trace may make.")
    ] = DEFAULT_TTL,
    trace_budget: Annotated[
        int,
        typer.Option(min=1, max=1 << 62, help="The messages that a trace may add by branching in a loop."),
    ] = DEFAULT_TRACE_BUDGET,
    keep_prompts: Annotated[
        bool, typer.Option(help="Keep the prompts and replies of model calls on record, for the page.")
    ] = True,
    otel: Annotated[
        bool, typer.Option("--otel", help="Make spans with the global OpenTelemetry provider.")
    ] = False,
    imports: Imports = None,
) -> None:
    """Apply what has changed in TARGET, and run the colony until SIGTERM or Ctrl-C."""
    try:
        limit = math.inf if duration is None else seconds(duration)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None
    quota_bytes = _quota(quota)
    address = None if listen is None else _address(listen)
    cells = imported_cells(imports)
    provider = _tracer_provider() if otel else None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for name in "colony.actions", "colony.edits", "colony.llm":
        logging.getLogger(name).setLevel(logging.INFO)

    async def main() -> None:
        # Catch signals from before the boot until after the last commit, so that neither is interrupted.
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            deadline.start_at_a_signal()
            opening = open_colony(
                db,
                root=target,
                cells=cells,
                ttl=ttl,
                trace_budget=trace_budget,
                quota=quota_bytes,
                keep_prompts=keep_prompts,
                tracer_provider=provider,
            )
            async with opening as colony:
                admin_of(colony).note_signal()
                if address:
                    await _serve(colony, address, db)
                shape = await colony.ledger.graph()
                count = sum(node.type != "hive" for node in shape.nodes)
                noun = "cell" if count == 1 else "cells"
                say(f"Running {count:,} {noun} on {db}, at revision {shape.revision}.", err=True)
                with anyio.move_on_after(limit):
                    await anext(signals)
        deadline.note_committed()

    try:
        with ExitDeadline() as deadline:
            anyio.run(main)
    except MutationRejected as rejection:
        say_faults(rejection.details)
        raise


async def _serve(colony: Colony, address: tuple[str, int], db: Path) -> None:
    from colony.server import serve
    from colony.server.access import token_file

    url = await serve(colony, *address)
    where = "COLONY_TOKEN" if os.environ.get("COLONY_TOKEN", "").strip() else token_file(db)
    say(f"The API is at {url} and its token in {where}", err=True)
    option = f" --db {shlex.quote(str(db))}" * (db != DEFAULT_DB)
    say(f"For the page, `colony open{option}` prints a link.", err=True)


def _tracer_provider() -> "TracerProvider":
    try:
        from opentelemetry import trace
    except ImportError:
        raise typer.BadParameter("it needs `pip install 'colony-cells[otel]'`", param_hint="--otel") from None
    if isinstance(provider := trace.get_tracer_provider(), trace.ProxyTracerProvider):
        why = "no tracer provider is set; run under `opentelemetry-instrument`, or set one in an --import"
        raise typer.BadParameter(why, param_hint="--otel")
    return provider


def _quota(text: str) -> int:
    try:
        quota_bytes = parse_size(text, "it")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--quota") from None
    if quota_bytes < MIN_QUOTA:
        raise typer.BadParameter(f"it must be {MIN_QUOTA >> 20}MiB or more", param_hint="--quota")
    return quota_bytes


def _address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise typer.BadParameter(
            f"{listen!r} is not HOST:PORT, such as 127.0.0.1:7777", param_hint="--listen"
        )
    return host.strip("[]") or "127.0.0.1", int(port)
