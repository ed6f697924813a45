"""The `submit` cell, the only shipped cell that may be wired to the door.

A turn here asks the broker at most once and the door at most once. Both replies are on record, so a turn
that is tried again after a crash gets the receipt of the change that it made, and makes no second one.

The broker rules on a preview, and the operator approves one. The door commits only if its own plan has that
preview's digest, so other changes may come in between.
"""

import logging
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from cells.change.broker import Broker, BrokerRuling, MayChange, denial
from cells.change.messages import IsStale, Settle, Submission, Submitted, digest_of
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
    effect: str | None = None
    """The preview's digest. An older row that has none is valid only at its own revision."""

    def is_stale(self, now: Preview) -> bool:
        return now.receipt.revision != self.revision if self.effect is None else now.effect != self.effect


class Checked(Struct, frozen=True):
    """The latest answer to `IsStale`, for readers that send no message."""

    ticket: int
    revision: int
    stale: bool


PARKED = Table("parked", Parked, key="ticket")
CHECKED = Table("checked", Checked, key="ticket")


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
        preview = await _preview(ctx, manifest)
        ruling = await self._ask_broker(requester, preview, ctx)
        # The broker's refusal comes first, so a requester with no permission never sees the door's errors.
        refusal = (ruling.refusal,) if ruling.refusal else preview.receipt.details
        if ruling.verdict == "ask" and not refusal:
            shown = preview.receipt.changes, preview.authors, preview.effect
            entry = Parked(ctx.envelope.id, ctx.now(), requester, digest, ruling.revision, manifest, *shown)
            return await _park(ctx, entry)
        return await _propose(ctx, requester, manifest, digest, *refusal, ruled_on=preview)

    async def _ask_broker(self, requester: str, preview: Preview, ctx: Context[None]) -> BrokerRuling:
        touches = preview.touches
        question = MayChange(requester, touches, preview.authors, preview.receipt.revision)
        if sum(len(path.encode()) for path in touches) > MAX_PATH_BYTES:
            why = f"the paths that a submission touches may take {MAX_PATH_BYTES:,} bytes in all"
            return denial(question, "limit_exceeded", why)
        try:
            ruling = await ctx.ask(self.broker, Broker.rule, question)
        except Undeliverable as error:
            return denial(question, "requester_not_permitted", f"no broker answered: {error.detail[-400:]}")
        if ruling.revision != question.revision:  # A recorded reply, to a question about another preview.
            return denial(question, "stale_revision", "the colony has changed since the broker ruled on this")
        return ruling

    @handler
    async def settle(self, decision: Settle, ctx: Context[None]) -> Submitted | None:
        """Return None if no such submission is parked."""
        _require_operator(ctx)
        async for entry in ctx.table(PARKED):
            if entry.digest == decision.digest and decision.ticket in (None, entry.ticket):
                ctx.table(PARKED).delete(entry.ticket)
                ctx.table(CHECKED).delete(entry.ticket)
                if decision.approve:
                    return await self._approve(entry, ctx)
                denied = _fault("requester_not_permitted", "the operator denied this")
                return await _propose(ctx, entry.requester, entry.manifest, entry.digest, denied)
        return None

    async def _approve(self, entry: Parked, ctx: Context[None]) -> Submitted:
        preview = await _preview(ctx, entry.manifest)
        refusal = preview.receipt.details
        # At the same revision the cause of a refusal is elsewhere, such as a variable that is not set.
        if entry.is_stale(preview) and not (refusal and preview.receipt.revision == entry.revision):
            why = f"what this touches has changed since revision {entry.revision}; submit it again"
            refusal = _fault("stale_revision", why), *refusal
        # The policy may have been edited while this waited.
        if not refusal and (denied := (await self._ask_broker(entry.requester, preview, ctx)).refusal):
            refusal = (denied,)
        return await _propose(ctx, entry.requester, entry.manifest, entry.digest, *refusal, ruled_on=preview)

    @handler
    async def is_stale(self, question: IsStale, ctx: Context[None]) -> bool:
        """A submission that is no longer parked counts as stale."""
        _require_operator(ctx)
        if (entry := await ctx.table(PARKED).get(question.ticket)) is None:
            return True
        preview = await _preview(ctx, entry.manifest)
        ctx.table(CHECKED).put(Checked(entry.ticket, preview.receipt.revision, entry.is_stale(preview)))
        return entry.is_stale(preview)


def _require_operator(ctx: Context[None]) -> None:
    if ctx.sender is not None:
        raise ValueError(f"only the operator deals with parked submissions, and this came from {ctx.sender}")


async def _preview(ctx: Context[None], manifest: str) -> Preview:
    async def bounded(manifest: str) -> Preview:
        """Keep only as many paths as it takes to see that there are too many."""
        whole = await ctx.preview(manifest)
        fitting = bisect_right(list(accumulate(len(path.encode()) for path in whole.touches)), MAX_PATH_BYTES)
        return replace(
            whole, touches=whole.touches[: fitting + 1], authors=whole.authors[:_MAX_AUTHORS_LISTED]
        )

    return await ctx.step("preview", bounded, manifest)


async def _park(ctx: Context[None], entry: Parked) -> Submitted:
    table, others = ctx.table(PARKED), 0
    async for earlier in table:
        if (earlier.requester, earlier.digest) == (entry.requester, entry.digest):
            # Do not replace the entry: the operator may be about to approve its earlier plan.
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
    return _send_receipt(
        ctx, entry.requester, Submitted(entry.digest, "parked", entry.revision, changes=entry.changes)
    )


async def _propose(
    ctx: Context[None],
    requester: str,
    manifest: str,
    digest: str,
    *refusal: Fault,
    ruled_on: Preview | None = None,
) -> Submitted:
    effect, guarded = (ruled_on.effect, ruled_on.guarded) if ruled_on else (None, None)
    got = await ctx.propose(Proposal(manifest, requester, refusal=refusal, effect=effect, guarded=guarded))
    receipt = Submitted(
        digest[:64], got.outcome, got.revision, got.id, got.error_code, got.details, got.changes
    )
    return _send_receipt(ctx, requester, receipt)


def _send_receipt(ctx: Context[None], requester: str, receipt: Submitted) -> Submitted:
    if requester != OUTSIDE:
        with suppress(Undeliverable):  # It is gone, or handles no receipts. The mutation log has the result.
            ctx.tell(requester, receipt)
    return receipt


def _fault(code: str, message: str) -> Fault:
    return Fault(code=code, place="", message=message)
