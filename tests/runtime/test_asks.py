from contextlib import suppress

import anyio
import pytest

from colony import Cell, Context, Message, Retry, State, Supervision, Undeliverable, handler
from colony.testing import Crash, simulate
from tests.runtime.stage import ENDINGS, acting, cell_that, run_twice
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


@pytest.mark.parametrize("ending", ENDINGS)
async def test_an_ask_that_differs_is_made_anew(tmp_path, ending, autojump_clock):
    amounts = iter([40, 1, 400, 1])

    async def body(ctx):
        return [await ctx.ask("/counter", Counter.add, Add(next(amounts))) for _ in range(2)]

    assert await run_twice(tmp_path / "c.db", body, ending) == ([[40, 41], [441, 41]], [])


def asking(body, *, timeout=None, **supervision):
    """A colony in which /actor asks /callee, whose handler is `body`."""
    callee = cell_that(body, "Callee")

    async def ask(ctx):
        return await ctx.ask("/callee", callee.note, Note(), timeout=timeout)

    return acting(ask, others={"/callee": callee()}, **supervision)


async def test_a_failed_ask_is_sent_again_as_the_same_envelope(autojump_clock):
    envelopes, down = [], True

    async def callee(ctx):
        envelopes.append(ctx.envelope.id)
        if down:
            raise ConnectionError

    async with asking(callee) as colony:
        await anyio.sleep(600)
        assert [x.id for x in await colony.ledger.dead_letters()] == envelopes[:1]
        assert [x.path for x in await colony.ledger.held()] == ["/actor"]
        down = False
        await anyio.sleep(61)
        assert (await dead(colony), await colony.ledger.held(), len(set(envelopes))) == ([], [], 1)


async def test_a_callees_bug_is_a_bug_for_its_caller_too(autojump_clock):
    async def callee(_):
        raise KeyError

    async with asking(callee) as colony:
        assert await dead(colony) == ["handler_failed"] * 2


async def test_the_wait_that_a_callee_names_passes_to_its_caller(autojump_clock):
    times = []

    async def callee(_):
        times.append(anyio.current_time())
        if len(times) == 1:
            raise Retry(after=500)

    async with asking(callee):
        await anyio.sleep(1000)
    assert times == pytest.approx([0, 500])


async def test_after_a_timeout_the_next_attempt_waits_for_the_same_message(autojump_clock):
    attempts = []

    async def callee(ctx):
        attempts.append(ctx.attempt)
        await anyio.sleep(10)

    async with asking(callee, timeout=1) as colony:
        await anyio.sleep(60)
        assert (await dead(colony), await colony.ledger.held(), attempts) == ([], [], [1])


async def test_a_loop_that_asks_again_after_a_timeout_sends_one_message(autojump_clock):
    envelopes = []

    async def slow(ctx):
        envelopes.append(ctx.envelope.id)
        await anyio.sleep(10)

    async def body(ctx):
        for _ in range(20):
            with suppress(TimeoutError):
                return await ctx.ask("/callee", callee.note, Note(), timeout=1)
        raise AssertionError

    callee = cell_that(slow, "Callee")
    async with acting(body, others={"/callee": callee()}) as colony:
        assert (await dead(colony), len(envelopes)) == ([], 1)


async def test_only_the_operator_sends_again_an_ask_that_was_given_up(autojump_clock):
    envelopes = []

    async def callee(ctx):
        envelopes.append(ctx.envelope.id)
        if len(envelopes) == 1:
            await anyio.sleep_forever()

    async with asking(callee) as colony:
        await anyio.sleep(1)
        await colony.give_up(envelopes[0])
        assert (await dead(colony), len(envelopes)) == (["given_up", "handler_failed"], 1)
        await colony.retry("all", cell="/actor")
        assert (await dead(colony), envelopes) == ([], envelopes[:1] * 2)


async def test_an_ask_of_a_dormant_cell_fails_and_is_made_once_the_cell_runs(tmp_path, autojump_clock):
    class Absent(Counter):
        pass

    actor = cell_that(lambda ctx: ctx.ask("/absent", Counter.add, Add()))
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/absent", Absent())
    async with simulate(tmp_path / "c.db") as colony:
        await (await colony.spawn("/actor", actor())).tell(actor.note, Note())
        await anyio.sleep(60)
        [held] = await colony.ledger.held()
        assert "cell_dormant" in held.cause
        absent = await colony.spawn("/absent", Absent())
        await anyio.sleep(70)
        assert await absent.ask(Counter.add, Add(0)) == 1


class Items(State):
    items: list[int] = []


class Keeper(Cell):
    @handler
    async def read(self, _: Read, ctx: Context[Items]) -> list[int]:
        return ctx.state.items


async def test_a_reply_never_aliases_state_or_its_record(autojump_clock):
    seen = []

    async def body(ctx):
        seen.append(list(items := await ctx.ask("/keeper", Keeper.read, Read())))
        items.append(1)
        if ctx.attempt == 1:
            raise OSError

    async with acting(body, others={"/keeper": Keeper()}) as colony:
        await colony.wait_idle()
        (await colony.ref("/keeper", Keeper).ask(Keeper.read, Read())).append(2)
        assert (await colony.ref("/keeper", Keeper).ask(Keeper.read, Read()), seen) == ([], [[], []])
