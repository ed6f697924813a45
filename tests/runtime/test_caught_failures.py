"""A later attempt takes the same branch as an earlier one, also after a caught failure."""

import uuid
from contextlib import suppress

import anyio
import httpx
import pytest

from colony import Retry, Undeliverable, step_key
from colony.llm import ModelSpec
from colony.testing import Crash, ScriptedModel, simulate
from colony.tools import BudgetSpent, run_tools
from tests.runtime.rig import codes, letters
from tests.runtime.stage import acting, cell_that
from tests.runtime.test_waits import DAY, Decision, Ticket, desk, results
from tests.specimens import Note


class Bank:
    """Its cards are down for the first minute."""

    def __init__(self):
        self.paid, self.keys = [], set()

    async def pay(self, how: str) -> str:
        if how == "card":
            self.keys.add(step_key())
            if anyio.current_time() < 60:
                response = httpx.Response(503)
                raise httpx.HTTPStatusError("down", request=httpx.Request("GET", "/"), response=response)
        self.paid.append(how)
        return how


@pytest.mark.parametrize("then", ["wait", "crash", "outage of a later step", "bug", "outage of no step"])
async def test_a_fallback_is_not_paid_beside_the_first_choice(then, tmp_path, autojump_clock):
    bank, ways = Bank(), []

    async def mail() -> None:
        if len(ways) == 1:
            raise ConnectionError

    async def body(ctx):
        try:
            ways.append(await ctx.step("pay", bank.pay, "card"))
        except httpx.HTTPStatusError as error:
            assert error.response.status_code == 503
            ways.append(await ctx.step("pay", bank.pay, "invoice"))
            await (ctx.sleep(100) if then == "wait" else anyio.sleep(100))
            if then == "outage of a later step":
                await ctx.step("mail", mail)
            if len(ways) == 1 and then != "outage of no step":
                raise Crash if then == "crash" else KeyError from error
        if len(ways) == 1:
            raise ConnectionError
        await ctx.step("pay", bank.pay, "tip")

    cls = cell_that(body)
    for boot in range(2):
        with suppress(Crash):
            async with simulate(tmp_path / "c.db") as colony:
                await colony.spawn("/actor", cls())
                if not boot:
                    await colony.tell("/actor", Note())
                await anyio.sleep(1000)
                assert await codes(colony) == []
    assert (bank.paid, ways) == (["invoice", "tip"], ["invoice"] * 2)


@pytest.mark.parametrize(
    "shape", ["loop with sleeps", "warn and raise", "sleep and retry", "gather and retry"]
)
async def test_a_failure_that_is_meant_to_be_tried_again_still_succeeds_with_one_step_key(
    shape, autojump_clock
):
    bank = Bank()

    async def body(ctx):
        failed = False
        while True:
            try:
                await ctx.step("card", bank.pay, "card")
                break
            except httpx.HTTPError:
                if shape == "warn and raise":
                    await ctx.step("warn", bank.pay, "warning")
                    raise
                if failed := shape == "gather and retry":
                    break
                await ctx.sleep(25)
                if shape == "sleep and retry":
                    raise Retry(after=10) from None
        await ctx.step("other", bank.pay, "other")
        if failed:
            raise Retry

    async with acting(body) as colony:
        await anyio.sleep(1000)
        assert (await codes(colony), (await colony.ledger.totals()).waiting) == ([], 0)
    assert (sorted(bank.paid), len(bank.keys)) == (["card", "other", *["warning"] * ("warn" in shape)], 1)


async def test_giving_up_after_a_refund_never_goes_on_with_the_charge(autojump_clock):
    bank = Bank()

    async def body(ctx):
        try:
            await ctx.step("reserve", bank.pay, "card")
        except httpx.HTTPError as error:
            await ctx.step("refund", bank.pay, "refund")
            await anyio.sleep(100)
            raise ValueError("no room") from error

    async with acting(body) as colony:
        await anyio.sleep(1000)
        assert (bank.paid, await codes(colony)) == (["refund"], ["handler_failed"])


@pytest.mark.parametrize("how", ["raise", "raise another", "finally", "refund fails once", "Retry"])
async def test_a_charge_that_was_refunded_is_not_taken_as_paid_by_another_attempt(how, autojump_clock):
    bank, refunds = Bank(), []

    async def refund() -> None:
        refunds.append(1)
        if how == "refund fails once" and len(refunds) == 1:
            raise ConnectionError
        await bank.pay("refund")
        await anyio.sleep(100)

    async def body(ctx):
        await ctx.step("charge", bank.pay, "charge")
        try:
            await ctx.step("reserve", bank.pay, "card")
        except httpx.HTTPError as error:
            if how != "finally":
                await ctx.step("refund", refund)
            if how in ("raise another", "Retry"):
                raise Retry if how == "Retry" else RuntimeError from error
            raise
        finally:
            if how == "finally":
                await ctx.step("refund", refund)
        await ctx.step("confirm", bank.pay, "confirm")

    async with acting(body) as colony:
        await anyio.sleep(1000)
        if how == "Retry":
            assert (bank.paid, await codes(colony)) == (["charge", "refund", "card", "confirm"], [])
            return
        [letter] = await letters(colony)
        assert "'reserve' failed, and the handler did more" in letter.detail
        await colony.retry(letter.id)
        await anyio.sleep(1000)
        assert (bank.paid, await codes(colony)) == (["charge", "refund"], ["handler_failed"])


async def test_an_ask_that_failed_or_timed_out_stays_so_after_a_wait(autojump_clock):
    seen = []

    async def callee(ctx):
        await anyio.sleep(5)
        if anyio.current_time() < 100 and ctx.path == "/failing":
            raise ConnectionError

    async def body(ctx):
        outcome = []
        for path, timeout in ("/failing", None), ("/slow", 1):
            try:
                await ctx.ask(path, cls.note, Note(), timeout=timeout)
            except Undeliverable as error:
                outcome.append((error.code, error.transient))
            except TimeoutError:
                outcome.append("late")
        seen.append(outcome)
        await ctx.sleep(DAY)

    cls = cell_that(callee, "Callee")
    async with acting(body, others={"/failing": cls(), "/slow": cls()}):
        await anyio.sleep(2 * DAY)
    assert seen == [[("handler_failed", True), "late"]] * 2


@pytest.mark.parametrize("repeat", range(8))  # trio runs a turn's tasks in a random order.
async def test_a_race_has_the_same_winner_on_replay(repeat, autojump_clock):
    async def body(ticket, ctx):
        winners = []

        async def race(name, wait):
            await wait()
            winners.append(name)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(race, "approved", lambda: ctx.wait_for(Decision))
            tasks.start_soon(race, "expired", lambda: ctx.sleep(DAY))
        await ctx.sleep(3 * DAY)
        return winners

    async with simulate() as colony:
        await colony.spawn("/desk", desk(body, keyed_by="who")())
        await colony.tell("/desk", Ticket())
        await anyio.sleep(2 * DAY)
        await colony.tell("/desk", Decision())
        await anyio.sleep(3 * DAY)
        assert await results(colony, "ada") == [["expired"]]


async def test_the_time_before_a_wait_is_replayed_and_after_it_is_the_clocks(autojump_clock):
    seen = []

    async def body(ctx):
        days = []
        for _ in range(2):
            days.append(ctx.now())
            await ctx.sleep(DAY)
        seen.extend(round((time - days[0]) / DAY) for time in (*days, ctx.now()))

    async with acting(body):
        await anyio.sleep(3 * DAY)
    assert seen == [0, 1, 2]


async def test_a_message_with_a_random_id_goes_out_once_and_such_an_ask_is_refused(autojump_clock):
    heard = []

    async def hear(ctx):
        heard.append(ctx.path)

    async def telling(ctx):
        ctx.tell("/told", Note(str(uuid.uuid4())))
        await ctx.sleep(DAY)
        ctx.tell("/told", Note("after"))

    async def asking(ctx):
        await ctx.ask("/asked", cls.note, Note(str(uuid.uuid4())))
        await ctx.sleep(DAY)

    cls = cell_that(hear, "Hearer")
    for body, expected in (telling, []), (asking, ["step_mismatch"]):
        async with acting(body, others={"/told": cls(), "/asked": cls()}) as colony:
            await anyio.sleep(2 * DAY)
            assert await codes(colony) == expected
    assert heard == ["/told", "/told", "/asked"]


async def test_a_step_that_a_replay_leaves_out_is_reported(autojump_clock, caplog):
    async def body(ctx):
        await ctx.step("early" if anyio.current_time() < 1 else "full", int)
        await ctx.sleep(DAY)

    async with acting(body):
        await anyio.sleep(2 * DAY)
    assert "took another branch after its wait, and skipped steps that it had done: early" in caplog.text


async def test_an_uncaught_wait_timeout_is_not_retried_as_transient(autojump_clock):
    async def body(ticket, ctx):
        await ctx.wait_for(Decision, timeout=60)

    async with simulate() as colony:
        await colony.spawn("/desk", desk(body)())
        await colony.tell("/desk", Ticket())
        await anyio.sleep(65)
        assert "no Decision came within 60 s" in (await letters(colony))[0].detail


async def test_a_wait_under_a_cancel_scopes_deadline_does_not_time_the_turn_out(autojump_clock):
    async def body(ctx):
        with anyio.move_on_after(DAY):
            await ctx.sleep(2 * DAY)

    async with acting(body) as colony:
        await anyio.sleep(DAY + 1)
        assert (await codes(colony), (await colony.ledger.totals()).waiting) == ([], 0)


async def test_a_spent_budget_that_was_caught_still_has_its_results_after_a_wait(autojump_clock):
    seen = []

    def look(order: int) -> int:
        return order

    async def body(ctx):
        try:
            await run_tools(ctx, ModelSpec("m"), "Where is it?", [look], max_calls=2)
        except BudgetSpent as error:
            seen.append([result.text for result in error.results])
            await ctx.sleep(DAY)

    async with acting(body, model=ScriptedModel([{"name": "look", "arguments": {"order": 7}}, ""])):
        await anyio.sleep(2 * DAY)
    assert seen == [["7"]] * 2
