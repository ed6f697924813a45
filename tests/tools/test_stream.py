import pytest

from colony import Cell, Context, handler, open_colony
from colony.llm import ModelSpec
from colony.testing import ScriptedModel, simulate
from colony.tools import run_tools
from tests.tools.rig import SPEC, Go, call

READY, LOOK = call("final_answer"), call("look")


def look() -> str:
    return "seven bolts"


class Agent(Cell):
    max_calls: int = 10
    fails_once: bool = False

    @handler
    async def go(self, _: Go, ctx: Context[None]) -> tuple[str, bool]:
        done = await run_tools(
            ctx, SPEC, "Bolts?", [look], stream=True, max_calls=self.max_calls, lane="shop"
        )
        if self.fails_once and ctx.attempt == 1:
            raise ConnectionError
        return done.value, done.cut_short


async def read(agent, model):
    async with simulate(model=model) as colony:
        ref = await colony.spawn("/agent", agent)
        async with ref.stream(Agent.go, Go()) as stream:
            return [(piece.attempt, piece.value) async for piece in stream], await stream.reply()


@pytest.mark.parametrize(
    ("script", "max_calls", "cut_short"),
    [
        ([LOOK, READY, "Seven."], 10, False),
        ([LOOK, READY, "", "Seven."], 10, False),
        ([LOOK, "Seven."], 10, False),
        ([LOOK, "Seven."], 2, True),
    ],
    ids=["ready", "empty at first", "at once", "last call"],
)
async def test_only_the_answers_text_is_streamed(script, max_calls, cut_short, autojump_clock):
    assert await read(Agent(max_calls), ScriptedModel(script)) == ([(1, "Seven.")], ("Seven.", cut_short))


async def test_a_retry_streams_the_recorded_text_and_the_text_has_a_lane_of_its_own(autojump_clock):
    pieces, _ = await read(Agent(fails_once=True), model := ScriptedModel([LOOK, READY, "Seven."]))
    assert pieces[-1] == (2, "Seven.")
    assert [request.lane.partition("/")[2] for request in model.requests] == ["shop", "shop", "shop/text"]


@pytest.mark.model
async def test_the_real_model_streams_words_after_a_tool_and_not_another_call():
    spec = ModelSpec("HuggingFaceTB/SmolLM2-135M-Instruct")

    def room_price(room: int) -> int:
        """Look up the nightly price of a room, in euros."""
        return 135

    class Desk(Cell):
        def models(self):
            return [spec]

        @handler
        async def go(self, _: Go, ctx: Context[None]) -> tuple[int, str]:
            question = "What does room 12 cost a night?"
            done = await run_tools(ctx, spec, question, [room_price], stream=True, max_calls=3, max_tokens=48)
            return len(done.results), done.value

    async with open_colony() as colony:
        used, answer = await (await colony.spawn("/desk", Desk())).ask(Desk.go, Go())
    assert used and "135" in answer and "{" not in answer
