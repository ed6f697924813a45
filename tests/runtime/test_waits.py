"""Turns that wait for a message or a time."""

import time
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import pytest

from colony import (
    Cell,
    ColonyError,
    Context,
    Message,
    State,
    Supervision,
    Undeliverable,
    connect,
    handler,
    open_colony,
)
from colony.runtime import waits
from colony.testing import simulate
from tests.runtime.rig import codes, held, letters, on_both_backends, replacing
from tests.specimens import edges

DAY = 86400


class Ticket(Message):
    who: str = "ada"
    number: int = 0


class Decision(Message):
    who: str = "ada"
    number: int = 0


class Done(State):
    results: list[Any] = []


def desk(body, name="Desk", **members):
    """Return a class whose handler keeps what `body(ticket, ctx)` gives in `results`."""

    async def take(self, ticket: Ticket, ctx: Context[Done]) -> Any:
        ctx.state.results.append(result := await body(ticket, ctx))
        return result

    members = {
        "take": handler(take),
        "awaits": (Decision,),
        "emits": (Ticket,),
        "__module__": __name__,
    } | members
    return type(Cell)(name, (Cell,), members)


async def decided(ticket, ctx):
    try:
        return (await ctx.wait_for(Decision, timeout=3 * DAY)).number
    except TimeoutError:
        return "late"


async def results(colony, key, path="/desk"):
    await colony.wait_idle()
    await colony.flush()
    view = await colony.ledger.key(path, key)
    return view.state["results"] if view and view.state else []


@pytest.fixture(params=["ada", ""], ids=["keyed", "not keyed"])
def key(request):
    return request.param


@pytest.fixture
def opened(key, tmp_path):
    @asynccontextmanager
    async def opened(body=decided, **members):
        async with simulate(tmp_path / "c.db") as colony:
            await colony.spawn("/desk", desk(body, keyed_by="who" if key else None, **members)())
            yield colony

    return opened


async def test_a_wait_lasts_days_and_restarts_holds_no_worker_and_keeps_order(opened, key, autojump_clock):
    async with opened() as colony:
        number = await colony.tell("/desk", Ticket())
        await colony.tell("/desk", Ticket())
        await colony.wait_idle()
        await anyio.sleep(DAY)
        [wait] = await colony.ledger.waits()
        assert (wait.id, wait.key, wait.type, wait.waits_for) == (number, key, "Ticket", "Decision")
        assert (await held(colony), colony._runtime.turns.running()) == ([], [])
    async with opened() as colony:
        await anyio.sleep(DAY)
        trace = await colony.tell("/desk", Decision(number=1))
        assert await results(colony, key) == [1]
        assert [hop.outcome for hop in await colony.ledger.trace(trace)] == ["handled"]
        await anyio.sleep(3 * DAY - 1)
    async with opened() as colony:
        assert await results(colony, key) == [1]
        await anyio.sleep(2)
        assert (await results(colony, key), await colony.ledger.waits()) == ([1, "late"], [])


async def test_a_message_that_comes_early_or_to_a_dormant_cell_is_kept_for_the_wait(
    opened, key, tmp_path, autojump_clock
):
    async with opened() as colony:
        await colony.tell("/desk", Decision(number=1))
        await colony.tell("/desk", Ticket())
        await colony.tell("/desk", Ticket())
        assert await results(colony, key) == [1]
    async with simulate(tmp_path / "c.db") as colony:
        await colony.tell("/desk", Decision(number=2))
    async with opened() as colony:
        assert await results(colony, key) == [1, 2]


async def test_where_leaves_a_stray_message_which_becomes_a_dead_letter_and_can_be_retried(
    opened, key, autojump_clock
):
    async def matching(ticket, ctx):
        return (await ctx.wait_for(Decision, where=lambda it: it.number == ticket.number)).number

    async with opened(matching) as colony:
        await colony.tell("/desk", Ticket(number=1))
        await colony.tell("/desk", Decision(number=2))
        assert await results(colony, key) == []
        await colony.tell("/desk", Decision(number=1))
        await anyio.sleep(7 * DAY + 1)
        assert (await results(colony, key), await codes(colony)) == ([1], ["not_awaited"])
        await colony.tell("/desk", Ticket(number=2))
        await colony.retry("all")
        assert await results(colony, key) == [1, 2]


async def test_a_retry_gets_the_same_message_the_same_time_out_and_no_second_sleep(
    opened, key, autojump_clock
):
    seen = []

    async def body(ticket, ctx):
        outcome = [await decided(ticket, ctx), await decided(ticket, ctx)]
        await ctx.sleep(DAY)
        seen.append((outcome, round(anyio.current_time() / DAY)))
        if len(seen) < 3:
            raise OSError

    async with opened(body) as colony:
        await colony.tell("/desk", Ticket())
        await colony.tell("/desk", Decision(number=1))
        await anyio.sleep(3.5 * DAY)
        await colony.tell("/desk", Decision(number=2))
        await anyio.sleep(DAY)
    assert seen == [([1, "late"], 4)] * 3


async def test_what_was_emitted_goes_out_once_when_the_wait_begins(opened, key, autojump_clock):
    async def asking(ticket, ctx):
        ctx.emit(Ticket(number=1))
        ctx.tell("/person", Ticket(number=2))
        await decided(ticket, ctx)
        ctx.emit(Ticket(number=1))
        await ctx.sleep(10)
        ctx.emit(Ticket(number=3))

    async def hearing(ticket, ctx):
        return ticket.number

    async with opened(asking) as colony:
        await colony.spawn("/person", desk(hearing, "Person")())
        await colony.apply({"diff": {"add_edges": edges(("desk", "person"))}})
        await colony.tell("/desk", Ticket())
        assert await results(colony, "", "/person") == [1, 2]
        await colony.tell("/desk", Decision())
        await anyio.sleep(20)
        assert await results(colony, "", "/person") == [1, 2, 1, 3]


async def test_a_wait_lets_a_step_beside_it_finish_and_ends_at_the_first_of_several(
    opened, key, autojump_clock
):
    ran = []

    async def slow() -> None:
        ran.append("began")
        await anyio.sleep(30)
        ran.append("ended")

    async def body(ticket, ctx):
        async def remind():
            await ctx.step("slow", slow)
            await ctx.sleep(DAY)
            await ctx.step("remind", ran.append, "reminded")
            await ctx.sleep(10 * DAY)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(remind)
            number = await decided(ticket, ctx)
            tasks.cancel_scope.cancel()
        return number

    async with opened(body) as colony:
        await colony.tell("/desk", Ticket())
        await anyio.sleep(2 * DAY)
        assert (ran, colony._runtime.turns.running()) == (["began", "ended", "reminded"], [])
        await colony.tell("/desk", Decision(number=5))
        assert (await results(colony, key), len(ran)) == ([5], 3)


async def test_a_cancel_scopes_deadline_around_a_wait_still_comes(opened, key, autojump_clock):
    async def body(ticket, ctx):
        with anyio.move_on_after(60):
            return (await ctx.wait_for(Decision)).number
        return "moved on"

    async with opened(body) as colony:
        for _ in range(2):
            await colony.tell("/desk", Ticket())
        await anyio.sleep(90)
        await colony.tell("/desk", Decision(number=1))
        assert await results(colony, key) == ["moved on", 1]


async def test_a_message_that_comes_while_the_turn_is_being_cancelled_is_not_missed(
    opened, key, autojump_clock
):
    async def body(ticket, ctx):
        try:
            return await decided(ticket, ctx)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(5)

    async with opened(body) as colony:
        await colony.tell("/desk", Ticket())
        await anyio.sleep(1)
        await colony.tell("/desk", Decision(number=1))
        assert await results(colony, key) == [1]


async def test_unordered_mail_passes_a_wait(opened, key, autojump_clock):
    async def body(ticket, ctx):
        return ticket.number or await decided(ticket, ctx)

    for number in 1, 2:
        async with opened(body, supervision=Supervision(ordered=False)) as colony:
            if number == 1:
                await colony.tell("/desk", Ticket())
            await colony.tell("/desk", Ticket(number=number))
            await colony.flush()
    async with opened(body, supervision=Supervision(ordered=False)) as colony:
        assert await results(colony, key) == [1, 2]
        await colony.tell("/desk", Decision(number=3))
        assert await results(colony, key) == [1, 2, 3]


async def test_a_caller_waits_with_its_callee_and_is_not_stuck(opened, key, tmp_path, autojump_clock):
    async def calling(ticket, ctx):
        return await ctx.ask("/desk", desk(decided).take, ticket)

    for boot in range(2):
        async with opened() as colony:
            await colony.spawn("/caller", desk(calling, "Caller", keyed_by="who")())
            if not boot:
                await colony.tell("/caller", Ticket())
            await anyio.sleep(DAY)
            assert [x.waits_for for x in await colony.ledger.waits()] == ["a reply of /desk", "Decision"]
            assert (await held(colony), colony._runtime.turns.running()) == ([], [])
            if boot:
                await colony.tell("/desk", Decision(number=4))
                assert await results(colony, "ada", "/caller") == [4]


async def test_the_operator_gives_up_on_a_wait_and_retries_it(opened, key, autojump_clock):
    async with opened() as colony:
        number = await colony.tell("/desk", Ticket())
        await colony.wait_idle()
        await colony.give_up(number)
        [letter] = await letters(colony)
        assert (letter.code, letter.steps[0].kind, await colony.ledger.waits()) == ("given_up", "wait", [])
        await colony.retry(number)
        await colony.tell("/desk", Decision(number=1))
        assert await results(colony, key) == [1]


async def test_a_replacement_goes_on_with_the_wait_and_kept_mail_becomes_dead_letters(
    opened, key, autojump_clock
):
    async with opened() as colony:
        await colony.spawn("/spare", desk(decided, "Next", keyed_by="who" if key else None)())
        await colony.tell("/desk", Ticket())
        if key:
            await colony.tell("/desk", Decision("bob"))
        await anyio.sleep(2 * DAY)
        await colony.apply(replacing("desk", "Next"))
        await anyio.sleep(DAY + 1)
        assert (await results(colony, key), await codes(colony)) == (["late"], ["cell_removed"] * bool(key))


async def test_only_so_many_messages_are_kept(opened, monkeypatch, autojump_clock):
    monkeypatch.setattr(waits, "MAX_KEPT", 2)
    async with opened() as colony:
        for _ in range(3):
            await colony.tell("/desk", Decision())
        assert await codes(colony) == ["not_awaited"]


async def test_a_wait_for_a_type_that_is_not_declared_says_so(opened, autojump_clock):
    async with opened(awaits=()) as colony:
        await colony.tell("/desk", Ticket())
        await colony.wait_idle()
        assert "Desk waits for a 'Decision': add that to its `awaits`" in (await letters(colony))[0].detail
        with pytest.raises(Undeliverable, match="no_handler"):
            await colony.tell("/desk", Decision())
        with pytest.raises(TypeError, match="both awaits and handles Ticket"):
            await colony.spawn("/both", desk(decided, "Both", awaits=(Ticket,))())


async def test_waiting_keys_leave_memory(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/desk", desk(decided, keyed_by="who")())
        for who in range(600):
            await colony.tell("/desk", Ticket(str(who)))
        await colony.wait_idle()
        assert not colony._runtime.directory.at("/desk").keys
        await colony.tell("/desk", Decision("7", 1))
        await anyio.sleep(3 * DAY + 1)
        assert [await results(colony, who) for who in ("7", "599")] == [[1], ["late"]]
        assert (await colony.ledger.totals()).waiting == 0


@on_both_backends
async def test_a_sleep_follows_the_colonys_clock_and_a_command_does_not_wait_for_it(tmp_path):
    async def body(ticket, ctx):
        with suppress(Exception):
            await ctx.sleep(DAY)
        return (await ctx.wait_for(Decision)).number

    cls = desk(body, keyed_by="who")
    async with open_colony(tmp_path / "c.db") as colony:
        await (await colony.spawn("/desk", cls())).tell(cls.take, Ticket())
        assert await results(colony, "ada") == []
    async with connect(tmp_path / "c.db", cells=[cls]) as remote:
        with pytest.raises(ColonyError, match="held up by a Ticket that waits for sleep"):
            await remote.ask("/desk", cls.take, Ticket())
    async with open_colony(tmp_path / "c.db", cells=[cls], clock=lambda: time.time() + DAY) as colony:
        await colony.wait_idle()
        await colony.tell("/desk", Decision(number=1))
        assert await results(colony, "ada") == [1]


async def test_a_late_answer_does_not_answer_the_next_request(opened, key, autojump_clock):
    async with opened() as colony:
        await colony.tell("/desk", Ticket())
        await anyio.sleep(4 * DAY)
        await colony.tell("/desk", Decision(number=1))
    async with opened() as colony:
        await colony.tell("/desk", Decision(number=2))
        await colony.tell("/desk", Ticket())
        await colony.tell("/desk", Decision(number=3))
        assert (await results(colony, key), await codes(colony)) == (["late", 3], ["not_awaited"] * 2)
        await colony.tell("/desk", Decision(number=4))  # The last wait did not time out, so this is early.
        await colony.tell("/desk", Ticket())
        assert await results(colony, key) == ["late", 3, 4]


async def test_a_late_answer_is_kept_for_another_wait_of_the_same_turn(opened, key, autojump_clock):
    async def body(ticket, ctx):
        first = await decided(ticket, ctx)
        await ctx.sleep(2 * DAY)
        return [first, await decided(ticket, ctx)]

    async with opened(body) as colony:
        await colony.tell("/desk", Ticket())
        await anyio.sleep(4 * DAY)
        await colony.tell("/desk", Decision(number=1))
        await anyio.sleep(2 * DAY)
        assert (await results(colony, key), await codes(colony)) == ([["late", 1]], [])


@pytest.mark.parametrize("how", [{"timeout": 0}, {"timeout": DAY, "where": lambda it: it.number == 1}])
async def test_a_poll_or_a_wait_with_a_filter_makes_no_message_late(opened, key, how, autojump_clock):
    async def body(ticket, ctx):
        with suppress(TimeoutError):
            return (await ctx.wait_for(Decision, **how)).number

    async with opened(body) as colony:
        await colony.tell("/desk", Ticket())
        await anyio.sleep(2 * DAY)
        await colony.tell("/desk", Decision(number=1))
        await colony.tell("/desk", Ticket())
        assert (await results(colony, key), await codes(colony)) == ([None, 1], [])
