"""`renamed_from` on a message's class."""

import anyio
import pytest

from colony import Undeliverable
from colony.testing import simulate
from tests.runtime.rig import codes
from tests.server.rig import served
from tests.upgrades.versions import DAY, load, settled

BASE = """
    class Bill(Message):
        cents: int = 0

    class Go(Message):
        number: int = 0

    class Yes(Message):
        number: int = 0

    class Bank(Cell):
        @handler
        async def charge(self, bill: Bill, ctx: Context[None]) -> int:
            if bill.cents < 0 and "broken" in globals():
                raise ValueError
            calls.append(bill.cents)
            return bill.cents + 1
"""
NEW = {"Bill": "Invoice", "Go": "Begin", "Yes": "Approval"}


def desk(body):
    head = """
    class Desk(Cell):
        awaits = (Yes,)
        emits = (Bill,)

        @handler
        async def take(self, go: Go, ctx: Context[None]) -> None:
    """
    return BASE + head.rstrip() + "".join(f"\n            {line}" for line in body.split("; "))


async def begin(db, source):
    app = load(source)
    async with simulate(db) as colony:
        await colony.spawn("/bank", app.Bank())
        await colony.spawn("/desk", app.Desk())
        await colony.apply({"diff": {"add_edges": [{"from": "desk", "to": "bank"}]}})
        await colony.tell("/desk", app.Go())
        await settled(colony)
    return app


async def test_waiting_mail_and_dead_letters_reach_the_new_handler(autojump_clock, db):
    app = load(BASE + "\n    broken = True")
    async with simulate(db) as colony:
        await (await colony.spawn("/bank", app.Bank())).tell(app.Bank.charge, app.Bill(-1))
        await settled(colony)
    async with simulate(db) as colony:
        await colony.tell("/bank", app.Bill(2))
    app = load(BASE, **NEW)
    async with simulate(db, cells=app.cells) as colony:
        await colony.retry("all")
        await settled(colony)
        assert (app.calls, await codes(colony)) == ([2, -1], [])


@pytest.mark.parametrize(
    "effect",
    [
        "assert await ctx.ask('bank', Bank.charge, Bill(5)) == 6",
        "assert await ctx.ask_all(['bank'], Bank.charge, Bill(5), timeout=9) == {'bank': 6}",
        "ctx.emit(Bill(5))",
        "ctx.tell('bank', Bill(5))",
        "ctx.emit_plain(Bill.__name__, {'cents': 5})",
        "assert await ctx.step('pay', lambda a, b: calls.append(5) or b[0], go, [Bill(5)]) == Bill(5)",
    ],
)
async def test_what_a_waiting_turn_has_done_is_not_done_again(autojump_clock, db, effect):
    source = desk(f"{effect}; {effect}; await ctx.wait_for(Yes); {effect}; calls.append('end')")
    assert (await begin(db, source)).calls == [5, 5]
    app = load(source, **NEW)
    async with simulate(db, cells=app.cells) as colony:
        await colony.tell("/desk", app.Approval())
        await settled(colony)
        assert (sorted(app.calls, key=str), await codes(colony)) == ([5, "end"], [])


async def test_a_late_reply_stays_out_of_ask_all(autojump_clock, db):
    source = desk(
        "replies = await ctx.ask_all(['bank'], Bank.charge, Bill(5), timeout=1); "
        "await ctx.wait_for(Yes); calls.append(replies)"
    ).replace("calls.append(bill.cents)", "await anyio.sleep(2)")
    await begin(db, source)
    app = load(source, **NEW)
    async with simulate(db, cells=app.cells) as colony:
        await colony.tell("/desk", app.Approval())
        await settled(colony)
    assert app.calls == [{}]


async def test_a_step_that_failed_keeps_its_key(autojump_clock, db):
    source = desk("await ctx.step('pay', lambda _: calls.append(step_key()) or open('/'), go)")
    [key] = set((await begin(db, source)).calls)
    app = load(source, **NEW)
    async with simulate(db, cells=app.cells):
        await anyio.sleep(100)
    assert set(app.calls) == {key}


async def test_an_approval_that_was_taken_or_kept_is_not_lost(autojump_clock, db):
    source = desk(
        "calls.append([(await ctx.wait_for(Yes, where=lambda x: x.number == n)).number for n in (1, 2, 3)])"
    )
    app = await begin(db, source)
    async with simulate(db, cells=app.cells) as colony:
        for number in 1, 3:
            await colony.tell("/desk", app.Yes(number))
        await settled(colony)
    app = load(source, **NEW)
    async with simulate(db, cells=app.cells) as colony:
        await colony.tell("/desk", app.Approval(2))
        await anyio.sleep(8 * DAY)
        assert (app.calls, await codes(colony)) == ([[1, 2, 3]], [])


async def test_a_wait_keeps_its_deadline(autojump_clock, db):
    source = desk(
        "try: await ctx.wait_for(Yes, timeout=100); except TimeoutError: calls.append(anyio.current_time())"
    )
    await begin(db, source)
    app = load(source, **NEW)
    async with simulate(db, cells=app.cells):
        await anyio.sleep(300)
    assert app.calls == [pytest.approx(100, abs=1)]


SERIES = """
    class Poll(Message):
        pass

    class Stop(Message):
        key: str

    class Poller(Cell):
        @handler
        async def start(self, _: Started, ctx: Context[None]) -> None:
            ctx.schedule(Poll(), every=100)

        @handler
        async def stop(self, stop: Stop, ctx: Context[None]) -> None:
            ctx.unschedule(stop.key)

        @handler
        async def _poll(self, _: Poll) -> None:
            calls.append(round(anyio.current_time()))
"""


@pytest.mark.parametrize("key", ["Poll", "Check"])
@pytest.mark.parametrize("set_again", [True, False])
async def test_a_series_is_not_duplicated_keeps_its_times_and_ends_by_either_name(
    autojump_clock, db, key, set_again
):
    async with simulate(db) as colony:
        await colony.spawn("/poller", load(SERIES).Poller())
        await anyio.sleep(150)
    app = load(
        SERIES if set_again else SERIES.replace("ctx.schedule(Poll(), every=100)", "pass"), Poll="Check"
    )
    async with simulate(db, cells=app.cells) as colony:
        await anyio.sleep(200)
        await colony.tell("/poller", app.Stop(key))
        await anyio.sleep(500)
    assert app.calls == [200, 300]


async def test_an_idempotency_key_survives_the_rename_and_still_tells_messages_apart(autojump_clock, db):
    app = load(BASE)
    async with simulate(db) as colony:
        await (await colony.spawn("/bank", app.Bank())).ask(app.Bank.charge, app.Bill(1), idempotency_key="k")
    app = load(BASE.replace("cents: int = 0", "cents: int = 0\n        note: str = ''"), **NEW)
    async with simulate(db, cells=app.cells) as colony:
        bank = colony.ref("/bank", app.Bank)
        assert await bank.ask(app.Bank.charge, app.Invoice(1), idempotency_key="k") == 2
        with pytest.raises(Undeliverable, match="another message"):
            await bank.ask(app.Bank.charge, app.Invoice(2), idempotency_key="k")
    assert app.calls == []


async def test_a_sender_may_still_use_the_old_name(autojump_clock, db):
    source = desk("await ctx.wait_for(Yes); calls.append('approved')")
    old = await begin(db, source)
    app = load(source, **NEW)
    async with simulate(db, cells=app.cells) as colony:
        for bill in app.Invoice(1), old.Bill(1):
            await colony.tell("/bank", bill, idempotency_key="k")
        await colony.tell("/desk", old.Yes())
        await settled(colony)
    assert app.calls == [1, "approved"]


async def test_a_cell_with_no_class_reaches_the_new_handler_by_the_old_name(autojump_clock, db):
    relay = """
    class Relay(Cell):
        emits = (Message,)

        @handler
        async def go(self, _: Go, ctx: Context[None]) -> None:
            ctx.emit_plain("Bill", {"cents": 3})
    """
    app = load(BASE + relay, **NEW)
    root = {"cells": {"a": {"type": "Relay"}, "b": {"type": "Bank"}}, "edges": [{"from": "a", "to": "b"}]}
    async with simulate(root=root, cells=app.cells) as colony:
        await colony.tell("/a", app.Begin())
        await settled(colony)
    assert app.calls == [3]


async def test_a_dormant_cell_keeps_mail_that_it_knows_by_the_old_name(autojump_clock, db):
    source = desk("ctx.emit(Bill(go.number))")
    await begin(db, source)
    app = load(source, **NEW)
    async with simulate(db, cells=[app.Desk]) as colony:
        await colony.tell("/desk", app.Begin(1))
        await settled(colony)
        await colony.tell("/bank", app.Invoice(2))
        await colony.spawn("/bank", app.Bank())
        await settled(colony)
        assert (app.calls, await codes(colony)) == ([1, 2], [])


async def test_old_mail_is_forwarded_under_the_new_name(autojump_clock, db):
    source = (
        BASE
        + """
    class Desk(Cell):
        emits = (Bill,)

        @handler
        async def take(self, _: Bill, ctx: Context[None]) -> None:
            ctx.forward()
    """
    )
    app = load(source)
    root = {"cells": {"a": {"type": "Desk"}, "b": {"type": "Bank"}}, "edges": [{"from": "a", "to": "b"}]}
    async with simulate(db, root=root, cells=app.cells):
        pass
    async with simulate(db) as colony:
        trace = await colony.tell("/a", app.Bill(4))
    app = load(source, **NEW)
    async with simulate(db, cells=app.cells) as colony:
        hops = await (await settled(colony)).trace(trace)
    assert ([x.envelope.hop["route"] for x in hops], app.calls) == (["Bill", "Invoice"], [4])


def hive(name):
    edge = {"from": ".", "to": "bank", "condition": f"hop.route == '{name}' && body.cents > 0"}
    return {"cells": {"shop": {"accepts": [name], "cells": {"bank": {"type": "Bank"}}, "edges": [edge]}}}


@pytest.mark.parametrize("name", ["Bill", "Invoice"])
async def test_a_condition_and_a_contract_hold_under_either_name(autojump_clock, db, name):
    old = load(BASE)
    async with simulate(db, root=hive("Bill"), cells=old.cells):
        pass
    app = load(BASE, **NEW)
    async with simulate(db, root=hive(name), cells=app.cells) as colony:
        await colony.spawn("/shop/other", app.Bank())
        for bill in app.Invoice(1), old.Bill(2), app.Invoice(0):
            await colony.tell("/shop", bill)
        await settled(colony)
        assert (app.calls, await codes(colony)) == ([1, 2], ["no_route"])


async def test_a_private_handler_stays_private_under_the_old_name(autojump_clock, db):
    old, app = load(SERIES), load(SERIES, Poll="Check")
    async with simulate() as colony:
        await colony.spawn("/poller", app.Poller())
        with pytest.raises(Undeliverable, match="not Poll"):
            await colony.tell("/poller", old.Poll())


async def test_a_webhook_under_the_old_name_is_understood_and_its_repeat_is_known(db):
    async def post(client, name, cents, key):
        message = {"target": "/bank", "type": name, "body": {"cents": cents}}
        return (await client.post("/messages", json=message, headers={"Idempotency-Key": key})).status_code

    async with served(db) as (colony, client):
        await colony.spawn("/bank", load(BASE).Bank())
        assert await post(client, "Bill", 1, "a") == 202
        await settled(colony)
    app = load(BASE, **NEW)
    async with served(db, cells=app.cells) as (colony, client):
        posts = ("Bill", 1, "a"), ("Invoice", 1, "a"), ("Bill", 2, "b"), ("Invoice", 2, "b")
        assert [await post(client, *each) for each in posts] == [202] * 4
        assert await post(client, "Bill", "many", "c") >= 400
        await settled(colony)
    assert app.calls == [2]


async def test_approvals_of_the_new_name_end_the_waits_of_a_cell_that_was_dormant(autojump_clock, db):
    boss = """

    class Boss(Cell):
        emits = (Yes,)

        @handler
        async def go(self, _: Go, ctx: Context[None]) -> None:
            ctx.emit(Yes())
    """
    source = desk("for _ in range(3): await ctx.wait_for(Yes); calls.append('approved')") + boss
    await begin(db, source)
    app = load(source, **NEW)
    async with simulate(db) as colony:
        await colony.spawn("/boss", app.Boss())
        await colony.apply({"diff": {"add_edges": [{"from": "boss", "to": "desk"}]}})
        for path, message in ("/desk", app.Approval()), ("/boss", app.Begin()), ("/boss", app.Begin()):
            await colony.tell(path, message)
        await settled(colony)
        await colony.spawn("/desk", app.Desk())
        await settled(colony)
    assert app.calls == ["approved"]
