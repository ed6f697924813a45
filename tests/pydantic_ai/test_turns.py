import anyio
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, PartStartEvent, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from colony import Cell, Context, Message, handler
from colony.llm import ModelSpec
from colony.pydantic_ai import ColonyModel, durable
from colony.testing import ScriptedModel, simulate
from tests.pydantic_ai.rig import run

DAY = 86400
calls = []
agent = Agent(deps_type=Context)


class Ticket(Message):
    customer: str


class Decision(Message):
    customer: str
    yes: bool


@agent.tool_plain
async def look_up() -> str:
    calls.append("look_up")
    await anyio.sleep(30)
    return "found"


@agent.tool(durable=False)
async def ask_a_person(run: RunContext[Context]) -> bool:
    return (await run.deps.wait_for(Decision)).yes


class Support(Cell):
    keyed_by = "customer"
    awaits = (Decision,)

    @handler
    async def ticket(self, _: Ticket, ctx: Context[None]) -> None:
        calls.append("attempt")
        result = await durable(agent, ctx).run("Help", deps=ctx, model=ColonyModel(ctx.model(ModelSpec("m"))))
        calls.append(result.output)


def test_a_tool_waits_days_for_a_person_across_a_restart(tmp_path):
    calls.clear()
    names = "look_up", "ask_a_person"
    answer = {"name": "final_answer", "arguments": {"text": "approved"}}
    script = ScriptedModel([*({"name": name, "arguments": {}} for name in names), answer])

    async def main():
        async with simulate(tmp_path / "c.db", model=script) as colony:
            await (await colony.spawn("/support", Support())).tell(Support.ticket, Ticket("ada"))
            await anyio.sleep(2 * DAY)
        async with simulate(tmp_path / "c.db", cells=[Support], model=script) as colony:
            await anyio.sleep(DAY)
            await colony.tell("/support", Decision("ada", True))
            await anyio.sleep(1)
            return await colony.ledger.dead_letters()

    assert run(main) == []
    assert calls == ["attempt", "look_up", "attempt", "approved"]
    assert len(script.requests) == 3 and script.requests[-1].messages[-1].content == "true"


async def both_at_once(messages, _):
    calls.append("model")
    tools = [ToolCallPart("ask_a_person"), ToolCallPart("look_up")]
    return ModelResponse(tools if len(messages) == 1 else [TextPart("approved")])


class Parallel(Cell):
    awaits = (Decision,)

    @handler
    async def ticket(self, _: Ticket, ctx: Context[None]) -> None:
        calls.append("attempt")
        calls.append(
            (await durable(agent, ctx).run("Help", deps=ctx, model=FunctionModel(both_at_once))).output
        )


def test_a_wait_lets_the_tool_beside_it_finish():
    calls.clear()

    async def main():
        async with simulate() as colony:
            await (await colony.spawn("/support", Parallel())).tell(Parallel.ticket, Ticket("ada"))
            await anyio.sleep(DAY)
            await colony.tell("/support", Decision("ada", True))
            await anyio.sleep(60)

    run(main)
    assert calls == ["attempt", "model", "look_up", "attempt", "model", "approved"]


class Speaker(Cell):
    @handler
    async def ticket(self, _: Ticket, ctx: Context[None]) -> str:
        async def on_events(_, events):
            async for event in events:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    ctx.stream(event.part.content)

        speaking = durable(agent, ctx, event_stream_handler=on_events)
        return (await speaking.run("Help", deps=ctx, model=ColonyModel(ctx.model(ModelSpec("m"))))).output


def test_a_caller_reads_the_text_of_an_agent_as_a_stream():
    script = ScriptedModel([*({"name": x, "arguments": {}} for x in ("look_up", "final_answer")), "Found it"])

    async def main():
        async with simulate(model=script) as colony:
            speaker = await colony.spawn("/speaker", Speaker())
            async with speaker.stream(Speaker.ticket, Ticket("ada")) as stream:
                return [piece.value async for piece in stream], await stream.reply()

    assert run(main) == (["Found it"], "Found it")
