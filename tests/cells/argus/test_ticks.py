import anyio
import pytest

from cells.basic.llm import Prompt
from cells.basic.timer import Tick
from colony.llm import ModelError
from colony.testing import ScriptedModel, simulate
from tests.cells.argus.rig import GOAL, MINUTE, WINDOW, Rig, Worker, change, ending, rig, root

WATCH = {"id": "watch", "metric": "latency_p50", "direction": "observe", "cell": "worker", "enabled": 1}


async def test_the_template_ticks_at_start_and_on_its_period_and_loads_no_model(autojump_clock):
    model = ScriptedModel([])
    async with simulate(root="argus", model=model) as colony:
        await anyio.sleep(31 * MINUTE)
        receipts = await Rig(colony, model).receipts()
        assert [(x.tick, x.outcome) for x in receipts] == [(1, "idle"), (2, "idle"), (3, "idle")]
        assert [x.at - receipts[0].at for x in receipts] == pytest.approx([0, 900, 1800], abs=1)
        assert (model.loads, await colony.ledger.dead_letters()) == (0, [])
        assert (await colony.ledger.graph()).revision == 1


async def test_an_observed_goal_is_receipted_and_never_reaches_the_judge(autojump_clock):
    async with rig() as argus:
        observed = await argus.begin(WATCH)
        assert (observed.outcome, argus.model.loads) == ("observed", 0)
        [reading] = observed.readings
        assert (reading.cell, reading.value, reading.samples) == ("/worker", pytest.approx(1), 71)


async def test_observed_goals_are_read_in_the_same_tick_as_an_active_goal(autojump_clock):
    async with rig() as argus:
        applied = await argus.begin(WATCH, GOAL)
        assert (applied.goal, [x.goal for x in applied.readings]) == ("faster", ["watch", "faster"])


async def test_goals_go_to_the_judge_round_robin(autojump_clock):
    async with rig(lambda _: {"action": "no_action"}) as argus:
        first = await argus.begin(GOAL, GOAL | {"id": "other"})
        assert [first.goal, (await argus.tick()).goal, (await argus.tick()).goal] == [
            "faster",
            "other",
            "faster",
        ]


@pytest.mark.parametrize(
    ("goal", "params", "reason"),
    [
        (GOAL | {"min_samples": 500}, {}, "too_few_samples"),
        (GOAL | {"metric": "latency_p95"}, {}, "too_few_samples"),
        (WATCH | {"metric": "score.unheard_of"}, {}, "too_few_samples"),
        (GOAL, {"wired": False}, "no_edge"),
        (GOAL | {"cell": "load"}, {}, "no_edge"),
        (GOAL | {"cell": "/nobody"}, {}, "no_such_cell"),
        (WATCH | {"cell": "/argus/judge"}, {}, "no_such_cell"),
        (GOAL | {"quality_gate": "error_rate of argus/probe < 1%"}, {}, "no_such_cell"),
        (GOAL | {"quality_gate": "score.polite > 0"}, {}, "gate_unmeasured"),
        (GOAL, {"needs": 200}, "gate_failing"),
        (GOAL | {"quality_gate": "error_rate <= 1%"}, {}, "too_few_samples"),
        (GOAL | {"quality_gate": "latency_p99 <= 5"}, {}, "too_few_samples"),
        (GOAL | {"quality_gate": "score.correct >= 1"}, {}, "gate_unprovable"),
        (GOAL | {"quality_gate": "error_rate <= 2 * baseline"}, {}, "gate_unprovable"),
        (GOAL | {"quality_gate": "score.correct >= 0.9 * baseline"}, {"needs": 200}, "gate_unprovable"),
        (GOAL | {"quality_gate": "score.correct >= baseline - 2"}, {}, "gate_cannot_fail"),
        (GOAL | {"quality_gate": "score.correct <= 5"}, {}, "gate_cannot_fail"),
        (GOAL | {"metric": "score.correct of nobody"}, {}, "no_such_cell"),
    ],
)
async def test_a_goal_that_cannot_be_pursued_says_why(autojump_clock, goal, params, reason):
    async with rig(**params) as argus:
        assert ending(await argus.begin(goal)) == ("skipped", reason)
        assert argus.model.loads == 0


@pytest.mark.parametrize(
    ("answer", "rules", "expected"),
    [
        ({"action": "no_action", "why": "fine"}, [], ("no_action", "judge_declined")),
        ({"action": "propose", "why": "add a cache"}, [], ("proposed", "topology_idea")),
        (change(), [{"param": "absent"}], ("no_action", "no_step_left")),
        (ModelError("no memory"), [], ("skipped", "judge_failed")),
        ("not JSON", [], ("skipped", "judge_failed")),
        (change(None), [], ("skipped", "judge_failed")),
        ({"action": "change", "param": "effort", "value": 50}, [], ("refused", "no_revert_plan")),
        (change(revert_to=90), [], ("refused", "revert_plan_mismatch")),
        (change(100), [], ("refused", "no_change")),
        (change(49), [], ("refused", "step_too_large")),
        (change(80), [{"param": "effort", "max_step": 10}], ("refused", "step_too_large")),
        (change(50), [{"param": "effort", "min": 60}], ("refused", "out_of_bounds")),
        (change(150), [{"param": "effort", "max": 120}], ("refused", "out_of_bounds")),
        (change(50), [{"param": "effort", "choices": [60, 70]}], ("refused", "out_of_bounds")),
        (change(50), [{"param": "colour"}], ("refused", "out_of_bounds")),
        (change("50"), [], ("refused", "out_of_bounds")),
        (change(cell="/load"), [], ("refused", "no_edge")),
        (change(1, param="needs", revert_to=0), [], ("refused", "not_tunable")),
        (change(66), [], ("refused", "target_refused")),
        (change(50.5), [], ("refused", "target_refused")),
    ],
)
async def test_an_answer_that_starts_no_trial_changes_nothing(autojump_clock, answer, rules, expected):
    async with rig([answer]) as argus:
        await argus.begin(rules=rules)
        await anyio.sleep(3 * 60 * MINUTE)
        assert [ending(receipt) for receipt in await argus.receipts()] == [expected]
        graph = await argus.colony.ledger.graph()
        assert (graph.revision, [node for node in graph.nodes if node.tuned]) == (1, [])
        assert await argus.colony.ledger.dead_letters() == []


async def test_a_misspelt_rule_is_named(autojump_clock):
    async with rig() as argus:
        assert "did you mean 'effort'?" in (await argus.begin(rules=[{"param": "efort"}])).detail


async def test_a_slow_judge_is_cut_off_and_ticks_do_not_queue_for_it(autojump_clock):
    async with rig([change(), change()], thinks=100) as argus:
        await argus.load(budget={"judge_seconds": 30})
        await anyio.sleep(WINDOW)
        for _ in range(2):
            await argus.colony.tell("/argus", Tick())
        await anyio.sleep(MINUTE)
        assert [x.reason for x in await argus.receipts()] == ["judge_failed", "judge_busy"]
        assert len(argus.model.requests) == 1


async def test_the_judge_s_largest_budget_fits_its_lane(autojump_clock):
    async with rig([{"action": "no_action", "why": "fine"}]) as argus:
        assert ending(await argus.begin(budget={"judge_tokens": 4096})) == ("no_action", "judge_declined")


async def test_a_goal_disabled_while_the_judge_thinks_starts_no_trial(autojump_clock):
    async with rig(thinks=100) as argus:
        await argus.load()
        await anyio.sleep(WINDOW)
        await argus.colony.tell("/argus", Tick())
        await anyio.sleep(50)
        await argus.enable("faster", False)
        assert ending(await argus.after(MINUTE)) == ("refused", "goal_disabled")


async def test_a_tick_that_no_cell_finishes_still_leaves_a_receipt(autojump_clock):
    async with rig(lambda _: RuntimeError("a bug")) as argus:
        await argus.load()
        await anyio.sleep(WINDOW)
        await argus.colony.tell("/argus", Tick())
        lost = await argus.after(121 * MINUTE)
        assert (lost.tick, ending(lost), len(lost.acts)) == (1, ("skipped", "lost"), 1)


async def test_a_step_that_did_harm_is_not_offered_again_until_its_time_is_up(autojump_clock):
    document = root(needs=60)
    document["cells"]["argus"]["params"]["judge"]["retry_after"] = "2h"
    async with rig([change(), *[{"action": "no_action"}] * 2], document=document) as argus:
        await argus.begin(rules=[{"param": "effort"}])
        for _ in range(2):
            await anyio.sleep(90 * MINUTE)
            await argus.tick()
        offered = [x.json_schema["anyOf"][0]["properties"]["value"]["enum"] for x in argus.model.requests]
        assert offered == [[50, 75, 125, 150], [75, 125, 150], [50, 75, 125, 150]]


async def test_the_operators_acts_enter_the_chain_once(autojump_clock):
    async with rig() as argus:
        await argus.load(GOAL | {"enabled": False})
        await argus.enable("faster", True)
        await argus.enable("faster", True)
        first, second = await argus.tick(), await argus.tick()
        assert [act.did for act in first.acts] == ["loaded a charter: 1 goal, none enabled", "enabled faster"]
        assert second.acts == []


async def test_argus_works_wherever_it_is_mounted(autojump_clock):
    inner = root()
    inner["cells"]["tuner"] = inner["cells"].pop("argus")
    inner["edges"][-1] = {"from": "tuner", "to": "worker"}
    async with rig(document={"cells": {"team": inner}}) as argus:
        argus.path = "/team/tuner"
        await argus.begin(GOAL | {"cell": "worker", "quality_gate": "score.correct of worker > 0.5"})
        assert (await argus.after(2 * WINDOW)).outcome == "kept"
        assert await argus.effort("/team/worker") == 50


async def test_a_goal_that_fits_too_many_cells_asks_for_one(autojump_clock):
    document = root()
    document["cells"] |= {f"r{n}": {"type": "relay"} for n in range(31)}
    async with rig(document=document) as argus:
        await argus.load(WATCH | {"cell": None})
        assert ending(await argus.tick()) == ("skipped", "too_many_cells")


async def test_a_meter_that_cannot_ask_the_mutator_says_so(autojump_clock):
    async with rig() as argus:
        moved = {"match": {"name": "argus/mutator"}, "to": "argus/other"}
        await argus.colony.apply({"diff": {"move_nodes": [moved]}})
        assert ending(await argus.begin()) == ("skipped", "meter_failed")


async def test_seeds_that_do_not_fit_together_are_named_until_a_charter_is_loaded(autojump_clock):
    async with rig() as argus:
        seeds = {"target": "argus/charter", "table": "budget", "rows": [{"trial_minutes": 1}]}
        await argus.colony.apply({"diff": {"seed_rows": [seeds]}})
        skipped = await argus.tick()
        assert (skipped.reason, "can never finish" in skipped.detail) == ("bad_charter", True)
        assert (await argus.begin()).outcome == "applied"


async def test_a_window_that_the_quota_has_pruned_is_not_read_as_complete(autojump_clock, tmp_path):
    model = ScriptedModel([])
    async with simulate(tmp_path / "c.db", root=root(), cells=[Worker], quota=2 << 20) as colony:
        argus = Rig(colony, model)
        await argus.load(WATCH | {"min_samples": 1})
        await anyio.sleep(MINUTE)
        assert (await argus.tick()).outcome == "observed"
        for _ in range(150):
            await colony.tell("/argus", Prompt("x" * 20_000))
            await anyio.sleep(1)
        assert ending(await argus.tick()) == ("skipped", "window_pruned")
