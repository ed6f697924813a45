import pytest

from colony import Cell, Context, Undeliverable, handler
from colony.testing import simulate
from tests.specimens import CELLS, Add, Counter, Note, add, dead, edges, heard, texts


def wired(*wires, **nodes):
    cells = {"in": {"type": "relay"}, "sink": {"type": "Sink"}} | nodes
    return simulate(root={"cells": cells, "edges": list(wires)}, cells=CELLS)


def echo(tag):
    return {"type": "Echo", "params": {"tag": tag}}


async def test_an_edge_carries_only_the_types_that_its_target_handles(autojump_clock):
    async with wired(*edges(("in", "sink"), ("in", "counter")), counter={"type": "Counter"}) as colony:
        await colony.tell("/in", Note("x"))
        await colony.tell("/in", Add(3))
        assert await texts(colony) == ["x"]
        assert await colony.ref("/counter", Counter).ask(Counter.add, Add(0)) == 3
        assert await dead(colony) == []


async def test_every_matching_edge_fires_and_a_default_only_when_none_did(autojump_clock):
    wires = [
        {"from": "in", "to": "a", "condition": "body.text.startsWith('a')"},
        {"from": "in", "to": "b", "condition": "has(context.vip) && hop.route == 'Note'"},
        {"from": "in", "to": "c", "default": True},
        *edges(("a", "sink"), ("b", "sink"), ("c", "sink")),
    ]
    async with wired(*wires, a=echo("-A"), b=echo("-B"), c=echo("-C")) as colony:
        await colony.tell("/in", Note("apple"), context={"vip": True})
        await colony.tell("/in", Note("pear"))
        assert sorted(await texts(colony)) == ["apple-A", "apple-B", "pear-C"]


async def test_context_lasts_the_trace_and_hop_headers_one_hop(autojump_clock):
    modifier = {"set_context": {"kept": 1}, "set_hop": {"brief": 2}, "delete_context": ["secret"]}
    wires = [{"from": "in", "to": to, "modifier": modifier} for to in ("sink", "a")]
    async with wired(*wires, *edges(("a", "sink")), a=echo("!")) as colony:
        await colony.tell("/in", Note(), context={"secret": "s", "user": "u"})
        kept = {"kept": 1, "user": "u"}
        assert await heard(colony) == [
            ("", "/in", {"brief": 2, "route": "Note"}, kept),
            ("!", "/a", {"route": "Note"}, kept),
        ]


@pytest.mark.parametrize(
    ("condition", "code"),
    [("false", "no_route"), ("context.absent == 1", "condition_failed"), ("body.text", "condition_failed")],
)
async def test_a_message_that_no_condition_lets_through_is_a_dead_letter(condition, code, autojump_clock):
    async with wired({"from": "in", "to": "sink", "condition": condition}) as colony:
        await colony.tell("/in", Note("x"))
        assert await dead(colony) == [code]


async def test_a_message_passes_through_nested_rims_in_one_trace(autojump_clock):
    inner = {"cells": {"e": echo("+")}, "edges": edges((".", "e"), ("e", "."))}
    outer = {"cells": {"inner": inner}, "edges": edges((".", "inner"), ("inner", "."))}
    async with wired(*edges(("h", "sink")), h=outer) as colony:
        trace = await colony.tell("/h", Note("x"))
        assert await texts(colony) == ["x+"]
        hops = await colony.ledger.trace(trace)
        assert [(hop.envelope.target, hop.outcome) for hop in hops] == [
            ("/h", "handled"),
            ("/h/inner/e", "handled"),
            ("/sink", "handled"),
        ]
        assert [hop.envelope.parent for hop in hops] == [None, *(hop.envelope.id for hop in hops[:-1])]


@pytest.mark.parametrize("ttl", [64, 5])
async def test_a_ring_ends_when_its_hops_are_used_up(ttl, autojump_clock):
    async with simulate(ttl=ttl) as colony:
        await colony.apply({"diff": {"add_nodes": [add("r", "relay")], "add_edges": edges(("r", "r"))}})
        await colony.tell("/r", Note())
        assert await dead(colony) == ["ttl_expired"]
        assert (await colony.ledger.stats("/r")).turns == ttl


async def test_a_private_handler_is_out_of_reach_even_beside_a_catch_all(autojump_clock):
    from cells.basic.relay import Relay

    class Secretive(Relay):
        @handler
        async def _add(self, _: Add) -> None:
            raise AssertionError

    async with simulate() as colony:
        await colony.spawn("/s", Secretive())
        with pytest.raises(Undeliverable, match="no_handler"):
            await colony.tell("/s", Add())


async def test_a_body_that_its_handler_cannot_read_is_a_dead_letter(autojump_clock):
    class Sloppy(Cell):
        emits = (Add,)

        @handler
        async def note(self, note: Note, ctx: Context[None]) -> None:
            ctx.emit_plain("Add", {"amount": ctx.plain()["text"]})

    async with simulate() as colony:
        await colony.spawn("/sloppy", Sloppy())
        await colony.spawn("/counter", Counter())
        await colony.apply({"diff": {"add_edges": edges(("sloppy", "counter"))}})
        await colony.tell("/sloppy", Note("three"))
        assert await dead(colony) == ["undecodable"]
