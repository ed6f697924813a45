"""`colony receipts`."""

from pathlib import Path
from typing import Annotated, Any

import anyio
import msgspec
import typer

from cells.argus.commands.options import At
from cells.words import counted, literal
from colony import ColonyError, open_ledger
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json, when


def receipts(
    db: Db = DEFAULT_DB,
    at: At = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the hash chain instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List what argus did at each tick, and why."""
    anyio.run(_run, db, at, last, verify, as_json)


async def _run(db: Path, at: str | None, last: int | None, verifying: bool, as_json: bool) -> None:
    from cells.argus.receipts.chain import Broken
    from cells.argus.receipts.reading import find_argus, read_chain, recorded_head, verify

    async with open_ledger(db) as ledger:
        argus = await find_argus(ledger, at)
        try:
            if verifying:
                head = await verify(ledger, argus)
                whole = {"verified": head.seq, "hash": head.hash}
                told = f"The chain is whole: {counted(head.seq, 'receipt')}, ending in {head.hash}."
                say_json(whole) if as_json else say(told)
                return
            after, count = max((await recorded_head(ledger, argus)).seq - last, 0) if last else 0, 0
            async for row in read_chain(ledger, argus, after):
                count += 1
                say_json(row) if as_json else _show(row)
        except Broken as broken:
            raise ColonyError(str(broken)) from None
    if not count:
        say("There is no receipt: argus has not ticked yet.", err=True)


def _show(row: dict[str, Any]) -> None:
    from cells.argus.receipts.chain import Broken, Link

    try:
        receipt = msgspec.convert(row, Link)
        time, acts = when(receipt.at), [(when(act.at), act) for act in receipt.acts]
    except (ValueError, OverflowError, OSError) as error:
        raise Broken(f"receipt {row.get('seq')} was edited: {error}") from None
    for acted, act in acts:
        say(f"{'':>5}  {acted}  {act.by} {act.did}")
    step = ""
    if change := receipt.change:
        step = f"{change.cell} {change.param} {literal(change.old)} -> {literal(change.new)}: "
    say(f"{receipt.seq:>5}  {time}  {receipt.outcome:<9}  {receipt.reason}: {step}{receipt.detail}")
