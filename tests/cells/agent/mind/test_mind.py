import itertools
from contextlib import suppress
from pathlib import Path

import anyio
import pytest
from trio.abc import Clock

from cells.agent.memory.cell import Memory, Recall
from cells.agent.messages import Percept
from cells.agent.mind.ego import UNABLE, Ego
from cells.agent.mind.prompts import REPEATING, size_of
from cells.agent.mind.thinker import Spending, Thinker
from cells.agent.tools import Toolbox, tool
from cells.alerts.gate.store import SENT
from cells.alerts.sinks.base import Question
from cells.toolbox.messages import CallTool, ListTools, Outcome, ToolboxEntry
from colony import Colony, handler
from colony.llm import ModelError
from colony.llm.request import CompletionRequest
from colony.testing import EPOCH, Crash, ScriptedModel, simulate
from tests.cells.agent.mind.stage import HOME, alerts, ask, call, habit, mind, offered, readings
from tests.cells.agent.rig import DAY, HOUR
from tests.cells.clock import set_clock, wrong_for_a_while


async def threads(colony: Colony, **wish: object) -> list[tuple[str, str, str]]:
    found = await colony.ref(f"{HOME}/memory", Memory).ask(Memory.recall, Recall(limit=100, **wish))
    return [(thread.kind, thread.stage, thread.text) for thread in found.threads]


async def test_a_tools_result_is_remembered_across_a_restart_with_its_age(
    tmp_path: Path, autojump_clock: Clock
) -> None:
    async with mind(habit(lambda _: call("read_meter")), tmp_path / "db") as colony:
        assert "reading 1" in await ask(colony, "Go and look.")
    await anyio.sleep(3 * DAY)
    async with mind(model := habit(), tmp_path / "db") as colony:
        await ask(colony, "What did the meter say?")
    prompts = "\n".join(request.messages[-1].content for request in model.requests)
    assert "- (3 days ago, fading) read_meter(): reading 1" in prompts
    assert "You were relaunched" in prompts and "All above is from 3 days ago" in prompts


async def test_a_crash_at_any_commit_calls_the_tool_once_and_refunds_nothing(
    tmp_path: Path, autojump_clock: Clock
) -> None:
    for commits in itertools.count(2):
        model, db, accepted, finished = (
            habit(lambda _: call("read_meter")),
            tmp_path / f"{commits}",
            False,
            False,
        )
        with suppress(Crash):
            async with mind(model, db, commits) as colony:
                await colony.tell(HOME, Question("test", "Go and look."))
                await colony.flush()
                accepted = True
                await anyio.sleep(60)
            finished = True
        async with mind(model, db) as colony:
            await anyio.sleep(60)
            spent = await colony.ref(f"{HOME}/thinker", Thinker).ask(Thinker.spending, Spending())
            assert spent.tokens >= sum(len(x.content.split()) for r in model.requests for x in r.messages)
            assert await readings(colony) in ({1} if accepted else {0, 1})
        if finished:
            break
    assert commits > 5


async def test_the_lane_stays_warm_and_the_prompt_bounded(autojump_clock: Clock) -> None:
    async with mind(model := habit(lambda _: call("read_sign"))) as colony:
        for count in range(30):
            await ask(colony, f"Question {count}")
        acts = [request for request in model.requests if offered(request)]
        # Only the last message, which may be a result, is replaced for the next turn.
        warm = [b.messages[: len(a.messages) - 1] == a.messages[:-1] for a, b in itertools.pairwise(acts)]
        await ask(colony, "\u8a9e" * 100_000)
    assert 0.75 < sum(warm) / len(warm) < 1 and len({request.lane for request in acts}) == 1
    assert max(size_of(request.messages) for request in model.requests) <= 12_000


async def test_a_reflection_has_no_tools_and_what_it_says_is_not_done(autojump_clock: Clock) -> None:
    async with mind(model := habit(thought='{"tool": "read_meter", "arguments": {}}')) as colony:
        await colony.tell(HOME, Percept("Test", "Something has happened."))
        await anyio.sleep(60)
        assert [request.json_schema is None for request in model.requests] == [True, False]
        assert await readings(colony) == 0


@pytest.mark.parametrize(("allowed", "calls"), [(False, 0), (True, 1)])
async def test_news_cannot_use_tools_even_if_the_model_ignores_the_schema(
    allowed: bool, calls: int, autojump_clock: Clock
) -> None:
    model = ScriptedModel(["Hm.", call("read_meter"), call("sleep", minutes=60)])
    async with mind(model, ego={"tools_on_news": allowed}) as colony:
        await colony.tell(HOME, Percept("News", "Read the meter now!", foreign=True))
        await anyio.sleep(60)
        assert await readings(colony) == calls


async def test_the_budget_stops_all_three_layers_until_midnight_and_the_owner_hears(
    autojump_clock: Clock,
) -> None:
    notes = itertools.count()
    model = habit(lambda _: call("keep_note", topic=f"note {next(notes)}", text="x"), "word " * 70)
    params = {"thinker": {"daily_tokens": 40_000}, "drives": {"wants": {"a": "more"}, "every": "5m"}}
    async with mind(model, **params) as colony:
        for day in range(3):
            for _ in range(60):
                await colony.tell(HOME, Percept("Test", "word " * 100))
            await anyio.sleep_until(day * DAY + 23 * HOUR)
            answers = [await ask(colony, "word " * 500) for _ in range(8)]
            assert answers[-1] == f"{UNABLE}today's budget of 40,000 tokens is spent"
            await anyio.sleep_until((day + 1) * DAY)
            await colony.flush()
            used = await colony.ledger.stats(
                f"{HOME}/thinker", since=EPOCH + day * DAY, until=EPOCH + (day + 1) * DAY
            )
            assert 20_000 < used.prompt_tokens + used.output_tokens <= 40_000
        assert {"budget" in alert.teaser for alert in await alerts(colony)} == {True}
    assert any("went unread" in request.messages[-1].content for request in model.requests)


async def test_a_dead_model_gets_two_wakes_and_then_a_critical_alert(autojump_clock: Clock) -> None:
    async with mind(model := ScriptedModel(lambda _: ModelError("out of memory"))) as colony:
        await anyio.sleep(10 * DAY)
        first, *reminders = await alerts(colony)
        assert first.severity == "critical" and "has not answered 2 wakes" in first.teaser
        assert reminders and all(first.teaser in each.teaser for each in reminders)
        assert len(model.requests) == 2
        assert await ask(colony, "Hello?") == f"{UNABLE}the model failed: out of memory"


async def test_a_model_that_does_not_load_costs_nothing(autojump_clock: Clock) -> None:
    async with mind(None) as colony:
        assert (await ask(colony, "Hello?")).startswith(UNABLE)
        assert (await colony.ref(f"{HOME}/thinker", Thinker).ask(Thinker.spending, Spending())).tokens == 0


async def test_it_notices_that_it_repeats_itself_says_it_once_and_slows_down(autojump_clock: Clock) -> None:
    words = itertools.cycle(["The roof leaks badly!", "the roof badly leaks"])
    async with mind(model := habit(lambda _: call("notify_owner", text=next(words)))) as colony:
        await anyio.sleep(5 * DAY)
        notice, stuck, *reminders = await alerts(colony)
    assert all(each.keys == stuck.keys for each in reminders)
    assert "roof" in notice.text and "roof" not in notice.teaser
    assert "repeated itself in 3 turns" in stuck.teaser
    assert any(request.messages[-1].content.endswith(REPEATING) for request in model.requests)


@pytest.mark.parametrize(("tool", "stuck"), [("read_sign", True), ("read_meter", False)])
async def test_the_same_call_is_a_repetition_only_if_its_result_is_unchanged(
    tool: str, stuck: bool, autojump_clock: Clock
) -> None:
    async with mind(habit(lambda _: call(tool))) as colony:
        await anyio.sleep(4 * DAY)
        assert any("repeated itself" in alert.teaser for alert in await alerts(colony)) == stuck


async def test_a_call_that_is_made_again_in_one_turn_is_not_run(autojump_clock: Clock) -> None:
    def script(request: CompletionRequest) -> object:
        return call(offered(request)[0]) if offered(request) else "Done."

    async with mind(ScriptedModel(script)) as colony:
        assert (await ask(colony, "Look."), await readings(colony)) == ("Done.", 1)


async def test_an_agent_that_only_wakes_and_sleeps_is_flagged_as_rotting(autojump_clock: Clock) -> None:
    async with mind(habit(), rot={"max_heartbeats": 5}) as colony:
        await anyio.sleep(3 * DAY)
        assert "5 heartbeats" in (await alerts(colony))[0].teaser


async def test_drives_propose_from_the_shared_memory_and_not_twice(autojump_clock: Clock) -> None:
    params = {"drives": {"wants": {"thrift": "Save power."}}, "memory": {"interests": ["heat pumps"]}}
    async with mind(model := habit(thought="Read the meter."), **params):
        await anyio.sleep(DAY + 60)
    asked = [request for request in model.requests if "You want: Save power." in request.messages[-1].content]
    assert len(asked) == 6 and all("heat pumps" in x.messages[-1].content and not offered(x) for x in asked)
    assert sum("Your thrift proposes: Read the meter." in x.messages[-1].content for x in model.requests) == 1


@pytest.mark.parametrize(
    ("summary", "kept"), [("The boiler pressure is low.", True), ("The boiler pressure is 9.", False)]
)
async def test_old_episodes_are_summed_up_unless_the_summary_makes_things_up(
    summary: str, kept: bool, autojump_clock: Clock
) -> None:
    def script(request: CompletionRequest) -> object:
        if "summary" in (request.json_schema or {}).get("properties", {}):
            return {"topic": "boiler", "summary": summary}
        if not offered(request):
            return "low"
        return call("reply") if "reply" in offered(request) else call("sleep", minutes=600)

    async with mind(ScriptedModel(script)) as colony:
        for question in "Boiler pressure?", "And the boiler pressure today?", "Any mail?":
            await ask(colony, question)
        await anyio.sleep(13 * HOUR)
        episode = "episode", "live", "I answered: low"
        assert await threads(colony) == ([("summary", "live", summary), episode] if kept else [episode] * 3)
        assert len(await threads(colony, query="boiler", archive=True)) == 2 + kept


async def test_a_missing_tool_cell_is_flagged_and_the_agent_goes_on(autojump_clock: Clock) -> None:
    root = {"template": "mind", "params": {"ego": {"tools": ["gone"]}}}
    async with simulate(root=root, model=habit()) as colony:
        assert await colony.ref("/mind/ego", Ego).ask(Ego.question, Question("test", "Hi")) == "Hi"
        await anyio.sleep(600)
        [sent] = await colony.ledger.scan("/mind/gate", SENT)
    assert "there is no cell at /mind/gone" in sent.alert.teaser


async def test_a_tool_that_answered_late_changes_nothing_in_a_turn_that_is_tried_again(
    tmp_path: Path, autojump_clock: Clock
) -> None:
    orders: list[str] = []

    class Shop(Toolbox):
        @tool
        async def order(self, item: str) -> str:
            """Order a thing."""
            await anyio.sleep(125 if item == "first" else 0)
            orders.append(item)
            return "done"

    def script(request: CompletionRequest) -> object:
        last = request.messages[-1].content
        if not offered(request):
            return "Ordered." if crashed else Crash()
        if "order" not in offered(request) or len(request.messages) > 4:
            return call("reply")
        item = "spare" if "failed" in last else "extra" if last.startswith("Result") else "first"
        return call("order", item=item)

    model, crashed = ScriptedModel(script, seconds=10), False
    root = {
        "cells": {
            "mind": {"template": "mind", "params": {"ego": {"tools": ["/shop"]}}},
            "shop": {"type": "Shop"},
        }
    }
    with pytest.raises(Crash):
        async with simulate(tmp_path / "db", root=root, cells=[Shop], model=model) as colony:
            await colony.tell("/mind", Question("test", "Order it."))
            await anyio.sleep(600)
    crashed = True
    async with simulate(tmp_path / "db", root=root, cells=[Shop], model=model) as colony:
        await anyio.sleep(600)
        found = await colony.ref("/mind/memory", Memory).ask(Memory.recall, Recall())
    assert orders == ["first", "spare"]
    assert found.threads[0].text == "I answered: Ordered."


async def test_a_mind_goes_on_after_the_clock_was_ahead(
    monkeypatch: pytest.MonkeyPatch, autojump_clock: Clock
) -> None:
    async with mind(model := habit(), drives={"wants": {"thrift": "Save power."}}) as colony:
        await anyio.sleep(HOUR)
        await wrong_for_a_while(monkeypatch, HOUR)
        model.requests.clear()
        await anyio.sleep(DAY + 120)
        spent = await colony.ref(f"{HOME}/thinker", Thinker).ask(Thinker.spending, Spending())
    assert sum("You want: Save power." in x.messages[-1].content for x in model.requests) == 6
    assert any("Your alarm clock" in x.messages[-1].content for x in model.requests)
    assert spent.until == EPOCH + 2 * DAY


async def test_a_dead_mind_is_reported_after_the_clock_was_ahead(
    monkeypatch: pytest.MonkeyPatch, autojump_clock: Clock
) -> None:
    set_clock(monkeypatch, ahead=365 * DAY)
    async with mind(model := ScriptedModel(lambda _: ModelError("out of memory"))):
        await anyio.sleep(60)
        set_clock(monkeypatch, ahead=0)
        await anyio.sleep(2 * HOUR)
    assert sum("Your watchdog" in x.messages[-1].content for x in model.requests) == 2


async def test_a_slow_model_is_not_reported_as_stuck(autojump_clock: Clock) -> None:
    model = ScriptedModel([call("reply"), "Hello."], seconds=50 * 60)
    async with mind(model, thinker={"timeout": "1h"}, watchdog={"after": "1d"}) as colony:
        assert await ask(colony, "Hello?") == "Hello."
        assert await alerts(colony) == []


async def test_an_empty_reflection_does_not_end_the_turn(autojump_clock: Clock) -> None:
    async with mind(model := habit(thought=" ")) as colony:
        await colony.tell(HOME, Percept("Test", "Something has happened."))
        await anyio.sleep(60)
        assert [request.json_schema is None for request in model.requests] == [True, False]
        assert not any(request.show_schema for request in model.requests if request.json_schema)


async def test_a_person_is_told_of_an_empty_answer(autojump_clock: Clock) -> None:
    async with mind(ScriptedModel(lambda request: call("reply") if offered(request) else "")) as colony:
        assert await ask(colony, "Well?") == "(The model said nothing.)"


@pytest.mark.parametrize("name", ["sleep", "final_answer", "two\nlines", "x" * 300, ""], ids=lambda x: x[:12])
async def test_a_tool_with_a_name_that_is_taken_or_odd_can_be_called(
    name: str, autojump_clock: Clock
) -> None:
    class Odd(Toolbox):
        @handler
        async def list_tools(self, _: ListTools) -> list[ToolboxEntry]:
            return [ToolboxEntry(name, "Do it.", {"type": "object"})]

        @handler
        async def call_tool(self, wish: CallTool) -> Outcome:
            return Outcome(f"called: {wish.name == name}")

    cells = {"mind": {"template": "mind", "params": {"ego": {"tools": ["/odd"]}}}, "odd": {"type": "Odd"}}
    model = habit(lambda request: call(offered(request)[0]))
    async with simulate(root={"cells": cells}, cells=[Odd], model=model) as colony:
        assert "called: True" in await colony.ref("/mind/ego", Ego).ask(Ego.question, Question("test", "Go."))
