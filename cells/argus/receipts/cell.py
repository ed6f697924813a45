"""The receipts cell: the only writer of the hash chain. It also gives the judge a goal's past receipts."""

from msgspec import Struct

from cells.argus.messages import Cycle, Entry, Opened, ReceiptFinding, require_sender
from cells.argus.receipts.chain import HEAD, RECEIPTS, ArgusReceipt, ChainHead, next_receipt
from colony import Cell, Context, Message, State, Table, handler

TRIALS_REMEMBERED = 64
OTHERS_REMEMBERED = 2
HALF_TICK_TIMEOUT = 3600.0


class Recall(Message):
    """Ask for the latest receipts that decided something about a goal, oldest first."""

    goal: str


class _Overdue(Message):
    cycle: Cycle
    last_chance: bool


class GoalReceiptIndex(Struct, frozen=True):
    """The numbers of a goal's latest receipts."""

    goal: str
    trials: list[int] = []
    """The receipts that are evidence about a tried value."""
    others: list[int] = []
    latest: int = 0


class _ReceiptsState(State):
    head: ChainHead = ChainHead()


RECEIPT_INDEX = Table("memory", GoalReceiptIndex, key="goal")


class Receipts(Cell):
    """Keeps one hash-chained receipt for every tick of argus."""

    guarded = True

    @handler
    async def record(self, entry: Entry, ctx: Context[_ReceiptsState]) -> None:
        require_sender(ctx, "charter", "meter", "judge", "mutator")
        if entry.cycle:
            ctx.unschedule(str(entry.cycle.tick))
        seq = _append(ctx, entry)
        if entry.goal is None:
            return
        known = await ctx.table(RECEIPT_INDEX).get(entry.goal) or GoalReceiptIndex(entry.goal)
        trials, others = known.trials, known.others
        if entry.outcome in ("kept", "reverted") or entry.finding.reason in ("rehearsal", "target_refused"):
            trials = [*trials, seq][-TRIALS_REMEMBERED:]
        elif entry.outcome not in ("skipped", "applied"):
            others = [*others, seq][-OTHERS_REMEMBERED:]
        ctx.table(RECEIPT_INDEX).put(GoalReceiptIndex(entry.goal, trials, others, seq))

    @handler
    async def recall(self, recall: Recall, ctx: Context[_ReceiptsState]) -> list[ArgusReceipt]:
        known = await ctx.table(RECEIPT_INDEX).get(recall.goal) or GoalReceiptIndex(recall.goal)
        found = [await ctx.table(RECEIPTS).get(seq) for seq in sorted(known.trials + known.others)]
        return [receipt for receipt in found if receipt]

    @handler
    async def opened(self, opened: Opened, ctx: Context[_ReceiptsState]) -> None:
        require_sender(ctx, "charter")
        ctx.schedule(_Overdue(opened.cycle, False), after=HALF_TICK_TIMEOUT, key=str(opened.cycle.tick))

    @handler
    async def _overdue(self, overdue: _Overdue, ctx: Context[_ReceiptsState]) -> None:
        # The timeout has two halves, since the first may have passed while the colony was down.
        if not overdue.last_chance:
            ctx.schedule(_Overdue(overdue.cycle, True), after=HALF_TICK_TIMEOUT, key=str(overdue.cycle.tick))
            return
        finding = ReceiptFinding("lost", "no cell finished this tick; see `colony dead-letters`")
        _append(ctx, Entry("skipped", finding, overdue.cycle))


def _append(ctx: Context[_ReceiptsState], entry: Entry) -> int:
    receipt = next_receipt(ctx.state.head, ctx.now(), entry)
    ctx.state.head = ChainHead(receipt.seq, receipt.hash)
    ctx.table(RECEIPTS).put(receipt)
    ctx.table(HEAD).put(ctx.state.head)
    return receipt.seq
