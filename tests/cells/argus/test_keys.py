import anyio
import pytest

from cells.basic.timer import Tick
from colony import Cell, Context, Message, State, handler
from tests.cells.argus.rig import MINUTE, WINDOW, ending, rig, root


class Task(Message):
    customer: int


class Count(State):
    count: int = 0


class Spread(Cell):
    emits = (Task,)

    @handler
    async def spread(self, _: Tick, ctx: Context[Count]) -> None:
        ctx.state.count += 1
        for customer in 0, ctx.state.count:  # One key that stays in memory, and a new one.
            ctx.emit(Task(customer))


class Keyed(Cell):
    effort: int = 100
    needs: int = 0

    keyed_by = "customer"
    tunable = ("effort",)

    @handler
    async def work(self, _: Task, ctx: Context[Count]) -> None:
        await anyio.sleep(self.effort / 100)
        ctx.state.count += 1
        ctx.score("correct", self.effort >= self.needs)


def keyed(**params):
    document = root()
    document["cells"] |= {"spread": {"type": "Spread"}, "worker": {"type": "Keyed", "params": params}}
    document["edges"][:1] = [{"from": "load", "to": "spread"}, {"from": "spread", "to": "worker"}]
    return rig(document=document, cells=(Spread, Keyed))


async def test_a_param_is_tuned_for_all_keys_from_the_stats_of_all(autojump_clock):
    async with keyed() as argus:
        await anyio.sleep(7)  # So that no turn is under way when a block ends.
        assert ending(await argus.begin()) == ("applied", "trial_started")
        kept = await argus.after(WINDOW + 2 * MINUTE)
        assert ending(kept) == ("kept", "improved")
        assert (kept.effect.low_pct, kept.effect.high_pct) == pytest.approx((-50, -50), abs=0.01)
        ledger = argus.colony.ledger
        ticks = (await ledger.stats("/spread")).turns
        assert (await ledger.stats("/worker")).turns == pytest.approx(2 * ticks, abs=2)
        assert (await ledger.key("/worker", 0)).state["count"] == pytest.approx(ticks, abs=1)
        assert (await argus.effort(), await ledger.dead_letters()) == (50, [])


async def test_turns_that_run_on_into_the_next_block_understate_the_gain(autojump_clock):
    async with keyed() as argus:
        await argus.begin()
        kept = await argus.after(WINDOW + 2 * MINUTE)
        assert ending(kept) == ("kept", "improved") and -50 < kept.effect.pct < 0


async def test_a_failed_gate_reverts_it_for_all_keys(autojump_clock):
    async with keyed(needs=60) as argus:
        await argus.begin()
        assert ending(await argus.after(WINDOW * 2 / 3)) == ("reverted", "quality_gate")
        assert await argus.effort() == 100
