import math
import random
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from benchmarks.argus.search import Run, by_random_step, by_search, median_arrival, meets_target, run
from cells.argus.charter_schema import Charter, Goal, Rule
from cells.argus.judge.search import suggest
from cells.argus.messages import Baseline, Case, Cycle, Effect, GateResult, GoalReading, ParamChange
from cells.argus.metrics import Prices
from cells.argus.mutator.change_validation import why_refused
from cells.argus.receipts.chain import ArgusReceipt

GATE = "score.correct >= 0.9"


def case(params, rules=(), **goal):
    goal = Goal(**{"id": "g", "metric": "latency_mean", "direction": "lower", "enabled": True, **goal})
    baseline = Baseline(GoalReading("g", "/w", goal.metric, 1, 100), 0, Prices())
    return Case(Cycle(1), 0, Charter(goals=[goal], rules=list(rules)), goal, baseline, params)


def receipt(reason, changes, pct=None, *, width=3, cell="/w", metric="latency_mean", **more):
    outcome = {"improved": "kept", "target_refused": "refused", "rehearsal": "refused"}.get(
        reason, "reverted"
    )
    first, *also = (ParamChange(cell, param, *values) for param, values in changes.items())
    effect = (
        None if pct is None else Effect(metric, 1, 1 + pct / 100, pct, pct - width, pct + width, 0.99, 500)
    )
    blank = {"seq": 1, "at": 0, "tick": None, "detail": "", "prev": "", "hash": ""}
    return ArgusReceipt(
        outcome=outcome, reason=reason, change=first, also=also, effect=effect, **blank, **more
    )


def tune(asked, metric, *, quality=None, fails=lambda settings: None):
    """Run exact trials until the search stops. Return the last settings and the receipts."""
    receipts, goal = [], asked.goal
    while found := suggest(asked, receipts):
        assert len(receipts) < 64, "it never stops"
        assert not any(why_refused(asked.charter, goal, x, {"/w": asked.params}) for x in found.changes)
        before, changes = asked.params, {x.param: (x.old, x.new) for x in found.changes}
        after = before | {x.param: x.new for x in found.changes}
        if reason := fails(after):
            receipts.append(receipt(reason, changes, settings=before))
            continue
        pct = 100 * (metric(after) / metric(before) - 1)
        gain, gates = -pct if goal.direction == "lower" else pct, []
        reason = "worse" if gain < -3 else "improved" if gain >= max(3, goal.min_delta_pct) else "no_effect"
        for gate in goal.gates:
            old, new = quality(before), quality(after)
            state = "holds" if gate.holds(new, old) else "fails"
            gates.append(GateResult(str(gate), state, old, new, gate.limit(old), new - 0.002, new + 0.002))
            reason = reason if state == "holds" else "quality_gate"
        receipts.append(receipt(reason, changes, pct, metric=goal.metric, settings=before, gates=gates))
        asked = replace(asked, params=after) if reason == "improved" else asked
    return asked.params, receipts


def moves(found):
    return {change.param: change.new for change in found.changes}


def bowl(**best):
    return lambda settings: 1 + sum(0.3 * math.log2(settings[p] / value) ** 2 for p, value in best.items())


@pytest.mark.parametrize(("direction", "value"), [("lower", 16), ("higher", 48)])
def test_a_first_look_takes_a_full_step_in_the_direction_of_the_goal(direction, value):
    found = suggest(case({"n": 32}, direction=direction), [])
    assert (moves(found), found.why) == ({"n": value}, "This is a first look at n.")


def test_params_that_no_rule_lets_move_offer_nothing():
    params = {"prompt": "Be brief.", "flag": True, "zero": 0, "list": [1], "none": None, "nan": math.nan}
    assert suggest(case(params), []) is None
    assert suggest(case({"n": 5, "prompt": "x"}, [Rule(param="prompt")]), []) is None


def test_it_reaches_the_best_of_three_params_and_stops():
    metric = bowl(a=400, b=0.2, c=12)
    settings, receipts = tune(case({"a": 100, "b": 1.0, "c": 30}), metric)
    assert metric(settings) < 1.1
    assert len(receipts) <= 14
    assert any(x.also and x.outcome == "kept" for x in receipts)


def test_it_raises_a_metric_that_should_be_higher():
    asked = case({"a": 100, "b": 8}, metric="score.correct", direction="higher")
    settings, _ = tune(asked, lambda settings: 1 / bowl(a=30, b=20)(settings))
    assert bowl(a=30, b=20)(settings) < 1.1


def test_a_gain_is_followed_further_and_the_reason_gives_the_forecast():
    found = suggest(case({"n": 48}), [receipt("improved", {"n": (32, 48)}, -30)])
    assert moves(found) == {"n": 72}
    assert found.why.startswith("The figures of 1 earlier trial suggest a change of -")


def test_a_joint_trial_and_a_single_one_show_what_the_other_param_does():
    both = receipt("no_effect", {"a": (32, 16), "b": (32, 16)}, 0)
    found = suggest(case({"a": 32, "b": 32}), [both, receipt("worse", {"a": (32, 16)}, 40)])
    assert moves(found)["b"] < 32 <= moves(found).get("a", 32)


def test_a_narrow_interval_counts_for_more_than_a_wide_one():
    asked = case({"a": 32})
    sure, unsure = (suggest(asked, [receipt("worse", {"a": (32, 16)}, 60, width=w)]) for w in (3, 59))
    assert float(sure.why.split("% to ")[1].split("%")[0]) < float(unsure.why.split("% to ")[1].split("%")[0])


def test_two_gains_that_are_each_too_small_are_tried_together():
    settings, _ = tune(case({"a": 64, "b": 64}, min_delta_pct=20), lambda x: (x["a"] * x["b"] + 200) ** 0.2)
    assert settings["a"] < 64 and settings["b"] < 64


def test_it_stops_on_a_flat_cell_once_each_param_has_moved_alone_and_each_way():
    rules = [Rule(param="a"), Rule(param="b"), Rule(param="c", choices=["x", "y", "z"])]
    rules.append(Rule(param="d", choices=[True, False]))
    _, receipts = tune(case({"a": 32, "b": 0.5, "c": "x", "d": True}, rules), lambda _: 1)
    changes = [change for x in receipts for change in x.changes]
    assert {x.change.param for x in receipts if not x.also} == set("abcd")
    assert {(x.param, x.new > x.old) for x in changes if x.param in "ab"} == {
        (param, up) for param in "ab" for up in (False, True)
    }
    assert {x.new for x in changes if x.param == "c"} == {"y", "z"}
    assert len(receipts) <= 14


def test_it_finds_the_one_param_of_sixteen_that_matters():
    settings, _ = tune(case({f"p{n}": 100 for n in range(16)}), bowl(p13=300))
    assert bowl(p13=300)(settings) < 1.1


@pytest.mark.parametrize("seed", range(5))
def test_it_never_tries_the_same_settings_twice(seed):
    rng = random.Random(seed)
    metric = bowl(a=rng.uniform(20, 400), b=rng.uniform(2, 40))
    _, receipts = tune(case({"a": 100, "b": 10}), lambda settings: metric(settings) * rng.gauss(1, 0.03))
    tried = [(100, 10)] + [
        tuple((x.settings | {c.param: c.new for c in x.changes}).values()) for x in receipts
    ]
    assert len(set(tried)) == len(tried)


def test_it_does_not_try_again_with_nearly_the_same_step():
    asked = case({"n": 100}, [Rule(param="n", choices=[100, 50, 49])])
    assert suggest(asked, [receipt("no_effect", {"n": (100, 50)}, -7, width=8)]) is None


def test_it_does_not_go_back_on_a_kept_step_however_wide_its_interval():
    asked = case({"model": "b"}, [Rule(param="model", choices=["a", "b"])])
    assert suggest(asked, [receipt("improved", {"model": ("a", "b")})]) is None


def test_a_gate_that_nearly_broke_shortens_the_next_step():
    def next_value(quality):
        gates = [GateResult(GATE, "holds", 0.99, quality, 0.9, quality - 0.01, quality + 0.01)]
        earlier = [receipt("improved", {"n": (128, 64)}, -50, gates=gates)]
        return moves(suggest(case({"n": 64}, quality_gate=GATE), earlier))["n"]

    assert next_value(0.99) == 32 < next_value(0.925) < 64


def test_it_tries_halfway_to_a_near_value_that_broke_the_gate():
    gates = [GateResult(GATE, "fails", 0.98, 0.85, 0.9, 0.84, 0.86)]
    earlier = [receipt("quality_gate", {"n": (64, 56)}, -30, gates=gates)]
    assert moves(suggest(case({"n": 64}, quality_gate=GATE), earlier)) == {"n": 60}


@pytest.mark.parametrize("gate", [GATE, "score.correct >= 0.95 * baseline", "error_rate <= 5%"])
def test_it_converges_on_a_gates_limit_and_still_moves_the_unrelated_param(gate):
    def quality(settings):
        good = 0.98 if settings["tokens"] >= 70 else 0.5
        return 1 - good if "error" in gate else good

    asked = case(
        {"tokens": 256, "delay": 64}, [Rule(param="tokens"), Rule(param="delay", min=8)], quality_gate=gate
    )
    settings, receipts = tune(asked, lambda x: x["tokens"] * x["delay"], quality=quality)
    assert 70 <= settings["tokens"] <= 80 and settings["delay"] == 8
    assert sum(x.reason == "quality_gate" for x in receipts) <= 7


@pytest.mark.parametrize(
    "reason", ["quality_gate", "target_failed", "target_refused", "rehearsal", "out_of_time"]
)
def test_a_failure_with_no_measurements_is_traced_to_its_param(reason):
    asked = case({"tokens": 128, "delay": 64}, [Rule(param="tokens"), Rule(param="delay", min=8)])
    settings, receipts = tune(
        asked, lambda x: x["tokens"] * x["delay"], fails=lambda x: reason if x["tokens"] < 70 else None
    )
    assert (receipts[0].reason, len(receipts[0].changes), len(receipts[1].changes)) == (reason, 2, 1)
    assert 70 <= settings["tokens"] <= 84 and settings["delay"] == 8
    assert sum(x.reason == reason for x in receipts) <= 5


def test_it_stops_when_every_trial_runs_out_of_time():
    _, receipts = tune(case({"a": 64, "b": 0.5, "c": 900}), None, fails=lambda _: "out_of_time")
    assert len(receipts) <= 16


def test_an_undecided_gate_leads_to_a_shorter_step():
    gates = [GateResult(GATE, "undecided", 0.98, 0.9, 0.9, 0.88, 0.92)]
    earlier = [receipt("gate_undecided", {"n": (64, 32)}, -50, gates=gates)]
    found = suggest(case({"n": 64}, quality_gate=GATE), earlier)
    assert 32 < moves(found)["n"] < 64


def test_it_finds_the_best_model_and_asks_once_for_one_that_does_not_fit():
    speeds = {"usual": 1, "huge": None, "slow": 2, "quick": 0.5, "fair": 0.8}
    asked = case({"model": "usual"}, [Rule(param="model", choices=list(speeds))])
    settings, receipts = tune(
        asked,
        lambda x: speeds[x["model"]],
        fails=lambda x: "target_refused" if x["model"] == "huge" else None,
    )
    assert settings == {"model": "quick"}
    assert sorted(x.change.new for x in receipts) == ["fair", "huge", "quick", "slow"]


@pytest.mark.parametrize(
    "other",
    [
        receipt("interrupted", {"n": (32, 16)}, 80),
        receipt("operator_edit", {"n": (32, 16)}),
        receipt("gate_failing", {"n": (32, 16)}, 80),
        receipt("worse", {"n": (32, 16)}, 80, cell="/other"),
    ],
)
def test_other_endings_and_other_cells_change_nothing(other):
    assert suggest(case({"n": 32}), [other]) == suggest(case({"n": 32}), [])


def test_a_float_keeps_few_digits():
    settings, _ = tune(case({"rate": 0.37}), bowl(rate=9))
    assert settings["rate"] > 6 and len(str(settings["rate"])) <= 5


@pytest.mark.parametrize("seed", range(40))
def test_every_suggestion_is_one_that_the_mutator_would_take(seed):
    rng = random.Random(seed)
    shapes = [
        {},
        {"max_step": 3},
        {"min": 0.5, "max": 7.5},
        {"max_step_pct": 1e6},
        {"max_step": 1e300, "min": -5},
    ]
    shapes += [
        {"max_step": 0.01, "max_step_pct": 5},
        {"choices": [0, 1, True, "x"]},
        {"choices": [-2, 0.5, 8]},
    ]
    values = [0, 1, 7, -3, 0.1, -2.5, 1e-300, 1.5e308, 10**18, True, "x"]
    params = {name: rng.choice(values) for name in "abc"}
    asked = case(params, [Rule(param=name, **rng.choice(shapes)) for name in params], quality_gate=GATE)
    earlier = [
        receipt(
            rng.choice(["improved", "worse", "no_effect", "quality_gate", "gate_undecided", "target_failed"]),
            {
                name: (rng.choice(values), rng.choice(values))
                for name in rng.sample("abcd", rng.randint(1, 2))
            },
            rng.choice([None, 0, -100, -250, 1e12, 7, math.nan]),
            width=rng.choice([0, 5, math.inf]),
            gates=[GateResult(GATE, "fails", rng.choice([None, 0.9, 1]), rng.choice([None, 0, 0.9]), 0.9)],
        )
        for _ in range(rng.randrange(8))
    ]
    found = suggest(asked, earlier)
    assert found == suggest(asked, earlier)
    for change in found.changes if found else []:
        assert why_refused(asked.charter, asked.goal, change, {"/w": params}) is None
        assert type(change.new) is type(change.old) or asked.charter.rule("/w", change.param).choices


def test_sixty_four_receipts_of_sixteen_params_take_well_under_a_second():
    rng, params = random.Random(0), {f"p{n}": 100.0 for n in range(16)}
    gates = [GateResult(GATE, "holds", 0.98, 0.97, 0.9, 0.95, 0.99)]
    earlier = [
        receipt(
            "no_effect",
            {p: (100.0, rng.uniform(50, 150)) for p in rng.sample(list(params), 3)},
            -4,
            gates=gates,
        )
        for _ in range(64)
    ]
    began = time.thread_time()
    suggest(case(params, quality_gate=GATE), earlier)
    assert time.thread_time() - began < 0.5


def test_importing_the_search_does_not_import_numpy():
    program = "import sys, cells.argus.judge.search; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_it_needs_half_the_trials_of_random_steps_where_a_param_is_useless():
    search, steps = (
        [run(judge, "useless-param", seed) for seed in range(15)] for judge in (by_search, by_random_step)
    )
    assert meets_target(search, steps)
    assert not meets_target(steps, search)


def test_runs_that_never_arrive_count_against_the_median():
    runs = [Run(arrived, 5, 0, 0) for arrived in (2, math.inf, math.inf)]
    assert median_arrival(runs) == math.inf
    assert not meets_target(runs, runs)
