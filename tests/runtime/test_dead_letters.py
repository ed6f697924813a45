from contextlib import suppress

import anyio
import pytest

from colony import Cell, ColonyError, Context, Message, Supervision, Undeliverable, handler
from colony.proxy import Proxy
from colony.testing import Crash, simulate
from tests.runtime.stage import acting, cell_that
from tests.specimens import CELLS, Counter, Echo, Note, Sink, add, dead, edges, texts

broken = set()
handled = []


class Secret(Message):
    pass


class Picky(Message):
    def __post_init__(self):
        if "decoding" in broken:
            raise ValueError


class Mendable(Cell):
    supervision = Supervision(timeout=10)

    @handler
    async def note(self, note: Note, ctx: Context[None]) -> None:
        if note.text == "secret":
            ctx.after_commit(Secret())
        elif note.text in broken:
            await anyio.sleep(float("inf") if note.text == "hang" else 0)
            raise {"outage": OSError, "kill": Crash}.get(note.text, KeyError)
        else:
            handled.append(ctx.envelope.id)

    @handler
    async def picky(self, _: Picky, ctx: Context[None]) -> None:
        handled.append(ctx.envelope.id)

    @handler
    async def _secret(self, _: Secret, ctx: Context[None]) -> None:
        assert "secret" not in broken
        handled.append(ctx.envelope.id)


class Successor(Mendable):
    pass


@pytest.fixture(autouse=True)
def all_is_broken():
    handled.clear()
    broken.clear()
    broken.update(["bug", "hang", "outage", "kill", "secret"])


async def change(colony, **diff):
    await colony.apply({"diff": diff})


async def replace(colony, name, template):
    await change(colony, replace_nodes=[{"match": {"name": name}, "with": {"template": template}}])


async def mend_and_retry(colony, code):
    assert await dead(colony) == [code]
    [letter] = await colony.ledger.dead_letters()
    broken.clear()
    assert (await colony.retry(letter.id)).count == 1
    assert (await dead(colony), handled) == ([], [letter.id])
    assert {hop.outcome for hop in await colony.ledger.trace(letter.envelope.trace)} == {"handled"}


@pytest.mark.parametrize(
    ("text", "code"), [("bug", "handler_failed"), ("hang", "handler_timed_out"), ("secret", "handler_failed")]
)
async def test_a_failed_message_is_retried_under_its_id_in_a_later_run(tmp_path, text, code, autojump_clock):
    async with simulate(tmp_path / "c.db") as colony:
        await (await colony.spawn("/m", Mendable())).tell(Mendable.note, Note(text))
        await colony.wait_idle()
    async with simulate(tmp_path / "c.db", cells=[Mendable]) as colony:
        await mend_and_retry(colony, code)


@pytest.mark.parametrize("text", ["outage", "hang"])
async def test_a_message_that_was_given_up_is_retried(text, autojump_clock):
    async with simulate() as colony:
        number = await (await colony.spawn("/m", Mendable())).tell(Mendable.note, Note(text))
        await anyio.sleep(5)
        await colony.give_up(number)
        await mend_and_retry(colony, "given_up")


async def test_an_undecodable_message_is_retried(autojump_clock):
    async with simulate() as colony:
        cell, message = await colony.spawn("/m", Mendable()), Picky()
        await cell.tell(Mendable.picky, message)
        broken.add("decoding")
        await mend_and_retry(colony, "undecodable")


async def test_a_message_that_killed_the_process_is_retried(tmp_path, autojump_clock):
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/m", Mendable())
    for boot in range(10):
        with suppress(Crash):
            async with simulate(tmp_path / "c.db", cells=[Mendable]) as colony:
                if boot < 2 and not (await colony.ledger.totals()).waiting:
                    await colony.tell("/m", Note("kill"))
                await mend_and_retry(colony, "process_died")
                break
    assert handled


@pytest.mark.parametrize("code", ["no_such_cell", "no_handler"])
async def test_a_message_stays_dead_until_it_has_somewhere_to_go(code, autojump_clock):
    async with simulate(cells=[Mendable]) as colony:
        if code == "no_handler":
            await colony.spawn("/m", Counter())
        with pytest.raises(Undeliverable, match=code):
            await colony.tell("/m", Note())
        result = await colony.retry("all")
        assert (result.count, result.left) == (0, 1) and code in result.causes[0]
        await (replace(colony, "m", "Mendable") if code == "no_handler" else colony.spawn("/m", Mendable()))
        await mend_and_retry(colony, code)


async def test_an_emission_with_no_route_takes_the_edges_drawn_since(autojump_clock):
    async with simulate(cells=CELLS) as colony:
        await (await colony.spawn("/echo", Echo())).tell(Echo.note, Note("hi"))
        assert await dead(colony) == ["no_route"]
        sinks = [add("a", "Sink"), add("b", "Sink")]
        await change(colony, add_nodes=sinks, add_edges=edges(("echo", "a"), ("echo", "b")))
        await colony.retry("all")
        assert (await texts(colony, "/a"), await texts(colony, "/b"), await dead(colony)) == (
            ["hi"],
            ["hi"],
            [],
        )


async def test_a_message_that_ran_out_of_hops_gets_new_ones(autojump_clock):
    async with simulate(cells=CELLS, ttl=1) as colony:
        nodes = [add("echo", "Echo"), add("sink", "Sink")]
        await change(colony, add_nodes=nodes, add_edges=edges(("echo", "sink")))
        await colony.tell("/echo", Note("hi"))
        assert await dead(colony) == ["ttl_expired"]
        await colony.retry("all")
        assert (await texts(colony), await dead(colony)) == (["hi"], [])


async def test_the_mail_of_a_removed_cell_is_retried_once_it_is_back(autojump_clock):
    async with simulate() as colony:
        await (await colony.spawn("/m", Mendable())).tell(Mendable.note, Note("outage"))
        await anyio.sleep(5)
        await change(colony, remove_nodes=[{"match": {"name": "m"}}])
        await colony.spawn("/m", Mendable())
        await mend_and_retry(colony, "cell_removed")


@pytest.mark.parametrize("text", ["bug", "secret"])
async def test_a_dead_letter_follows_its_cell_through_a_move_and_a_replacement(text, autojump_clock):
    async with simulate(cells=[Successor]) as colony:
        await (await colony.spawn("/m", Mendable())).tell(Mendable.note, Note(text))
        await colony.wait_idle()
        await change(colony, move_nodes=[{"match": {"name": "m"}, "to": "n"}])
        await replace(colony, "n", "Successor")
        await mend_and_retry(colony, "handler_failed")


async def test_a_retry_never_lets_an_outsider_into_a_private_handler(autojump_clock):
    class Open(Cell):
        @handler
        async def secret(self, _: Secret) -> None:
            raise KeyError

    async with simulate(cells=[Mendable]) as colony:
        await colony.spawn("/m", Mendable())
        with pytest.raises(Undeliverable):
            await colony.tell("/m", Secret())
        await (await colony.spawn("/was_open", Open())).tell(Open.secret, Secret())
        await colony.wait_idle()
        await replace(colony, "was_open", "Mendable")
        broken.clear()
        assert (await colony.retry("all")).left == 2
        assert (len(await dead(colony)), handled) == (2, [])


@pytest.mark.parametrize(
    ("only", "count"),
    [
        ({}, 4),
        ({"cell": "/h"}, 3),
        ({"cell": "/h/a"}, 2),
        ({"code": "handler_timed_out"}, 1),
        ({"type": "Secret"}, 1),
        ({"cell": "/h", "type": "Secret"}, 0),
        ({"since": 4e9}, 0),
    ],
)
async def test_a_filter_chooses_what_is_retried(only, count, autojump_clock):
    async with simulate() as colony:
        for path, text in ("/h/a", "bug"), ("/h/a", "hang"), ("/h/ab", "bug"), ("/hh", "secret"):
            await (await colony.spawn(path, Mendable())).tell(Mendable.note, Note(text))
        await colony.wait_idle()
        broken.clear()
        assert (await colony.retry("all", **only)).count == count
        assert (len(await dead(colony)), len(handled)) == (4 - count, count)


async def test_a_dropped_letter_is_gone_and_its_trace_says_so(autojump_clock):
    async with simulate() as colony:
        number = await (await colony.spawn("/m", Mendable())).tell(Mendable.note, Note("bug"))
        await dead(colony)
        assert [(hop.outcome, hop.code) for hop in await colony.ledger.trace(number)] == [
            ("dead", "handler_failed")
        ]
        assert await colony.drop(number) == 1
        assert [hop.outcome for hop in await colony.ledger.trace(number)] == ["dropped"]
        for action in colony.retry, colony.drop, colony.give_up:
            with pytest.raises(ColonyError, match="not a dead letter"):
                await action(number)


@pytest.mark.parametrize("order", [["/"], ["/actor", "/"], ["/bank", "/"]])
async def test_a_caller_and_its_callee_that_are_both_retried_pay_once(order, autojump_clock):
    async def charge(ctx):
        await ctx.step("pay", lambda: handled.append("paid"))
        assert not broken
        ctx.tell("/sink", Note("charged"))

    async def body(ctx):
        await ctx.ask("/bank", bank.note, Note())
        ctx.tell("/sink", Note("booked"))

    bank = cell_that(charge, "Bank")
    async with acting(body, others={"/bank": bank(), "/sink": Sink()}) as colony:
        assert await dead(colony) == ["handler_failed"] * 2
        broken.clear()
        for cell in order:
            await colony.retry("all", cell=cell)
            await colony.wait_idle()
        assert (await texts(colony), handled, await dead(colony)) == (["charged", "booked"], ["paid"], [])


async def test_a_failed_condition_is_retried_along_its_own_edge_alone(autojump_clock):
    async with simulate(cells=CELLS) as colony:
        picky = {"from": "in", "to": "b", "condition": "context.absent == 1"}
        nodes = [add("in", "relay"), add("a", "Sink"), add("b", "Sink")]
        await change(colony, add_nodes=nodes, add_edges=[*edges(("in", "a")), picky])
        await colony.tell("/in", Note("x"))
        assert await dead(colony) == ["condition_failed"]
        assert (await colony.retry("all")).left == 1
        cut = [{"match": {"from": "in", "to": "b"}}]
        await change(colony, remove_edges=cut, add_edges=edges(("in", "b")))
        assert (await colony.retry("all")).count == 1
        assert [await texts(colony, path) for path in ("/a", "/b")] == [["x"], ["x"]]


async def test_what_a_trace_budget_cut_off_arrives_when_it_is_retried(autojump_clock):
    class Countdown(Cell):
        emits = (Note,)

        @handler
        async def note(self, note: Note, ctx: Context[None]) -> None:
            handled.append(int(note.text))
            if int(note.text):
                ctx.emit(Note(str(int(note.text) - 1)))

    async with simulate(trace_budget=20) as colony:
        await colony.spawn("/c", Countdown())
        await change(colony, add_edges=edges(("c", "c")))
        await colony.tell("/c", Note("30"))
        assert await dead(colony) == ["trace_budget_spent"]
        await colony.retry("all")
        assert (await dead(colony), handled) == ([], list(range(30, -1, -1)))


async def test_an_ask_that_a_resting_cell_refused_is_handled_when_retried(autojump_clock):
    class Tired(Mendable):
        supervision = Supervision(restarts=3)

    async with simulate() as colony:
        tired = await colony.spawn("/tired", Tired())
        await tired.tell(Tired.note, Note("bug"))
        await colony.wait_idle()
        with pytest.raises(Undeliverable, match="cell_resting"):
            await tired.ask(Tired.note, Note("fine"))
        await colony.retry("all", code="cell_resting")
        await anyio.sleep(61)
        assert (await dead(colony), len(handled)) == (["handler_failed"], 1)


async def test_what_a_bridge_refused_from_a_peer_is_never_let_in_by_a_retry(autojump_clock):
    class Border(Echo):
        @handler
        async def note(self, _: Note, ctx: Context[None]) -> None:
            Proxy(ctx).refuse("nothing is exported to that peer", "Note")

    async with simulate() as colony:
        await colony.spawn("/border", Border())
        await colony.spawn("/sink", Sink())
        await change(colony, add_edges=edges(("border", "sink")))
        await colony.tell("/border", Note())
        assert await dead(colony) == ["not_carried"]
        assert ((await colony.retry("all")).left, await texts(colony)) == (1, [])
