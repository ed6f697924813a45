import sqlite3
from contextlib import asynccontextmanager, closing
from functools import partial

import anyio
import pytest

from colony import Cell, Context, Message, State, handler
from colony.codec import encode
from colony.ledger.approval_questions import decode_wait
from colony.testing import ScriptedModel, simulate
from colony.tools import Approval, ApprovalRequest, Decision, Tool, run_tools
from tests.tools.rig import DAY, SPEC, Go, call, outcome, told


class Ticket(Message):
    customer: str


class Verdict(Decision):
    customer: str


class Seen(State):
    pass


class Shop:
    """A keyed cell whose refunds over `limit` need approval, and what it has done."""

    def __init__(self, *amounts: int) -> None:
        self.limit, self.is_down = 100, False
        self.paid, self.requests, self.statuses = [], [], []

        def script(request):
            made = sum(message.role == "tool" for message in request.messages)
            return call("refund", euros=amounts[made]) if amounts[made:] else "Done."

        self.model = ScriptedModel(script)

    async def refund(self, customer: str, euros: int) -> str:
        if self.is_down:
            raise ConnectionError("the bank is down")
        self.paid.append((customer, euros))
        return "paid"

    def notify(self, request: ApprovalRequest) -> object:
        self.requests.append(request)
        return object()

    @asynccontextmanager
    async def open(self, db=None):
        shop = self

        class Customer(Cell):
            keyed_by = "customer"
            awaits = (Verdict,)

            @handler
            async def ticket(self, _: Ticket, ctx: Context[Seen]) -> None:
                approval = Approval(Verdict, lambda euros: euros > shop.limit, shop.notify, timeout=3 * DAY)
                done = await run_tools(ctx, SPEC, "Refund.", [Tool(partial(shop.refund, ctx.key), approval)])
                shop.statuses.append([result.status for result in done.results])

        async with simulate(db, cells=[Customer], model=self.model) as self.colony:
            await self.colony.spawn("/customers", Customer())
            yield

    async def complain(self, customer="ada"):
        await self.colony.tell("/customers", Ticket(customer))
        await anyio.sleep(60)

    async def decide(self, place, approved=True, reason="", customer=None):
        request = self.requests[place]
        verdict = Verdict(customer or request.key, request=request.id, approved=approved, reason=reason)
        await self.colony.tell(request.path, verdict)
        await anyio.sleep(60)


async def test_only_a_call_over_the_limit_waits_and_it_does_so_across_restarts(tmp_path, autojump_clock):
    shop = Shop(40, 150)
    async with shop.open(tmp_path / "db"):
        await shop.complain()
    await anyio.sleep(2 * DAY)
    async with shop.open(tmp_path / "db"):
        await anyio.sleep(60)
        assert shop.paid == [("ada", 40)]
        await shop.decide(0)
    [request] = shop.requests
    assert (request.tool, request.arguments, request.key) == ("refund", {"euros": 150}, "ada")
    assert shop.paid == [("ada", 40), ("ada", 150)] and len(shop.model.requests) == 3


async def test_a_wait_with_no_question_on_record_goes_on_and_gets_one_when_woken(tmp_path, autojump_clock):
    async with (shop := Shop(150)).open(tmp_path / "db"):
        await shop.complain()
    with closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
        [(data,)] = connection.execute("SELECT input FROM steps WHERE kind = 'wait'")
        times = encode(((wait := decode_wait(data)).deadline, wait.seconds))
        connection.execute("UPDATE steps SET input = ?, awaits = NULL WHERE kind = 'wait'", [times])
    async with shop.open(tmp_path / "db"):
        assert await shop.colony.ledger.questions.all(limit=9) == []
        await shop.colony.tell("/customers", Verdict("ada", request="another", approved=True))
        await anyio.sleep(60)
        [found] = await shop.colony.ledger.questions.all(limit=9)
        assert (found.question.id, found.until, found.answered) == (shop.requests[0].id, wait.deadline, False)
        await shop.decide(0)
        assert await shop.colony.ledger.questions.all(limit=9) == []
    assert (shop.paid, len(shop.requests)) == ([("ada", 150)], 1)


async def test_a_refusal_goes_to_the_model_and_the_person_is_not_asked_the_same_again(autojump_clock):
    async with (shop := Shop(150, 150)).open():
        await shop.complain()
        await shop.decide(0, False, "It was worn.")
    assert (shop.paid, shop.statuses, len(shop.requests)) == ([], [["refused", "refused"]], 1)
    assert told(shop.model)[0] == "Error: a person refused this. It was not done. It was worn."


async def test_a_late_approval_approves_neither_its_own_call_nor_the_next(autojump_clock):
    async with (shop := Shop(150, 900)).open():
        await shop.complain()
        await anyio.sleep(3 * DAY)
        await shop.decide(0)
        assert shop.paid == [] and "did not come" in told(shop.model)[0]
        await shop.decide(1)
    assert (shop.paid, shop.statuses) == ([("ada", 900)], [["timed_out", "done"]])


async def test_an_approval_sent_twice_or_to_another_key_approves_no_equal_call(autojump_clock):
    async with (shop := Shop(150)).open():
        await shop.complain("ada")
        await shop.complain("bob")
        for customer in "ada", "ada", "bob":
            await shop.decide(0, customer=customer)
        await shop.complain("ada")
        await anyio.sleep(4 * DAY)
    assert shop.paid == [("ada", 150)] and len({request.id for request in shop.requests}) == 3
    assert shop.statuses == [["done"], ["timed_out"], ["timed_out"]]


async def test_a_refusal_holds_when_the_limit_was_raised_during_the_wait(autojump_clock):
    async with (shop := Shop(150)).open():
        await shop.complain()
        shop.limit = 1000
        await shop.decide(0, False)
    assert (shop.paid, shop.statuses) == ([], [["refused"]])


async def test_an_approval_outlasts_an_outage_of_its_tool(autojump_clock):
    async with (shop := Shop(150)).open():
        await shop.complain()
        shop.is_down = True
        await shop.decide(0)
        await anyio.sleep(3600)
        shop.is_down = False
        await anyio.sleep(120)
    assert (shop.paid, len(shop.requests), len(shop.model.requests)) == ([("ada", 150)], 1, 2)


def launch(count: int) -> str:
    return "launched"


@pytest.mark.parametrize(("count", "shown"), [(1, 1), (10**30, str(10**30))])
async def test_with_no_notify_the_request_goes_along_the_edges_once(count, shown, autojump_clock):
    requests, answers = [], []

    class Agent(Cell):
        emits, awaits = (ApprovalRequest,), (Decision,)

        @handler
        async def go(self, _: Go, ctx: Context[None]) -> None:
            answers.append((await run_tools(ctx, SPEC, "Go.", [Tool(launch, Approval())])).results[0].text)

    class Boss(Cell):
        @handler
        async def approve(self, request: ApprovalRequest, ctx: Context[None]) -> None:
            requests.append(request.arguments)
            await anyio.sleep(600)
            ctx.tell(request.path, Decision(request=request.id, approved=True))

    root = {
        "cells": {"agent": {"type": "Agent"}, "boss": {"type": "Boss"}},
        "edges": [{"from": "agent", "to": "boss"}],
    }
    model = ScriptedModel([call("launch", count=count), "Done."])
    async with simulate(root=root, cells=[Agent, Boss], model=model) as colony:
        await colony.tell("/agent", Go())
        await anyio.sleep(DAY)
    assert (requests, answers) == ([{"count": shown}], ["launched"])


@pytest.mark.parametrize(("notify", "error"), [(None, "`emits`"), (id, "`awaits`")])
async def test_a_cell_that_cannot_ask_or_wait_is_told_what_to_declare(notify, error, autojump_clock):
    async def always(**arguments):
        return arguments == {"count": 1}

    tools, model = (
        [Tool(launch, Approval(when=always, notify=notify))],
        ScriptedModel([call("launch", count=1)]),
    )
    assert error in (await outcome(lambda ctx: run_tools(ctx, SPEC, "Go.", tools), model)).detail
