"""`colony graph`, `colony trace` and `colony mutations`: read-only views of the ledger."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import anyio
import typer

from colony.cli.mermaid import flowchart
from colony.cli.options import Limit
from colony.errors import ColonyError
from colony.ledger.queries import Ledger, open_ledger
from colony.ledger.views import Hop, format_address
from colony.terminal import DEFAULT_DB, AsJson, Db, brief, say, say_json, say_table, when

T = TypeVar("T")
Row = Sequence[object]

_MAX_INDENT = 20
_MAX_HOPS = 10_000


def read_ledger(db: Path, query: Callable[[Ledger], Awaitable[T]]) -> T:
    async def read() -> T:
        async with open_ledger(db) as ledger:
            return await query(ledger)

    return anyio.run(read)


def graph(
    db: Db = DEFAULT_DB,
    as_json: AsJson = False,
    as_mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
) -> None:
    """Show a colony's nodes and edges."""
    if as_json and as_mermaid:
        raise typer.BadParameter("give --json or --mermaid, not both")
    shape = read_ledger(db, Ledger.graph)
    if as_mermaid:
        for line in flowchart(shape):
            say(line)
        return
    if as_json:
        say_json(shape)
        return
    say(f"Revision {shape.revision}: {len(shape.nodes):,} nodes, {len(shape.edges):,} edges.")
    if shape.nodes:
        say()
        params = (
            (brief(node.params) if node.params else "")
            + (f" tuned to {brief(node.tuned)}" if node.tuned else "")
            for node in shape.nodes
        )
        rows = ((node.path, node.type, text.strip()) for node, text in zip(shape.nodes, params, strict=True))
        say_table(("PATH", "TYPE", "PARAMS"), rows)
    if shape.edges:
        say()
    for edge in shape.edges:
        condition = f"  if {edge.condition}" if edge.condition else ""
        modifier = f"  with {brief(edge.modifier)}" if edge.modifier else ""
        say(f"{edge.source} -> {edge.target}{condition}{modifier}{'  by default' if edge.default else ''}")


def trace(
    trace: Annotated[
        int | None, typer.Argument(metavar="[ID]", help="Leave it out to list the latest.")
    ] = None,
    db: Db = DEFAULT_DB,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """Follow one message and all that it caused, hop by hop."""
    if trace is None:
        first_messages = read_ledger(db, lambda ledger: ledger.recent_traces(limit=limit))
        rows = [
            (x.trace, x.hop["route"], x.sender or "outside", format_address(x.target, x.key))
            for x in first_messages
        ]
        say_records(
            first_messages, as_json, ("TRACE", "MESSAGE", "FROM", "TO"), rows, "No message has been sent yet."
        )
        return
    hops = read_ledger(db, lambda ledger: ledger.trace(trace, limit=_MAX_HOPS + 1))
    if not hops:
        raise ColonyError(f"there is no trace {trace}; `colony trace` lists the latest")
    if len(hops) > _MAX_HOPS:
        del hops[_MAX_HOPS:]
        say(f"These are its first {_MAX_HOPS:,} hops. The page has all, at /?trace={trace}.", err=True)
    if as_json:
        for hop in hops:
            say_json(hop)
        return
    say(f"Trace {trace} began at {when(hops[0].at)}.")
    caused: dict[int | None, list[Hop]] = {}
    for hop in hops:
        caused.setdefault(hop.envelope.parent, []).append(hop)
    kept = {hop.envelope.id for hop in hops}  # The quota may have deleted the first hops.
    todo = [(hop, 0) for hop in reversed(hops) if hop.envelope.parent not in kept]
    while todo:
        hop, depth = todo.pop()
        say(f"{hop.at - hops[0].at:+9.3f}s  {'  ' * min(depth, _MAX_INDENT)}{_hop_line(hop)}")
        todo += ((each, depth + 1) for each in reversed(caused.get(hop.envelope.id, [])))


def _hop_line(hop: Hop) -> str:
    envelope = hop.envelope
    outcomes = {
        "handled": f"{(hop.seconds or 0) * 1000:.1f} ms",
        "dead": f"dead letter: {hop.code}",
        "dropped": "dead letter, dropped",
        "waiting": "waiting",
    }
    ends = f"{envelope.sender or 'outside'} -> {format_address(envelope.target, envelope.key) or 'nowhere'}"
    return f"{ends}  {envelope.hop['route']} {brief(hop.body)}  ({outcomes[hop.outcome]})"


def mutations(db: Db = DEFAULT_DB, limit: Limit = 1000, as_json: AsJson = False) -> None:
    """Show every submission to the door, refused ones too."""
    log = read_ledger(db, lambda ledger: ledger.mutations(limit=limit))
    rows = [
        (x.id, when(x.at), x.requester, x.digest[:16], x.revision, f"{x.outcome} {x.error_code or ''}")
        for x in log
    ]
    head = "ID", "TIME", "REQUESTER", "DIGEST", "REVISION", "OUTCOME"
    say_records(log, as_json, head, rows, "Nothing has been submitted yet.")


def say_records(
    records: Sequence[object], as_json: bool, head: Sequence[str], rows: Sequence[Row], if_empty: str
) -> None:
    if as_json:
        for record in records:
            say_json(record)
    elif rows:
        say_table(head, rows)
    else:
        say(if_empty)
