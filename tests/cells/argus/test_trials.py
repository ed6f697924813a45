import itertools

import anyio
import pytest

from cells.basic.timer import Tick
from colony import Tune
from colony.llm import ModelError
from colony.testing import EPOCH, Crash
from tests.cells.argus.rig import GOAL, MINUTE, WINDOW, WIRE, change, ending, rig, root
from tests.cells.clock import set_clock

TRIAL = WINDOW + 2 * MINUTE
INTERRUPTED = "reverted", "interrupted"
REMOVE_ARGUS = {"diff": {"remove_nodes": [{"match": {"name": "argus"}}]}}


async def test_a_true_gain_is_kept_with_its_effect_and_no_mutation(autojump_clock):
    async with rig() as argus:
        applied = await argus.begin()
        kept = await argus.after(TRIAL)
        assert ending(applied) == ("applied", "trial_started")
        assert ending(kept) == ("kept", "improved")
        assert (kept.trial, kept.change.old, kept.change.new) == (applied.tick, 100, 50)
        effect = kept.effect
        assert (effect.low_pct, effect.pct, effect.high_pct) == pytest.approx((-50, -50, -50), abs=0.01)
        assert await argus.effort() == 50
        assert (await argus.colony.ledger.graph()).revision == 1
        assert await argus.colony.ledger.dead_letters() == []


@pytest.mark.parametrize(
    ("answer", "goal", "reason"),
    [
        (change(5, param="colour", revert_to=10), {}, "no_effect"),
        (change(95), {"min_delta_pct": 10}, "gain_too_small"),
    ],
)
async def test_a_change_that_is_not_proven_is_reverted(autojump_clock, answer, goal, reason):
    async with rig([answer]) as argus:
        await argus.begin(GOAL | goal)
        reverted = await argus.after(TRIAL)
        assert ending(reverted) == ("reverted", reason)
        assert reverted.effect.samples >= 70
        assert not any(node.tuned for node in (await argus.colony.ledger.graph()).nodes)


@pytest.mark.parametrize(("answer", "goal"), [(change(150), {}), (change(50), {"direction": "higher"})])
async def test_a_clearly_worse_value_is_gone_within_a_third_of_the_window(autojump_clock, answer, goal):
    async with rig([answer]) as argus:
        await argus.begin(GOAL | goal)
        reverted = await argus.after(WINDOW / 3)
        assert ending(reverted) == ("reverted", "worse")
        assert abs(reverted.effect.pct) == pytest.approx(50)
        assert await argus.effort() == 100


async def test_a_trial_goes_on_until_its_samples_show_the_gate(autojump_clock):
    async with rig() as argus:
        await argus.begin(GOAL | {"quality_gate": "score.correct >= 0.9"})
        assert (await argus.after(TRIAL)).outcome == "applied"  # 36 right answers do not show 90%.
        kept = await argus.after(WINDOW)
        [gate] = kept.gates
        assert (kept.outcome, gate.state, gate.old, gate.new) == ("kept", "holds", 1, 1)
        assert 0.9 < gate.low < 0.95 and "the gate score.correct >= 0.9 held: 1 (0.92" in kept.detail


async def test_a_gate_that_the_samples_cannot_show_says_how_many_it_would_take(autojump_clock):
    async with rig() as argus:
        await argus.begin(GOAL | {"quality_gate": "score.correct >= 0.97 * baseline"})
        reverted = await argus.after(4 * WINDOW + MINUTE)
        assert ending(reverted) == ("reverted", "gate_undecided")
        assert reverted.gates[0].needed == 190  # 0.97 ** 188 is a third of 1%.
        assert "it would take about 190" in reverted.detail
        assert await argus.effort() == 100


async def test_a_failed_gate_reverts_before_the_trial_is_over(autojump_clock):
    async with rig(needs=60) as argus:
        await argus.begin()
        assert ending(await argus.after(WINDOW * 2 / 3)) == ("reverted", "quality_gate")
        assert await argus.effort() == 100


async def test_a_target_that_crashes_under_the_new_value_gets_the_old_one_back(autojump_clock):
    async with rig(floor=60) as argus:
        await argus.begin()
        assert ending(await argus.after(2 * MINUTE)) == ("reverted", "target_failed")
        assert await argus.effort() == 100


async def test_a_trial_whose_traffic_stops_is_reverted_within_its_budget(autojump_clock):
    async with rig() as argus:
        await argus.begin(budget={"trial_minutes": 30})
        await argus.colony.apply({"diff": {"remove_nodes": [{"match": {"name": "load"}}]}})
        assert (await argus.after(29 * MINUTE)).outcome == "applied"
        assert ending(await argus.after(2 * MINUTE)) == ("reverted", "out_of_time")
        assert await argus.effort() == 100


async def test_one_trial_runs_at_a_time_and_the_next_waits_for_fresh_samples(autojump_clock):
    async with rig([change(), change(25, revert_to=50)]) as argus:
        await argus.begin()
        assert ending(await argus.tick()) == ("skipped", "trial_running")
        await argus.after(TRIAL)
        assert ending(await argus.tick()) == ("skipped", "too_few_samples")
        await argus.after(WINDOW / 2)
        second = await argus.tick()
        assert (second.outcome, second.readings[0].value) == ("applied", pytest.approx(0.5, abs=1e-4))
        assert "kept: effort 100 to 50 (improved, -50%)" in argus.model.requests[1].messages[-1].content
        assert [receipt.tick for receipt in await argus.receipts()] == [1, 2, None, 3, 4]


async def test_disabling_the_goal_reverts_at_once(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(50)
        await argus.enable("faster", False)
        assert ending(await argus.after(1)) == ("reverted", "goal_disabled")
        assert await argus.effort() == 100


@pytest.mark.parametrize(
    ("goal", "rules", "reason"),
    [
        (GOAL | {"id": "another"}, [], "goal_disabled"),
        (GOAL | {"min_delta_pct": 7}, [], "goal_changed"),
        (GOAL, [{"param": "effort", "min": 60}], "out_of_bounds"),
    ],
)
async def test_a_charter_that_no_longer_covers_the_trial_reverts_it(autojump_clock, goal, rules, reason):
    async with rig() as argus:
        await argus.begin()
        await argus.load(goal, rules=rules)
        assert ending(await argus.after(2)) == ("reverted", reason)


@pytest.mark.parametrize(("showing", "wanted"), [(50, 80), (100, 80), (50, 50), (100, 50), (50, 100)])
async def test_an_operators_edit_in_mid_trial_wins(autojump_clock, showing, wanted):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(showing)
        await argus.edit(effort=wanted)
        reverted = await argus.after(TRIAL)
        assert ending(reverted) == ("reverted", "operator_edit")
        assert "the operator's value of effort stands" in reverted.detail
        assert await argus.effort() == wanted


@pytest.mark.parametrize(("showing", "wanted"), [(50, 80), (100, 80), (100, 50)])
async def test_an_operators_own_update_in_mid_trial_wins(autojump_clock, showing, wanted):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(showing)
        await argus.colony.tell("/worker", Tune({"effort": wanted}))
        assert ending(await argus.after(TRIAL)) == ("reverted", "operator_edit")
        assert await argus.effort() == wanted


async def test_an_edit_of_another_param_spoils_the_trial_and_the_old_value_returns(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(50)
        await argus.edit(name="renamed")
        assert ending(await argus.after(MINUTE)) == ("reverted", "operator_edit")
        assert await argus.effort() == 100


async def test_a_target_that_is_moved_in_mid_trial_gets_its_old_value_back(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(50)
        await argus.colony.apply({"diff": {"move_nodes": [{"match": {"name": "worker"}, "to": "moved"}]}})
        assert (await argus.after(MINUTE)).outcome == "reverted"
        assert await argus.effort("/moved") == 100


async def test_removing_argus_in_mid_trial_brings_back_the_old_value(autojump_clock):
    async with rig([change(50, revert_to=80)]) as argus:
        await argus.colony.tell("/worker", Tune({"effort": 80}))
        await argus.begin()
        await argus.until_effort(50)
        receipt = await argus.colony.apply(REMOVE_ARGUS)
        assert "undo the provisional value of effort in /worker" in receipt.changes
        assert await argus.effort() == 80


async def test_taking_argus_out_of_the_file_in_mid_trial_brings_back_the_old_value(autojump_clock, tmp_path):
    async with rig(db=tmp_path / "c.db") as argus:
        await argus.begin()
        await argus.until_effort(50)
    without = root(wired=False)
    del without["cells"]["argus"]
    async with rig(db=tmp_path / "c.db", document=without) as argus:
        assert await argus.effort() == 100


@pytest.mark.parametrize("seed", [1, 2, 3, 4])  # The last block has the new value, or the old.
async def test_a_kept_value_stays_when_argus_is_removed(autojump_clock, seed):
    document = root()
    document["cells"]["argus"]["params"]["probe"]["seed"] = seed
    async with rig(document=document) as argus:
        await argus.begin()
        assert (await argus.after(TRIAL)).outcome == "kept"
        await argus.colony.apply(REMOVE_ARGUS)
        assert await argus.effort() == 50


async def test_a_revert_that_cannot_be_delivered_stays_pending_and_gets_no_receipt(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(50)
        await argus.colony.apply({"diff": {"remove_edges": [{"match": WIRE}]}})
        await argus.after(5 * MINUTE)
        assert ending(await argus.tick()) == ("skipped", "revert_pending")
        await argus.colony.apply({"diff": {"add_edges": [WIRE]}})
        assert ending(await argus.after(10 * MINUTE)) == ("reverted", "no_acknowledgement")
        assert await argus.effort() == 100


async def test_a_revert_that_the_target_refuses_stays_pending_until_the_operator_sets_the_param(
    autojump_clock,
):
    async with rig([change(60, revert_to=80)], effort=40, ceiling=90) as argus:
        await argus.colony.tell("/worker", Tune({"effort": 80}))
        await argus.begin()
        await argus.until_effort(60)
        await argus.edit(effort=40, ceiling=70)
        await argus.after(5 * MINUTE)
        assert ending(await argus.tick()) == ("skipped", "revert_pending")
        await argus.edit(effort=45, ceiling=70)
        assert ending(await argus.after(10 * MINUTE)) == ("reverted", "operator_edit")
        assert await argus.effort() == 45


async def test_an_update_queued_behind_a_long_turn_is_followed_by_its_revert(autojump_clock):
    async with rig([change(3000, revert_to=4000)], effort=4000) as argus:  # Its mail piles up.
        await argus.load(GOAL | {"min_samples": 24})
        await anyio.sleep(WINDOW)
        await argus.colony.tell("/argus", Tick())
        # The update times out after a minute, and its revert after another.
        assert ending(await argus.after(2 * MINUTE + 1)) == ("refused", "no_acknowledgement")
        await argus.colony.apply({"diff": {"remove_nodes": [{"match": {"name": "load"}}]}})
        assert ending(await argus.after(4 * WINDOW)) == ("reverted", "no_acknowledgement")
        assert await argus.effort() == 4000
        assert (await argus.colony.ledger.stats("/worker")).failures == 0  # Stale reverts are not its fault.


async def test_the_probe_fails_closed_when_it_cannot_measure(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(50)
        mute = {"match": {"name": "argus/charter"}, "with": {"template": "relay"}}
        await argus.colony.apply({"diff": {"replace_nodes": [mute]}})
        assert ending(await argus.after(MINUTE)) == ("reverted", "probe_failed")
        assert await argus.effort() == 100


async def test_a_trial_ends_even_if_the_probe_is_gone(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(50)
        await argus.colony.apply({"diff": {"remove_nodes": [{"match": {"name": "argus/probe"}}]}})
        assert ending(await argus.after(5 * WINDOW)) == ("reverted", "probe_failed")
        assert await argus.effort() == 100


async def test_a_crash_at_any_commit_leaves_the_old_value_or_a_kept_receipt(autojump_clock, tmp_path):
    async with rig(db=tmp_path / "before.db") as argus:
        await argus.load()
        await anyio.sleep(WINDOW)
    interrupted = 0
    for commits in itertools.chain(range(1, 30), itertools.count(30, 67)):
        db = tmp_path / f"{commits}.db"
        db.write_bytes((tmp_path / "before.db").read_bytes())
        try:
            async with rig(db=db, crash_after=commits) as argus:
                await argus.colony.tell("/argus", Tick())
                await anyio.sleep(TRIAL)
        except Crash:
            crashed = EPOCH + anyio.current_time()
        else:
            break
        await anyio.sleep(1)
        async with rig([ModelError("gone")], db=db) as argus:
            await anyio.sleep(10)
            receipts = await argus.receipts()
            if any(receipt.outcome == "applied" and receipt.at <= crashed for receipt in receipts):
                assert [ending(x) for x in receipts[1:]] in ([INTERRUPTED], [("kept", "improved")])
                interrupted += ending(receipts[1]) == INTERRUPTED
            await argus.enable("faster", False)  # Ends a trial that began after the crash.
            await anyio.sleep(10)
            outcomes = [receipt.outcome for receipt in await argus.receipts()]
            assert await argus.effort() == (50 if "kept" in outcomes else 100)
    assert interrupted > 10


async def test_a_trial_is_reverted_if_the_clock_goes_back_and_the_next_can_begin(autojump_clock, monkeypatch):
    set_clock(monkeypatch, ahead=365 * 86400)
    async with rig([change(), change(70)]) as argus:
        await argus.begin()
        set_clock(monkeypatch, ahead=0)
        assert ending(await argus.after(2 * MINUTE)) == INTERRUPTED
        assert await argus.effort() == 100
        assert ending(await argus.begin()) == ("applied", "trial_started")
