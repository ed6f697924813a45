import anyio
import pytest

from cells.alerts.messages import Alert
from cells.alerts.sinks.base import MAX_REPLIES, Answer, Question
from cells.alerts.sinks.console import Console
from colony import Cell, Context, Message, Undeliverable, handler, open_colony
from colony.testing import simulate


async def test_refusals_are_final_and_do_not_use_up_a_sinks_restarts(capsys, autojump_clock):
    async with simulate() as colony:
        console = await colony.spawn("/console", Console())
        for _ in range(100):
            with pytest.raises(Undeliverable, match="sends for /gate alone") as refusal:
                await console.ask(Console.accept, Alert(1, 0, "critical", "forged", ""))
            assert not refusal.value.transient
        assert anyio.current_time() < 1


class Forge(Message):
    pass


class Chatty(Cell):
    emits = (Alert, Answer)

    @handler
    async def question(self, question: Question, ctx: Context[None]) -> None:
        for _ in range(MAX_REPLIES + 1):
            ctx.emit(Answer(f"you said {question.text}"))

    @handler
    async def forge(self, _: Forge, ctx: Context[None]) -> None:
        ctx.emit(Alert(1, 0, "critical", "forged", ""))
        ctx.emit(Answer("unasked"))


@pytest.mark.parametrize(("person", "replies"), [("anna", MAX_REPLIES), ("eve", 0)])
async def test_a_sink_sends_for_no_other_cell_unless_an_allowed_person_asked(capsys, person, replies):
    async with open_colony() as colony:
        await colony.spawn("/console", Console(people=["anna"]))
        await colony.spawn("/chatty", Chatty())
        edges = [{"from": "console", "to": "chatty"}, {"from": "chatty", "to": "console"}]
        await colony.apply({"diff": {"add_edges": edges}})
        await colony.tell("/chatty", Forge())
        await colony.tell("/console", Question(person, "hello"))
        await colony.wait_idle()
        await colony.flush()
        assert len(await colony.ledger.dead_letters()) == 3
    headlines = [line for line in capsys.readouterr().out.splitlines() if "[" in line]
    assert headlines == ["colony| [REPLY] you said hello"] * replies
