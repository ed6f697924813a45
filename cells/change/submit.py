"""The one shipped cell that may be wired to the door.

A turn here asks the broker at most once and the door at most once. Both replies are on record, so a turn
that is tried again after a crash gets the receipt of the change that it made, and makes no second one.
"""

import logging
from contextlib import suppress

from msgspec import Struct

from cells.change.broker import Broker, MayChange, Ruling, denial
from cells.change.messages import Settle, Submission, Submitted, digest_of
from cells.change.policy import OUTSIDE
from colony import Cell, Context, Proposal, Table, Undeliverable, handler
from colony.views import Fault, Preview

logger = logging.getLogger("colony")

MAX_MANIFEST_BYTES = 1 << 20
MAX_PATH_BYTES = 1 << 20
MAX_PARKED_A_REQUESTER = 20
_MAX_AUTHORS_LISTED = 100


class Parked(Struct, frozen=True):
    ticket: int
    at: float
    requester: str
    digest: str
    revision: int
    manifest: str
    changes: tuple[str, ...]
    authors: tuple[str, ...]


PARKED = Table("parked", Parked, key="ticket")


class Submit(Cell):
    """Takes cells' manifests to the door, if their digest holds and the broker permits."""

    broker: str = "broker"
    """The broker's path. With no leading `/` it is in the same hive."""

    emits = (Proposal,)
    guarded = True

    @handler
    async def submit(self, submission: Submission, ctx: Context[None]) -> Submitted:
        manifest, requester = submission.manifest, ctx.sender or OUTSIDE
        if len(manifest.encode()) > MAX_MANIFEST_BYTES:
            limit = _fault(
                "limit_exceeded", f"a submitted manifest may take at most {MAX_MANIFEST_BYTES:,} bytes"
            )
            return await _propose(
                ctx, requester, manifest[: MAX_MANIFEST_BYTES // 4], submission.digest, limit
            )
        if (digest := digest_of(manifest)) != submission.digest.lower():
            why = f"the manifest's SHA-256 is {digest}, and the digest given is {submission.digest!r:.80}"
            return await _propose(
                ctx, requester, manifest, submission.digest, _fault("manifest_digest_mismatch", why)
            )
        preview = await ctx.preview(manifest)
        ruling = await self._ask_broker(requester, preview, ctx)
        # The broker speaks first: one who may change nothing learns nothing from the door.
        refusal = (ruling.refusal,) if ruling.refusal else preview.receipt.details
        if ruling.verdict == "ask" and not refusal:
            changes, authors = preview.receipt.changes, preview.authors[:_MAX_AUTHORS_LISTED]
            entry = Parked(
                ctx.envelope.id, ctx.now(), requester, digest, ruling.revision, manifest, changes, authors
            )
            return await _park(ctx, entry)
        return await _propose(ctx, requester, manifest, digest, *refusal, base=ruling.revision)

    async def _ask_broker(self, requester: str, preview: Preview, ctx: Context[None]) -> Ruling:
        touches = preview.touches
        question = MayChange(
            requester, touches, preview.authors[:_MAX_AUTHORS_LISTED], preview.receipt.revision
        )
        if sum(len(path.encode()) for path in touches) > MAX_PATH_BYTES:
            why = f"the paths that a submission touches may take {MAX_PATH_BYTES:,} bytes in all"
            return denial(question, "limit_exceeded", why)
        try:
            return await ctx.ask(self.broker, Broker.rule, question)
        except Undeliverable as error:
            return denial(question, "requester_not_permitted", f"no broker answered: {error.detail[-400:]}")

    @handler
    async def settle(self, word: Settle, ctx: Context[None]) -> Submitted | None:
        """Return None if no such submission is parked."""
        if ctx.sender is not None:
            raise PermissionError(f"only the operator may approve or deny, and this came from {ctx.sender}")
        async for entry in ctx.table(PARKED):
            if entry.digest == word.digest:
                ctx.table(PARKED).delete(entry.ticket)
                no = () if word.approve else (_fault("requester_not_permitted", "the operator denied this"),)
                return await _propose(
                    ctx, entry.requester, entry.manifest, entry.digest, *no, base=entry.revision
                )
        return None


async def _park(ctx: Context[None], entry: Parked) -> Submitted:
    table, others = ctx.table(PARKED), 0
    async for earlier in table:
        if (earlier.requester, earlier.digest) == (entry.requester, entry.digest):
            # Never renewed in place: the operator may be about to approve what it did at its own revision.
            why = f"this waits for the operator already, as of revision {earlier.revision}"
            return await _propose(
                ctx, entry.requester, entry.manifest, entry.digest, _fault("naming_collision", why)
            )
        others += earlier.requester == entry.requester
    if others >= MAX_PARKED_A_REQUESTER:
        why = f"{entry.requester} has {others} submissions waiting for the operator, which is the limit"
        return await _propose(
            ctx, entry.requester, entry.manifest, entry.digest, _fault("limit_exceeded", why)
        )
    table.put(entry)
    logger.warning(
        "%s asks for a change; `colony approve` shows it as %s", entry.requester, entry.digest[:16]
    )
    return _told(
        ctx, entry.requester, Submitted(entry.digest, "parked", entry.revision, changes=entry.changes)
    )


async def _propose(
    ctx: Context[None], requester: str, manifest: str, digest: str, *refusal: Fault, base: int | None = None
) -> Submitted:
    got = await ctx.propose(Proposal(manifest, requester, base, refusal))
    receipt = Submitted(
        digest[:64], got.outcome, got.revision, got.id, got.error_code, got.details, got.changes
    )
    return _told(ctx, requester, receipt)


def _told(ctx: Context[None], requester: str, receipt: Submitted) -> Submitted:
    if requester != OUTSIDE:
        with suppress(Undeliverable):  # It is gone, or wants no receipt. The mutation log has it.
            ctx.tell(requester, receipt)
    return receipt


def _fault(code: str, message: str) -> Fault:
    return Fault(code=code, place="", message=message)
