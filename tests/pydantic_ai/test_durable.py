import itertools
import threading
import uuid
from collections import Counter
from contextlib import suppress

import anyio
import pytest
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext, UsageLimits
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, UsageLimitExceeded
from pydantic_ai.messages import ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from colony import Cell, Context, Message, State, Undeliverable, handler, step_key, testing
from colony.llm import ModelError, ModelSpec
from colony.pydantic_ai import ColonyModel, durable
from colony.testing import Crash, ScriptedModel, simulate
from tests.pydantic_ai.rig import run

DAY = 86400


class Go(Message):
    pass


class Notes(State):
    lines: list[str] = []


class Host(Cell):
    """Its handler is the test's own function."""

    @handler
    async def go(self, _: Go, ctx: Context[Notes]) -> None:
        world.attempts += 1
        world.outputs.append(await world.work(ctx))


class World:
    def __init__(self):
        self.attempts, self.boots, self.work, self.outputs = 0, 0, None, []
        self.told = False
        self.requests, self.calls, self.keys = Counter(), Counter(), {}

    def note(self, tool):
        self.calls[tool] += 1
        self.keys.setdefault(tool, set()).add(step_key())

    def model(self, *rounds, fault=lambda number: None):
        """A round is the tools that one response calls, with new ids each time. Then it lists results."""

        async def respond(messages, _):
            self.requests[number := sum(isinstance(each, ModelResponse) for each in messages)] += 1
            if error := fault(number):
                raise error
            if number < len(rounds):
                return ModelResponse([ToolCallPart(name, {}) for name in rounds[number]])
            results = [x for each in messages for x in each.parts if x.part_kind == "tool-return"]
            return ModelResponse([TextPart(" ".join(str(x.content) for x in results) or "nothing")])

        return FunctionModel(respond)

    def tool(self, name, fault=lambda: None, seconds=0):
        async def function() -> str:
            self.note(name)
            await anyio.sleep(seconds)
            if error := fault():
                raise error
            return name.upper()

        function.__name__ = name
        return function


world = World()


@pytest.fixture(autouse=True)
def new_world():
    world.__init__()


def first(*errors):
    faults = iter(errors)
    return lambda *_: next(faults, None)


def crash_at(place):
    faults = first(Crash())
    return lambda number: faults() if number == place else None


def handle(work, path=None, crash_after=None):
    """Have one message handled, with a boot after each crash. Return the dead letters."""
    world.work = (lambda ctx: output(durable(work, ctx).run("Go"))) if isinstance(work, Agent) else work

    async def main():
        for limit in crash_after, None, None, None:
            world.boots += 1
            with suppress(Crash):
                async with simulate(path, cells=[Host], crash_after=limit) as colony:
                    if not world.told:
                        await (await colony.spawn("/host", Host())).tell(Host.go, Go())
                        await colony.flush()
                        world.told = True
                    await anyio.sleep(2 * DAY)
                    return await colony.ledger.dead_letters()
        raise AssertionError("it crashed at every boot")

    return run(main)


async def output(running):
    return (await running).output


def test_after_a_crash_nothing_that_had_finished_is_run_again(tmp_path):
    tools = [world.tool("quick"), world.tool("slow", first(Crash()), seconds=5), world.tool("last")]
    model = world.model(["slow", "quick"], ["last"], fault=crash_at(2))
    agent = Agent(model, tools=tools)

    @agent.instructions
    async def new_each_time() -> str:
        return f"The request's id is {uuid.uuid4()}."

    assert handle(agent, tmp_path / "c.db") == []
    assert world.outputs == ["SLOW QUICK LAST"] and world.boots == 3
    assert world.calls == {"quick": 1, "slow": 2, "last": 1} and world.requests == {0: 1, 1: 1, 2: 2}
    assert len(world.keys["slow"]) == 1 and len(set.union(*world.keys.values())) == 3


def test_a_crash_at_any_commit_repeats_at_most_the_steps_under_way(tmp_path):
    for commits in itertools.count():
        world.__init__()
        tools = [world.tool("a", seconds=2), world.tool("b", seconds=1), world.tool("c")]
        assert (
            handle(Agent(world.model(["a", "b"], ["c"]), tools=tools), tmp_path / f"{commits}", commits) == []
        )
        assert set(world.outputs) == {"A B C"}
        repeated = [name for name, count in (world.calls + world.requests).items() for _ in range(count - 1)]
        assert len(repeated) <= 1 or sorted(repeated) == ["a", "b"]
        assert [len(keys) for keys in world.keys.values()] == [1, 1, 1]
        if world.boots == 1:
            break
    assert commits > 12


def test_equal_parallel_calls_are_steps_of_their_own(tmp_path):
    agent = Agent(world.model(["pay", "pay"], ["pay"], fault=crash_at(2)), tools=[world.tool("pay")])
    handle(agent, tmp_path / "c.db")
    assert world.outputs == ["PAY PAY PAY"] and world.calls["pay"] == len(world.keys["pay"]) == 3


def test_an_outage_of_a_tool_is_waited_out_and_the_call_beside_it_finishes():
    down = world.tool("mail", lambda: anyio.current_time() < 3600 and ConnectionError())
    assert handle(Agent(world.model(["mail", "pay"]), tools=[down, world.tool("pay", seconds=30)])) == []
    assert world.outputs == ["MAIL PAY"] and world.requests == {0: 1, 1: 1}
    assert world.calls["pay"] == 1 and world.calls["mail"] > 10 and len(world.keys["mail"]) == 1


def test_a_tool_in_a_thread_has_its_key_and_is_recorded_though_another_fails():
    failed = threading.Event()

    def pay() -> str:
        world.note("pay")
        assert failed.wait(60)
        return "PAID"

    mail = world.tool("mail", lambda: not failed.is_set() and (failed.set() or ConnectionError()))
    agent = Agent(world.model(["pay", "mail"]), tools=[pay, mail])
    world.work = lambda ctx: output(durable(agent, ctx).run("Go"))

    async def main():
        async with simulate() as colony:
            await (await colony.spawn("/host", Host())).ask(Host.go, Go())

    anyio.run(main)
    assert world.outputs == ["PAID MAIL"] and world.calls == {"pay": 1, "mail": 2}


def test_model_retry_replays(tmp_path):
    picky = world.tool("picky", first(ModelRetry("Once more.")))
    handle(Agent(world.model(["picky"], ["picky"], fault=crash_at(2)), tools=[picky]), tmp_path / "c.db")
    assert world.outputs == ["Once more. PICKY"] and world.calls["picky"] == 2 and world.boots == 2


@pytest.mark.parametrize("status", [401, 404, 429, 500, 503, None])
def test_an_outage_of_the_model_is_waited_out(status):
    def fault(number):
        error = ModelHTTPError(status, "m") if status else ModelAPIError("m", "no connection")
        return number == 1 and anyio.current_time() < 600 and error

    assert handle(Agent(world.model(["pay"], fault=fault), tools=[world.tool("pay")])) == []
    assert world.outputs == ["PAY"] and world.calls["pay"] == world.requests[0] == 1 and world.attempts > 10


def test_a_providers_retry_delay_is_respected():
    times = []
    busy = first(ModelHTTPError(429, "m", retry_after=900))
    handle(Agent(world.model(fault=lambda _: times.append(anyio.current_time()) or busy())))
    assert times[1] - times[0] == pytest.approx(900, abs=1)


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (lambda: Agent(world.model(fault=lambda _: ModelHTTPError(400, "m"))), "ModelHTTPError"),
        (lambda: Agent(world.model(["a"]), tools=[world.tool("a", lambda: KeyError("k"))]), "KeyError"),
        (
            lambda: Agent(world.model(["a"], ["a"]), tools=[world.tool("a", lambda: ModelRetry("No"))]),
            "Retries",
        ),
        (lambda: Agent(world.model(*[["a"]] * 60), tools=[world.tool("a")]), "UsageLimitExceeded"),
        (Agent, "UserError"),
    ],
)
@pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.RequestLimitApproachingWarning")
def test_a_bug_is_a_dead_letter_after_three_tries(agent, cause):
    [letter] = handle(agent())
    assert letter.code == "handler_failed" and cause in letter.detail and world.attempts == 3


def test_a_handler_catches_an_error_by_its_own_class():
    async def work(ctx):
        agent = Agent(world.model(["a"]), tools=[world.tool("a")])
        try:
            await durable(agent, ctx).run("Go", usage_limits=UsageLimits(request_limit=1))
        except UsageLimitExceeded as error:
            return str(error)

    assert handle(work) == [] and "request_limit of 1" in world.outputs[0]


def test_a_result_that_cannot_be_recorded_does_not_run_its_tool_again():
    async def odd():
        world.note("odd")
        return object()

    [letter] = handle(Agent(world.model(["odd"]), tools=[odd]))
    assert "'tool odd " in letter.detail and "cannot be recorded" in letter.detail and world.calls["odd"] == 1


class OwnToolset(AbstractToolset):
    id = None

    def __init__(self, tool):
        self._inner = FunctionToolset([tool])

    async def get_tools(self, ctx):
        return await self._inner.get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        return await self._inner.call_tool(name, tool_args, ctx, tool)


def test_tools_are_recorded_wherever_they_come_from(tmp_path):
    a, b, c, d, e = map(world.tool, "abcde")
    agent = Agent(toolsets=[FunctionToolset([a]), FunctionToolset([b], id="b"), OwnToolset(c)])
    agent.toolset(lambda _: FunctionToolset([d]))
    model = world.model("abcde", fault=crash_at(1))

    async def work(ctx):
        return await output(durable(agent, ctx).run("Go", model=model, toolsets=[FunctionToolset([e])]))

    assert handle(work, tmp_path / "c.db") == []
    assert world.outputs == ["A B C D E"] and world.calls == dict.fromkeys("abcde", 1) and world.boots == 2


def test_an_overridden_model_is_recorded_too(tmp_path):
    agent, model = Agent("test", tools=[world.tool("a")]), world.model(["a"], fault=crash_at(1))

    async def work(ctx):
        with agent.override(model=model):
            return await output(durable(agent, ctx).run("Go"))

    handle(work, tmp_path / "c.db")
    assert world.outputs == ["A"] and world.requests == {0: 1, 1: 2}


def test_the_answer_of_a_fallback_replays_when_the_first_model_is_back(tmp_path):
    main = world.model(["wrong"], fault=first(ModelAPIError("m", "down")))
    pay = world.tool("pay", first(Crash()))
    handle(Agent(main, tools=[pay], capabilities=[ModelFallback(world.model(["pay"]))]), tmp_path / "c.db")
    assert world.outputs == ["PAY"] and len(world.keys["pay"]) == 1


def test_a_tool_that_is_no_step_may_change_state(tmp_path):
    agent = Agent(world.model(["remember"], fault=crash_at(1)), deps_type=Notes)

    @agent.tool(durable=False)
    async def remember(run: RunContext[Notes]) -> None:
        run.deps.lines.append("tea")

    async def work(ctx):
        await durable(agent, ctx).run("Go", deps=ctx.state)
        return ctx.state.lines

    handle(work, tmp_path / "c.db")
    assert world.outputs == [["tea"]] and world.boots == 2


def test_a_run_goes_on_after_an_approval_and_both_replay(tmp_path):
    agent = Agent(world.model(["pay"], fault=crash_at(1)), output_type=[str, DeferredToolRequests])
    agent.tool_plain(requires_approval=True)(world.tool("pay"))

    async def work(ctx):
        asked = await durable(agent, ctx).run("Go")
        yes = DeferredToolResults(approvals={call.tool_call_id: True for call in asked.output.approvals})
        running = durable(agent, ctx).run(message_history=asked.all_messages(), deferred_tool_results=yes)
        return await output(running)

    assert handle(work, tmp_path / "c.db") == []
    assert world.outputs == ["PAY"] and world.calls["pay"] == world.requests[0] == 1


def test_a_durable_agent_inside_a_tool_goes_on_where_it_stopped(tmp_path):
    inner = Agent(world.model(["a"], ["b"]), tools=[world.tool("a"), world.tool("b", first(None, Crash()))])
    outer, prompts = Agent(world.model(["one"], ["two"]), deps_type=Context), {1: "First", 2: "Second"}

    async def delegate(run: RunContext[Context]) -> str:
        return await output(durable(inner, run.deps).run(prompts[run.run_step]))

    outer.tool(name="one")(delegate)
    outer.tool(name="two")(delegate)
    assert handle(lambda ctx: output(durable(outer, ctx).run("Go", deps=ctx)), tmp_path / "c.db") == []
    assert world.outputs == ["A B A B"] and world.calls == {"a": 2, "b": 3}


@pytest.mark.parametrize(("name", "codes"), [("", ["step_mismatch"]), ("daily", [])])
def test_a_prompt_that_varies_needs_a_name(name, codes):
    agent = Agent(world.model(["pay"], fault=first(None, ConnectionError())), tools=[world.tool("pay")])
    letters = handle(lambda ctx: durable(agent, ctx, name=name).run(f"Attempt {ctx.attempt}"))
    assert [letter.code for letter in letters] == codes and world.calls["pay"] == 1


def test_named_runs_keep_their_own_answers_in_any_order(tmp_path):
    agents = {name: Agent(world.model([name]), tools=[world.tool(name)]) for name in "ab"}

    async def work(ctx):
        names, outputs = "ab" if world.boots == 1 else "ba", {}

        async def one(name):
            outputs[name] = await output(durable(agents[name], ctx, name=name).run("Go"))

        async with anyio.create_task_group() as group:
            for name in names:
                group.start_soon(one, name)
        if world.boots == 1:
            raise Crash
        return outputs

    handle(work, tmp_path / "c.db")
    assert world.outputs == [{"a": "A", "b": "B"}] and world.calls == {"a": 1, "b": 1}


def test_equal_runs_at_once_are_refused():
    async def work(ctx):
        async with anyio.create_task_group() as group:
            for _ in range(2):
                group.start_soon(durable(Agent(world.model()), ctx).run, "Go")

    [letter] = handle(work)
    assert "give each its own durable(..., name=)" in letter.detail


def test_a_handler_gets_text_as_it_is_written_and_a_stream_replays(tmp_path):
    pieces = []

    async def words(messages, _):
        for word in "one ", "two":
            yield word
            await anyio.sleep(1)

    async def on_events(_, events):
        async for event in events:
            if isinstance(event, PartStartEvent):
                pieces.append((event.part.content, anyio.current_time()))
            elif isinstance(event, PartDeltaEvent):
                pieces.append((event.delta.content_delta, anyio.current_time()))

    async def work(ctx):
        agent = durable(Agent(FunctionModel(stream_function=words)), ctx, event_stream_handler=on_events)
        async with agent.run_stream("Go") as result:
            text = await result.get_output()
        if world.boots == 1:
            raise Crash
        return text

    handle(work, tmp_path / "c.db")
    [(one, began), (two, then)] = pieces
    assert world.outputs == [one + two] == ["one two"] and then - began == pytest.approx(1)


def test_an_outage_of_a_colony_model_is_waited_out():
    down = [ModelError("down")] * 8
    script = ScriptedModel(
        [{"name": "pay", "arguments": {}}, *down, {"name": "final_answer", "arguments": {"text": "Paid"}}]
    )
    agent = Agent(tools=[world.tool("pay")])
    world.work = lambda ctx: output(
        durable(agent, ctx).run("Go", model=ColonyModel(ctx.model(ModelSpec("m"))))
    )

    async def main():
        async with simulate(model=script) as colony:
            await (await colony.spawn("/host", Host())).tell(Host.go, Go())
            await anyio.sleep(DAY)

    run(main)
    assert world.outputs == ["Paid"] and world.calls["pay"] == 1 and len(script.requests) == 10


def test_on_trio_the_error_says_to_use_asyncio():
    world.work = lambda ctx: durable(Agent(world.model()), ctx).run("Go")

    async def main():
        async with simulate() as colony:
            await (await colony.spawn("/host", Host())).ask(Host.go, Go())

    with pytest.raises(Undeliverable, match="runs only on asyncio") as caught:
        testing.run(main)
    assert not caught.value.transient


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (
            lambda ctx: durable(ctx, Agent()),
            "takes an Agent and the handler's Context, not a Context and a Agent",
        ),
        (lambda ctx: durable(Agent(), ctx, name="x" * 201), "up to 200 printable characters"),
    ],
)
def test_wrong_arguments_are_refused(work, cause):
    assert cause in handle(work)[0].detail
