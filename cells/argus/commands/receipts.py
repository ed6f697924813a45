"""`colony receipts`: list, verify or plot the receipts of argus."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import msgspec
import typer

from cells.argus.commands.options import At
from colony import ColonyError, open_ledger
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json, when
from colony.words import counted

if TYPE_CHECKING:
    from cells.argus.receipts.chain import ArgusReceipt

DEFAULT_PLOT = Path("receipts.png")
_INDENT = " " * 7


def receipts(
    file: Annotated[
        Path | None, typer.Argument(help=f"Where --plot draws. By default {DEFAULT_PLOT}.")
    ] = None,
    db: Db = DEFAULT_DB,
    at: At = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the hash chain instead.")] = False,
    plot: Annotated[bool, typer.Option("--plot", help="Draw them into a .png, .svg or .pdf file.")] = False,
    as_json: AsJson = False,
) -> None:
    """List what argus did at each tick, and why."""
    if file and not plot:
        raise ColonyError(f"to draw into {file} add --plot; to read a colony's file write --db {file}")
    if plot and verify:
        raise ColonyError("give --plot or --verify, not both")
    anyio.run(_run, db, at, last, verify, (file or DEFAULT_PLOT) if plot else None, as_json)


async def _run(
    db: Path, at: str | None, last: int | None, verifying: bool, plot: Path | None, as_json: bool
) -> None:
    from cells.argus.receipts.chain import BrokenChain
    from cells.argus.receipts.chart import PlotFile
    from cells.argus.receipts.reader import find_argus, read_chain, recorded_head, verify
    from cells.argus.receipts.series import SeriesBuilder

    chart, series = PlotFile(plot) if plot else None, SeriesBuilder()
    async with open_ledger(db) as ledger:
        argus = await find_argus(ledger, at)
        try:
            if verifying:
                head = await verify(ledger, argus)
                result = {"verified": head.seq, "hash": head.hash}
                text = f"The chain is intact: {counted(head.seq, 'receipt')}, ending in {head.hash}."
                say_json(result) if as_json else say(text)
                return
            after, count = max((await recorded_head(ledger, argus)).seq - last, 0) if last else 0, 0
            async for row in read_chain(ledger, argus, after):
                count += 1
                if chart:
                    series.add(_parse_row(row))
                if as_json:
                    say_json(row)
                elif not chart:
                    _show(_parse_row(row))
        except BrokenChain as broken:
            raise ColonyError(str(broken)) from None
    if chart:
        left_out = chart.draw(series)
        more = f" It leaves out {left_out:,} more series; pick a time with --last." if left_out else ""
        say(f"Wrote {plot}.{more}", err=as_json)
    elif not count:
        say("There is no receipt: argus has not ticked yet.", err=True)


def _parse_row(row: dict[str, Any]) -> ArgusReceipt:
    from cells.argus.receipts.chain import ArgusReceipt, BrokenChain

    try:
        receipt = msgspec.convert(row, ArgusReceipt)
        for at in receipt.at, *(act.at for act in receipt.acts):
            when(at)
    except (ValueError, OverflowError, OSError) as error:
        raise BrokenChain(f"receipt {row.get('seq')} was edited: {error}") from None
    return receipt


def _show(receipt: ArgusReceipt) -> None:
    from cells.argus.receipts.formatting import describe_changes, diff_lines, is_prose

    for act in receipt.acts:
        say(f"{_INDENT}{when(act.at)}  {act.by} {act.did}")
    detail = f"{describe_changes(receipt.changes)}: {receipt.detail}" if receipt.change else receipt.detail
    say(f"{receipt.seq:>5}  {when(receipt.at)}  {receipt.outcome:<9}  {receipt.reason}: {detail}")
    if receipt.rehearsal:
        say(f"{_INDENT}{receipt.rehearsal}")
    # Skip the diff for a revert: the receipt of the trial's start has already shown it.
    for change in receipt.changes if receipt.outcome != "reverted" else ():
        for line in diff_lines(change) if is_prose(change) else ():
            say(f"{_INDENT}{line}")
