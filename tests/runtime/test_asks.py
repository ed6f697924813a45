import anyio
import pytest

from colony import Cell, Context, Message, Supervision, Undeliverable, handler
from colony.testing import Crash, simulate
from tests.specimens import Add, Counter, Note, Read, Sink, dead, texts


class Ask(Message):
    path: str
    onward: str = ""


class Asker(Cell):
    supervision = Supervision(attempts=1)

    @handler
    async def ask(self, ask: Ask, ctx: Context[None]) -> str:
        if not ask.path:
            return "end"
        try:
            return await ctx.ask(ask.path, Asker.ask, Ask(ask.onward))
        except Undeliverable as error:
            return error.code


@pytest.mark.parametrize(
    ("ask", "reply"),
    [
        (Ask("b"), "end"),
        (Ask("/h/b", "a"), "ask_cycle"),
        (Ask("a"), "ask_cycle"),
        (Ask("nobody"), "no_such_cell"),
        (Ask("/counter"), "no_handler"),
        (Ask("/colony/mutations"), "no_route"),
    ],
)
async def test_an_ask_gets_its_reply_or_a_code_and_never_hangs(ask, reply, autojump_clock):
    async with simulate() as colony:
        a = await colony.spawn("/h/a", Asker())
        await colony.spawn("/h/b", Asker())
        await colony.spawn("/counter", Counter())
        assert await a.ask(Asker.ask, ask) == reply
        assert await dead(colony) == ([] if reply == "end" else [reply])


@pytest.mark.parametrize("failure", [ValueError, Crash])
async def test_a_retried_turn_gets_the_recorded_reply_and_asks_once(tmp_path, failure, autojump_clock):
    replies = []

    class Caller(Cell):
        @handler
        async def note(self, _: Note, ctx: Context[None]) -> None:
            replies.append([await ctx.ask("counter", Counter.add, Add(n)) for n in (1, 10)])
            await anyio.sleep(1)
            if len(replies) == 1:
                raise failure

    try:
        async with simulate(tmp_path / "c.db") as colony:
            await colony.spawn("/counter", Counter())
            await (await colony.spawn("/caller", Caller())).tell(Caller.note, Note())
            await colony.wait_idle()
    except Crash:
        assert failure is Crash
    async with simulate(tmp_path / "c.db", cells=[Caller, Counter]) as colony:
        await colony.wait_idle()
        assert await colony.ref("/counter", Counter).ask(Counter.add, Add(0)) == 11
    assert replies == [[1, 11], [1, 11]]


async def test_the_callees_change_stands_when_the_caller_fails_in_the_end(autojump_clock):
    class Doomed(Cell):
        @handler
        async def note(self, _: Note, ctx: Context[None]) -> None:
            await ctx.ask("counter", Counter.add, Add())
            ctx.tell("sink", Note("never"))
            raise ValueError

    async with simulate() as colony:
        counter = await colony.spawn("/counter", Counter())
        await colony.spawn("/sink", Sink())
        with pytest.raises(Undeliverable, match="handler_failed"):
            await (await colony.spawn("/doomed", Doomed())).ask(Doomed.note, Note())
        assert await counter.ask(Counter.add, Add(0)) == 1
        assert await texts(colony) == []


async def test_a_reply_to_an_outside_ask_survives_a_crash(tmp_path, autojump_clock):
    with pytest.raises(Crash):
        async with simulate(tmp_path / "c.db") as colony:
            await (await colony.spawn("/counter", Counter())).ask(Counter.add, Add(4))
            raise Crash
    async with simulate(tmp_path / "c.db") as colony:
        assert await (await colony.spawn("/counter", Counter())).ask(Counter.add, Add(0)) == 4


async def test_a_wrong_handler_or_message_is_a_type_error(autojump_clock):
    async with simulate() as colony:
        counter = await colony.spawn("/counter", Counter())
        with pytest.raises(TypeError, match="takes a Add, not a Note"):
            await counter.tell(Counter.add, Note())
        with pytest.raises(TypeError, match=r"has no Sink\.read"):
            await counter.ask(Sink.read, Read())
