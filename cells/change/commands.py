"""`colony approve`, `colony deny` and `colony wish`."""

from pathlib import Path
from typing import Annotated

import anyio
import msgspec
import typer

from cells.change.messages import Draft, Settle, Submitted, Wish
from cells.change.parked import DIGEST_SHOWN, check_staleness, manifest_of, outcome_of, read_parked, settle
from cells.change.submit import Parked
from colony import ColonyError, connect, open_ledger
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json, when

_Digest = typer.Argument(help="The start of the manifest's digest.")
_Ticket = Annotated[int | None, typer.Option(min=0, max=1 << 62, help="Only this submission of it.")]


def approve(
    digest: Annotated[str | None, _Digest] = None,
    ticket: _Ticket = None,
    db: Db = DEFAULT_DB,
    as_json: AsJson = False,
) -> None:
    """Approve a parked submission. With no DIGEST, show those that wait."""
    if digest is not None:
        _decide(db, Settle(digest, True, ticket), as_json)
        return
    if ticket is not None:
        raise typer.BadParameter("--ticket goes with DIGEST")
    waiting = anyio.run(_with_staleness, db)
    for entry, stale in waiting:
        if as_json:
            say_json(msgspec.structs.asdict(entry) | {"stale": stale})
        else:
            _show(entry, stale)
    if not waiting and not as_json:
        say("No submission is waiting.")


def deny(
    digest: Annotated[str, _Digest], ticket: _Ticket = None, db: Db = DEFAULT_DB, as_json: AsJson = False
) -> None:
    """Refuse a parked submission."""
    _decide(db, Settle(digest, False, ticket), as_json)


def _show(entry: Parked, stale: bool) -> None:
    origin = f"from {entry.requester}, {when(entry.at)}, for revision {entry.revision}"
    say(f"{entry.digest[:DIGEST_SHOWN]}  {origin}, ticket {entry.ticket}")
    if stale:
        say("  STALE: what this touches has changed, so it can only be denied")
    for line in entry.changes:
        say(f"  {line}")
    if entry.authors:  # The plan shortens long values, and code must be read whole.
        say(f"  It authors behaviour ({'; '.join(entry.authors)}). In full:")
        for line in manifest_of(entry).splitlines():
            say(f"    {line}")
    say()


async def _with_staleness(db: Path) -> list[tuple[Parked, bool]]:
    async with open_ledger(db) as ledger:
        found = await read_parked(ledger, await ledger.graph())
    if all(x.is_unchanged for x in found):
        return [(x.entry, False) for x in found]
    async with connect(db) as colony:
        return [(x.entry, await check_staleness(colony, x)) for x in found]


async def _settle(db: Path, decision: Settle) -> Submitted:
    async with connect(db) as colony, open_ledger(db) as ledger:
        return await settle(colony, ledger, decision)


def _decide(db: Path, decision: Settle, as_json: bool) -> None:
    receipt = anyio.run(_settle, db, decision)
    if as_json:
        say_json(receipt)
    outcome = outcome_of(receipt, decision)
    for line in () if as_json else (outcome, *(f"  {x}" for x in receipt.changes)):
        say(line)


def wish(
    text: Annotated[str, typer.Argument(help="What should change, in plain words.")],
    db: Db = DEFAULT_DB,
    builder: Annotated[str | None, typer.Option(help="The builder's path, if there are several.")] = None,
) -> None:
    """Have the colony's builder draft a manifest, and print it for `colony apply`."""
    draft = anyio.run(_ask_builder, db, builder, text)
    if draft.manifest is None:
        raise ColonyError(f"no draft passed in {draft.attempts} attempts: {draft.faults[0]}")
    for line in "This would:", *(f"  {change}" for change in draft.changes):
        say(line, err=True)
    say(draft.manifest)


async def _ask_builder(db: Path, path: str | None, text: str) -> Draft:
    from cells.change.builder import Builder

    if path is None:
        async with open_ledger(db) as ledger:
            paths = [node.path for node in (await ledger.graph()).nodes if node.type == "builder"]
        if len(paths) != 1:
            raise ColonyError(
                f"{db} has {len(paths)} cells of the type builder; add one, or name one with --builder"
            )
        [path] = paths
    async with connect(db) as colony:
        return await colony.ask(path, Builder.draft, Wish(text))
