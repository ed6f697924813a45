"""`colony approve`, `colony deny` and `colony wish`."""

import json
from pathlib import Path
from typing import Annotated

import anyio
import msgspec
import typer

from cells.change.messages import Draft, IsStale, Settle, Submitted, Wish
from cells.change.submit import PARKED, Parked, Submit
from colony import ColonyError, connect, open_ledger
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json, when

_SHOWN = 16
"""The characters of a digest that are shown, and that must be typed."""

_Digest = typer.Argument(help="The start of the manifest's digest.")


def approve(
    digest: Annotated[str | None, _Digest] = None, db: Db = DEFAULT_DB, as_json: AsJson = False
) -> None:
    """Let a parked submission through the door. With no DIGEST, show those that wait."""
    if digest is not None:
        _report(anyio.run(_settle, db, digest, True), as_json, wanted="committed")
        return
    waiting = anyio.run(_with_staleness, db)
    for entry, stale in waiting:
        if as_json:
            say_json(msgspec.structs.asdict(entry) | {"stale": stale})
        else:
            _show(entry, stale)
    if not waiting and not as_json:
        say("No submission is waiting.")


def deny(digest: Annotated[str, _Digest], db: Db = DEFAULT_DB, as_json: AsJson = False) -> None:
    """Refuse a parked submission."""
    _report(anyio.run(_settle, db, digest, False), as_json, wanted="rejected")


def _show(entry: Parked, stale: bool) -> None:
    say(f"{entry.digest[:_SHOWN]}  from {entry.requester}, {when(entry.at)}, for revision {entry.revision}")
    if stale:
        say("  STALE: what this touches has changed, so it can only be denied")
    for line in entry.changes:
        say(f"  {line}")
    if entry.authors:  # The plan shortens long values, and code must be read whole.
        say(f"  It authors behaviour ({'; '.join(entry.authors)}). In full:")
        for line in json.dumps(json.loads(entry.manifest.lstrip("\ufeff")), indent=2).splitlines():
            say(f"    {line}")
    say()


async def _waiting(db: Path) -> tuple[int, list[tuple[str, Parked]]]:
    async with open_ledger(db) as ledger:
        graph = await ledger.graph()
        paths = [node.path for node in graph.nodes if node.type == "submit"]
        return graph.revision, [
            (path, x) for path in paths for x in await ledger.scan(path, PARKED, limit=10_000)
        ]


async def _with_staleness(db: Path) -> list[tuple[Parked, bool]]:
    revision, waiting = await _waiting(db)
    if all(entry.revision == revision for _, entry in waiting):
        return [(entry, False) for _, entry in waiting]
    async with connect(db) as colony:
        return [
            (x, x.revision != revision and await colony.ask(path, Submit.is_stale, IsStale(x.ticket)))
            for path, x in waiting
        ]


async def _settle(db: Path, digest: str, approve: bool) -> Submitted:
    if len(digest) < _SHOWN:
        raise ColonyError(f"give at least {_SHOWN} characters of the digest; `colony approve` shows them")
    found = [(path, x.digest) for path, x in (await _waiting(db))[1] if x.digest.startswith(digest.lower())]
    if len({whole for _, whole in found}) > 1:
        raise ColonyError(f"several digests start with {digest}; `colony approve --json` has them whole")
    for path, whole in found:
        async with connect(db) as colony:
            if receipt := await colony.ask(path, Submit.settle, Settle(whole, approve)):
                return receipt
    raise ColonyError(f"no submission with the digest {digest} is waiting")


def _report(receipt: Submitted, as_json: bool, *, wanted: str) -> None:
    if as_json:
        say_json(receipt)
    if receipt.outcome != wanted:
        raise ColonyError(f"{receipt.error_code}: {receipt.details[0]['message']}")
    if not as_json:
        say(f"{'Committed' if wanted == 'committed' else 'Denied'} as mutation {receipt.id}.")
        for line in receipt.changes:
            say(f"  {line}")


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
