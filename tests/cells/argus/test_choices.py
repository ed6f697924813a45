"""The judge with no model, and what it can move: several params at once, a model, and concurrency."""

import anyio
import pytest

from cells.basic.llm import Prompt
from cells.basic.timer import Tick
from colony import Cell, Context, Message, State, Tune, handler
from colony.testing import ScriptedModel, simulate
from tests.cells.argus.rig import GOAL, MINUTE, WINDOW, Rig, ending, rig, root


def without_a_model(every="52w", **cells):
    document = root()
    document["cells"]["argus"]["params"] |= {"judge": {}, "clock": {"every": every, "at_start": False}}
    document["cells"] |= cells
    return document


async def tuned(argus):
    await argus.colony.flush()
    return next(node.tuned for node in (await argus.colony.ledger.graph()).nodes if node.path == "/worker")


class Two(Cell):
    effort: int = 100
    polish: int = 100

    tunable = ("effort", "polish")

    @handler
    async def work(self, _: Tick, ctx: Context[None]) -> None:
        await anyio.sleep((self.effort + self.polish) / 100)
        ctx.score("correct", 1)


RULES = [{"param": "effort", "min": 10, "max": 100}, {"param": "polish", "min": 10, "max": 100}]


async def test_by_default_it_finds_the_best_values_and_stops_with_no_model(autojump_clock):
    async with rig(document=without_a_model("13m", worker={"type": "Two"}), cells=(Two,)) as argus:
        await argus.load(rules=RULES)
        last = await argus.after(16 * WINDOW)
        assert (ending(last), argus.model.loads) == (("no_action", "no_step_left"), 0)
        assert sum((await tuned(argus)).values()) <= 22
        assert any(x.also for x in await argus.receipts() if x.outcome == "kept")


async def until_both_move(argus):
    await argus.load(rules=RULES)
    with anyio.fail_after(10 * WINDOW):
        while True:
            await anyio.sleep(20)
            started = [x for x in await argus.receipts() if x.change]
            if (
                started
                and started[-1].also
                and await tuned(argus) == {x.param: x.new for x in started[-1].changes}
            ):
                return started[-1]


async def test_params_that_moved_together_go_back_together(autojump_clock):
    async with rig(document=without_a_model("13m", worker={"type": "Two"}), cells=(Two,)) as argus:
        applied = await until_both_move(argus)
        await argus.enable("faster", False)
        assert ending(await argus.after(5)) == ("reverted", "goal_disabled")
        assert {"effort": 100, "polish": 100} | await tuned(argus) == applied.settings


async def test_the_operators_value_of_one_param_stays_and_the_other_is_reverted(autojump_clock):
    async with rig(document=without_a_model("13m", worker={"type": "Two"}), cells=(Two,)) as argus:
        applied = await until_both_move(argus)
        await argus.colony.tell("/worker", Tune({"polish": 77}))
        reverted = await argus.after(MINUTE)
        assert ending(reverted) == ("reverted", "operator_edit")
        assert reverted.detail.endswith("the operator's value of polish stands")
        assert {"effort": 100} | await tuned(argus) == applied.settings | {"polish": 77}


class Asker(Cell):
    emits = (Prompt,)

    @handler
    async def ask(self, _: Tick, ctx: Context[None]) -> None:
        ctx.emit(Prompt("hello"))


@pytest.mark.parametrize("model", ["large", {"name": "large", "lanes": 2}])
async def test_it_moves_to_a_cheaper_model_by_name_and_keeps_the_rest_of_the_spec(autojump_clock, model):
    document = without_a_model(asker={"type": "Asker"}, worker={"type": "llm", "params": {"model": model}})
    document["cells"]["argus"]["params"]["meter"] = {
        "prices": {"models": {"large": {"million_output_tokens": 99}}}
    }
    document["edges"][:1] = [{"from": "load", "to": "asker"}, {"from": "asker", "to": "worker"}]
    document["cells"]["sink"], script = {"type": "relay"}, ScriptedModel(lambda _: "hi")
    async with simulate(root=document, cells=[Asker], model=script) as colony:
        argus, goal = Rig(colony, script), GOAL | {"metric": "cost", "quality_gate": ""}
        applied = await argus.begin(goal, rules=[{"param": "model", "choices": ["large", "small"]}])
        assert (applied.outcome, applied.change.old, applied.change.new) == ("applied", "large", "small")
        assert ending(await argus.after(WINDOW + 3 * MINUTE)) == ("kept", "improved")
        now = (await tuned(argus))["model"]
        assert now == "small" if model == "large" else (now["name"], now["lanes"]) == ("small", 2)


class Job(Message):
    pass


class Burst(Cell):
    emits = (Job,)

    @handler
    async def burst(self, _: Tick, ctx: Context[None]) -> None:
        for _ in range(4):
            ctx.emit(Job())


class Fetcher(Cell):
    concurrency = 2
    tunable = ("concurrency",)

    @handler
    async def fetch(self, _: Job) -> None:
        await anyio.sleep(1)


async def test_it_raises_concurrency_to_shorten_the_wait(autojump_clock):
    document = without_a_model(burst={"type": "Burst"}, worker={"type": "Fetcher"})
    document["edges"][:1] = [{"from": "load", "to": "burst"}, {"from": "burst", "to": "worker"}]
    async with rig(document=document, cells=(Burst, Fetcher)) as argus:
        await anyio.sleep(7)
        goal = GOAL | {"metric": "response_mean", "quality_gate": ""}
        await argus.begin(goal, rules=[{"param": "concurrency", "min": 2, "max": 4, "max_step": 2}])
        kept = await argus.after(WINDOW + 2 * MINUTE)
        assert (kept.outcome, kept.effect.old, kept.effect.new) == ("kept", 1.5, 1)
        assert await tuned(argus) == {"concurrency": 4}


class _Verdict(Message):
    at: float
    right: bool


class _Nothing(State):
    pass


class MarkedLate(Cell):
    effort: int = 100

    tunable = ("effort",)

    @handler
    async def work(self, _: Tick, ctx: Context[_Nothing]) -> None:
        await anyio.sleep(self.effort / 100)
        ctx.schedule(_Verdict(ctx.now(), self.effort == 100), after=7 * MINUTE)

    @handler
    async def _mark(self, verdict: _Verdict, ctx: Context[_Nothing]) -> None:
        ctx.score("correct", verdict.right, at=verdict.at)


async def test_a_late_score_counts_for_the_value_that_did_the_work(autojump_clock):
    document = root()
    document["cells"]["worker"] = {"type": "MarkedLate"}
    async with rig(document=document, cells=(MarkedLate,)) as argus:
        await argus.begin()
        reverted = await argus.after(WINDOW + 2 * MINUTE)
        assert (reverted.reason, reverted.gates[0].old, reverted.gates[0].new) == ("quality_gate", 1, 0)


async def test_an_undecided_step_is_tried_again_once_the_operator_gives_it_more_time(autojump_clock):
    goal = GOAL | {"quality_gate": "score.correct >= 0.94"}
    rules = [{"param": "effort", "choices": [50, 100]}]
    async with rig(document=without_a_model()) as argus:
        await argus.begin(goal, rules=rules, budget={"trial_minutes": 40})
        assert (await argus.after(41 * MINUTE)).reason == "gate_undecided"
        same = await argus.begin(goal | {"note": "again"}, rules=rules, budget={"trial_minutes": 40})
        assert same.reason == "no_step_left"
        assert (await argus.begin(goal, rules=rules)).outcome == "applied"
        assert (await argus.after(4 * WINDOW + MINUTE)).outcome == "kept"
