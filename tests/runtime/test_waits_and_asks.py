"""Waits beside asks, other tasks, the door and the operator."""

import anyio
import pytest

from colony import Cell, Context, Message, Undeliverable, handler, open_colony
from colony.testing import simulate
from tests.runtime.rig import codes, letters, on_both_backends, replacing

DAY = 86400
seen, down = [], set()


@pytest.fixture(autouse=True)
def afresh():
    seen.clear()
    down.clear()


class Expense(Message):
    id: int
    load: bytes = b""


class Decision(Message):
    id: int


class Notice(Message):
    text: str


class Claim(Cell):
    keyed_by = "id"
    awaits = (Decision,)
    emits = (Notice,)

    @handler
    async def claim(self, it: Expense, ctx: Context[None]) -> None:
        ctx.emit(Notice(f"please decide on {it.id}"))
        await ctx.wait_for(Decision)


class Mailer(Cell):
    @handler
    async def notice(self, it: Notice) -> None:
        if down:
            raise ConnectionError("down")
        seen.append(it.text)


@on_both_backends
async def test_what_goes_out_when_a_wait_begins_keeps_its_id_across_a_clean_restart(tmp_path):
    down.add("smtp")
    async with open_colony(tmp_path / "c.db") as colony:
        claims = await colony.spawn("/claims", Claim())
        await colony.spawn("/mailer", Mailer())
        await colony.apply({"diff": {"add_edges": [{"from": "claims", "to": "mailer"}]}})
        for number in 1, 2:
            await claims.tell(Claim.claim, Expense(number))
            await colony.wait_idle()
            await colony.flush()
    async with open_colony(tmp_path / "c.db", cells=[Claim]) as colony:
        await colony.tell("/mailer", Notice("new"))
        await colony.flush()
    down.clear()
    async with open_colony(tmp_path / "c.db", cells=[Claim, Mailer]) as colony:
        await colony.ref("/mailer", Mailer).ask(Mailer.notice, Notice("last"))
        assert (seen[:-1], await codes(colony)) == (["please decide on 1", "please decide on 2", "new"], [])


class Nagger(Cell):
    awaits = (Decision,)

    @handler
    async def claim(self, _: Expense, ctx: Context[None]) -> None:
        async with anyio.create_task_group() as tasks:

            async def decided() -> None:
                await ctx.wait_for(Decision)
                tasks.cancel_scope.cancel()

            tasks.start_soon(decided)
            for number in range(60):
                await ctx.sleep(0.01)
                seen.append(number)
            tasks.cancel_scope.cancel()


@on_both_backends
async def test_a_task_that_replays_its_waits_is_not_taken_for_idle():
    async with open_colony() as colony:
        ref = await colony.spawn("/n", Nagger())
        await ref.ask(Nagger.claim, Expense(1), timeout=100)
        assert (max(seen), colony.next_due) == (59, None)


class Approver(Cell):
    awaits = (Decision,)

    @handler
    async def claim(self, it: Expense, ctx: Context[None]) -> int:
        return (await ctx.wait_for(Decision)).id


class Caller(Cell):
    @handler
    async def claim(self, it: Expense, ctx: Context[None]) -> None:
        seen.append(await ctx.ask("/approver", Approver.claim, it))


class Caller2(Caller):
    pass


async def test_a_replacement_is_woken_by_the_reply_that_its_predecessor_waited_for(autojump_clock):
    async with simulate(cells=[Caller2]) as colony:
        await colony.spawn("/approver", Approver())
        await (await colony.spawn("/caller", Caller())).tell(Caller.claim, Expense(1))
        await anyio.sleep(10)
        await colony.spawn("/other", Caller2())
        await colony.apply(replacing("caller", colony._runtime.graph.node("/other").type))
        await anyio.sleep(10)
        await colony.tell("/approver", Decision(7))
        await anyio.sleep(DAY)
        assert (seen, await codes(colony)) == ([7], [])


async def test_the_message_that_a_full_cell_waits_for_is_let_in(autojump_clock):
    async with simulate() as colony:
        ref = await colony.spawn("/approver", Approver())
        with anyio.move_on_after(60):
            for number in range(100):
                await ref.tell(Approver.claim, Expense(number, bytes(1 << 20)))
        first = (await colony.ledger.waits())[0].id
        with anyio.fail_after(DAY):
            await colony.tell("/approver", Decision(0))
        await anyio.sleep(1)
        assert (await colony.ledger.waits())[0].id > first


async def test_the_operator_gives_up_on_a_waiting_key_with_20_kb_of_mail(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/claims", Claim())
        number = await colony.tell("/claims", Expense(1, bytes(20_000)))
        await anyio.sleep(10)
        await colony.give_up(number)
        assert "given_up" in await codes(colony)


class Locker(Cell):
    awaits = (Decision,)

    @handler
    async def claim(self, _: Expense, ctx: Context[None]) -> None:
        ctx.tell("/mailer", Notice("reserve"))
        try:
            await ctx.wait_for(Decision)
        finally:
            ctx.tell("/mailer", Notice("release"))


async def test_what_a_finally_block_tells_does_not_go_out_when_the_wait_begins(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/mailer", Mailer())
        await (await colony.spawn("/l", Locker())).tell(Locker.claim, Expense(1))
        await anyio.sleep(DAY)
        assert seen == ["reserve"]


class Ping(Cell):
    @handler
    async def claim(self, it: Expense, ctx: Context[None]) -> None:
        await ctx.ask("/pong", Pong.claim, it)

    @handler
    async def notice(self, _: Notice) -> None:
        pass


class Pong(Cell):
    seconds: float

    @handler
    async def claim(self, _: Expense, ctx: Context[None]) -> None:
        await ctx.sleep(self.seconds)
        try:
            await ctx.ask("/ping", Ping.notice, Notice(""))
        except Undeliverable as error:
            seen.append(error.code)


@pytest.mark.parametrize("seconds", [0, 5])
async def test_a_cycle_through_a_turn_that_has_waited_is_refused(seconds, autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/pong", Pong(seconds))
        await (await colony.spawn("/ping", Ping())).tell(Ping.claim, Expense(1))
        await anyio.sleep(DAY)
        assert seen == ["ask_cycle"]


class Front(Cell):
    keyed_by = "id"
    concurrency = 4

    @handler
    async def claim(self, it: Expense, ctx: Context[None]) -> None:
        await ctx.ask("/approver", Approver.claim, it)

    @handler
    async def other(self, it: Decision) -> None:
        seen.append(it.id)


async def test_keys_whose_asks_are_behind_a_wait_hold_no_worker(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/approver", Approver())
        front = await colony.spawn("/front", Front())
        for number in range(5):
            await front.tell(Front.claim, Expense(number))
        await anyio.sleep(10)
        await front.tell(Front.other, Decision(99))
        await anyio.sleep(DAY)
        assert (seen, len(colony._runtime.turns.running())) == ([99], 0)


class Stepper(Cell):
    awaits = (Decision,)

    @handler
    async def claim(self, _: Expense, ctx: Context[None]) -> None:
        async def approval() -> int:
            return (await ctx.wait_for(Decision, timeout=7 * DAY)).id

        seen.append(await ctx.step("approval", approval))


async def test_a_wait_inside_a_step_is_refused(autojump_clock):
    async with simulate() as colony:
        await (await colony.spawn("/s", Stepper())).tell(Stepper.claim, Expense(1))
        await anyio.sleep(7200)
        [letter] = await letters(colony)
        assert "the step 'approval' cannot wait" in letter.detail
