"""List, approve and deny parked submissions from outside the colony, for the commands and the page."""

import json

from msgspec import Struct
from msgspec.structs import replace

from cells.change.messages import IsStale, Settle, Submitted
from cells.change.submit import CHECKED, PARKED, Parked, Submit
from colony import ColonyError, Ledger, Remote
from colony.views import GraphView

DIGEST_SHOWN = 16
"""The characters of a digest that are shown, and that must be typed."""
MAX_READ = 10_000


class Pending(Struct, frozen=True):
    path: str
    """The path of the submit cell that holds it."""
    entry: Parked
    is_unchanged: bool
    """The colony is at the revision that the plan was made for."""
    stale: bool | None
    """None if nobody has checked since the colony last changed."""


async def read_parked(
    ledger: Ledger, graph: GraphView, *, after: int | None = None, limit: int = MAX_READ
) -> list[Pending]:
    """Return the oldest that follow the ticket `after`. It sends no message."""
    found = []
    for path in (node.path for node in graph.nodes if node.type == "submit"):
        entries = await ledger.scan(path, PARKED, after=after, limit=limit)
        checks = await ledger.scan(path, CHECKED, after=after, limit=limit) if entries else []
        known = {x.ticket: x.stale for x in checks if x.revision == graph.revision}
        for x in entries:
            is_unchanged = x.revision == graph.revision
            stale = False if is_unchanged else x.effect is None or known.get(x.ticket)
            found.append(Pending(path, x, is_unchanged, stale))
    return sorted(found, key=lambda x: x.entry.ticket)[:limit]


async def check_staleness(colony: Remote, pending: Pending) -> bool:
    """Return whether it is stale. Only a new preview can tell, once the colony has changed."""
    if pending.is_unchanged:
        return False
    return await colony.ask(pending.path, Submit.is_stale, IsStale(pending.entry.ticket))


async def settle(colony: Remote, ledger: Ledger, decision: Settle) -> Submitted:
    """Approve or deny a submission. The decision's digest may be a prefix."""
    prefix = decision.digest
    if len(prefix) < DIGEST_SHOWN:
        raise ColonyError(
            f"give at least {DIGEST_SHOWN} characters of the digest; `colony approve` shows them"
        )
    parked = await read_parked(ledger, await ledger.graph())
    found = [x for x in parked if x.entry.digest.startswith(prefix.lower())]
    found = [x for x in found if decision.ticket in (None, x.entry.ticket)]
    if len({x.entry.digest for x in found}) > 1:
        raise ColonyError(f"several digests start with {prefix}; `colony approve --json` has them whole")
    for x in found:
        if receipt := await colony.ask(x.path, Submit.settle, replace(decision, digest=x.entry.digest)):
            return receipt
    ticket = "" if decision.ticket is None else f" and the ticket {decision.ticket}"
    raise ColonyError(f"no submission with the digest {prefix}{ticket} is waiting")


def outcome_of(receipt: Submitted, decision: Settle) -> str:
    """Say what was done, or raise `ColonyError` if that is not what the operator wanted."""
    if receipt.outcome != ("committed" if decision.approve else "rejected"):
        raise ColonyError(f"{receipt.error_code}: {receipt.details[0]['message']}")
    return f"{'Committed' if decision.approve else 'Denied'} as mutation {receipt.id}."


def manifest_of(entry: Parked) -> str:
    return json.dumps(json.loads(entry.manifest.lstrip("\ufeff")), indent=2)
