import json
import re
import tomllib

import pytest

from colony import Cell, Context, Message, MutationRejected, diff, handler
from colony.testing import expand, simulate
from tests.specimens import CELLS, Note, add, dead, edges, heard, template, texts

NODES = {"in": {"type": "relay"}, "sink": {"type": "Sink"}}


@pytest.fixture
def db(tmp_path):
    return tmp_path / "colony.db"


def edge(**modifier):
    return {"from": "in", "to": "sink", "modifier": modifier}


def root(*wires, **nodes):
    return {"cells": NODES | nodes, "edges": list(wires)}


def faults_of(document):
    with pytest.raises(MutationRejected) as refused:
        expand(document, cells=CELLS)
    return refused.value.receipt.details


async def refusal(colony, **changes):
    with pytest.raises(MutationRejected) as refused:
        await colony.apply({"diff": changes})
    [fault] = refused.value.receipt.details
    return fault


async def context_after(colony, source="/in", sink="/sink"):
    await colony.tell(source, Note())
    return (await heard(colony, sink))[-1][3]


async def test_headers_are_computed_for_each_message_and_keep_their_types(autojump_clock):
    computed = {"user": "body.text", "n": "context.n + 1", "long": "size(body.text) > 2", "half": "0.5"}
    wire = edge(compute_context=computed, compute_hop={"was": "hop.route"})
    async with simulate(root=root(wire), cells=CELLS) as colony:
        await colony.tell("/in", Note("ann"), context={"n": 1})
        await colony.tell("/in", Note("bo"), context={"n": 7})
        notes = await heard(colony)
    assert [json.dumps(x[3], sort_keys=True) for x in notes] == [
        '{"half": 0.5, "long": true, "n": 2, "user": "ann"}',
        '{"half": 0.5, "long": false, "n": 8, "user": "bo"}',
    ]
    assert notes[0][2] == {"was": "Note", "route": "Note"}


async def test_expressions_read_the_headers_as_they_came_and_other_edges_see_no_change(autojump_clock):
    wire = edge(
        delete_context=["a", "b"],
        set_context={"c": "new"},
        compute_context={"b": "context.a", "d": "context.b + context.c"},
        compute_hop={"e": "context.b"},
    )
    wires = wire, edge(compute_context={"a": "'z'"}), *edges(("in", "sink"))
    async with simulate(root=root(*wires), cells=CELLS) as colony:
        await colony.tell("/in", Note(), context={"a": "A", "b": "B", "c": "C"})
        first, _, last = await heard(colony)
    assert (first[2]["e"], first[3]) == ("B", {"b": "A", "c": "new", "d": "BC"})
    assert last[3] == {"a": "A", "b": "B", "c": "C"}


async def test_a_templates_edge_computes_from_the_ctx_and_from_a_hop_header_set_at_the_rim(autojump_clock):
    inner = {"from": ".", "to": "sink", "modifier": {"compute_context": {"user": "'${ctx.org}/' + hop.user"}}}
    changes = {
        "add_templates": [template("box", cells={"sink": {"type": "Sink"}}, edges=[inner])],
        "add_nodes": [add("box", "box")],
        "add_edges": [edge(set_hop={"user": "ann"}) | {"to": "box"}],
    }
    async with simulate(root=root(), cells=CELLS) as colony:
        await colony.apply({"diff": changes, "ctx": {"org": "acme"}})
        assert await context_after(colony, sink="/box/sink") == {"user": "acme/ann"}


async def test_each_expression_knows_a_renamed_type_by_the_name_that_it_uses(autojump_clock):
    seen = []

    class Invoice(Message):
        renamed_from = ("Bill",)

    class Bank(Cell):
        @handler
        async def take(self, _: Invoice, ctx: Context[None]) -> None:
            seen.append(dict(ctx.envelope.context))

    wire = edge(compute_context={"old": "hop.route == 'Bill'", "new": "hop.route == 'Invoice'"})
    async with simulate(root=root(wire, sink={"type": "Bank"}), cells=[Bank]) as colony:
        await colony.tell("/in", Invoice())
        await colony.wait_idle()
    assert seen == [{"old": True, "new": True}]


async def test_a_computing_edge_is_shown_stored_matched_and_reverted(autojump_clock, db):
    written = {"compute_context": {"n": "size(body.text)"}}
    typed = diff.AddEdge("in", "sink", modifier=diff.Modifier(**written))
    async with simulate(db, root=root(), cells=CELLS) as colony:
        receipt = await colony.apply(diff.Mutation(diff.Diff(add_edges=[typed])))
        assert "size(body.text)" in receipt.changes[0]
    async with simulate(db, cells=CELLS) as colony:
        assert [x.modifier for x in (await colony.ledger.graph()).edges] == [written]
        other = await refusal(colony, remove_edges=[{"match": edge(compute_context={"n": "1"})}])
        assert other["code"] == "match_no_hit"
        cut = await colony.apply({"diff": {"remove_edges": [{"match": edge(**written)}]}})
        await colony.revert(cut.id)
        assert await context_after(colony) == {"n": 0}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("context.absent", "context.x: `context.absent` reads 'absent', which is not there"),
        ("body.text + 1", "context.x: `body.text + 1` failed"),
        ("[body.text]", "gave a list, not text"),
        ("has(context.absent) ? 1 : null", "gave null, not text"),
        ("double(size(body.text)) / 0.0", "gave inf, not a finite number"),
        ("body.text + body.text", "gave 20,000 characters"),
        ("body.text", "the context headers take 20,0"),
    ],
)
async def test_a_header_that_cannot_be_computed_is_a_dead_letter_with_the_cause(
    source, cause, autojump_clock
):
    async with simulate(root=root(edge(compute_context={"x": source})), cells=CELLS) as colony:
        await colony.tell("/in", Note("x" * 10_000), context={"pad": "x" * 10_000})
        assert (await dead(colony), await texts(colony)) == (["condition_failed"], [])
        assert cause in (await colony.ledger.dead_letters())[0].detail


async def test_after_a_failed_header_each_recipient_gets_the_message_once_and_no_default(autojump_clock):
    wires = edge(compute_hop={"x": "context.absent"}), {"from": "in", "to": "spare", "default": True}
    async with simulate(root=root(*wires, spare={"type": "Sink"}), cells=CELLS) as colony:
        await colony.tell("/in", Note("x"))
        assert await dead(colony) == ["condition_failed"]
        assert (await colony.retry("all")).left == 1
        cut = [{"match": {"from": "in", "to": "sink"}}]
        await colony.apply(
            {"diff": {"remove_edges": cut, "add_edges": [edge(compute_hop={"x": "body.text"})]}}
        )
        assert (await colony.retry("all")).count == 1
        assert [x[2]["x"] for x in await heard(colony)] == ["x"]
        assert await texts(colony, "/spare") == []


async def test_computed_headers_count_towards_the_edges_that_a_message_may_cross(autojump_clock, monkeypatch):
    monkeypatch.setattr("colony.runtime.routing.MAX_EDGES_WALKED", 3)
    wires = edge(compute_hop={"a": "1", "b": "2"}), *edges(("in", "sink"))
    async with simulate(root=root(*wires), cells=CELLS) as colony:
        await colony.tell("/in", Note())
        assert await dead(colony) == ["condition_failed"]


@pytest.mark.parametrize(
    ("source", "code", "cause"),
    [
        ("hop.", "edge_schema", "no valid CEL"),
        ("", "edge_schema", "no valid CEL"),
        ("gold", "edge_schema", "put text in quotes"),
        ("contxt.a", "edge_schema", "did you mean 'context'"),
        ("lower(hop.a)", "edge_schema", "no function 'lower'"),
        ("[1]", "edge_schema", "gives a list"),
        ("1 / 0", "edge_schema", "always fails"),
        ("'${HOME}'", "unsupported_substitution", "only in params"),
        (f"'{'x' * 1023}'", "limit_exceeded", "1,024 characters"),
        ("body.a.all(x, body.a.all(y, body.a.all(z, true)))", "limit_exceeded", "2 macros"),
        (5, "schema", "expected str"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_expression_is_refused_at_its_place(source, code, cause):
    [fault] = faults_of(root(edge(compute_hop={"x": source})))
    assert (fault["code"], fault["place"]) == (code, "edges[0].modifier.compute_hop.x")
    assert cause in fault["message"]


@pytest.mark.parametrize(
    ("modifier", "cause"),
    [
        ({"compute_hop": {"route": "body.text"}}, "cannot be changed"),
        ({"set_hop": {"route": "'Other'"}}, "cannot be changed"),
        ({"set_context": {"a": 1}, "compute_context": {"a": "2"}}, "both set and computed"),
        ({"compute_hop": {f"h{n}": f"'{'x' * 1000}'" for n in range(17)}}, "16,384 bytes"),
    ],
)
def test_a_modifier_cannot_compute_the_route_what_it_sets_or_too_much(modifier, cause):
    [fault] = faults_of(root(edge(**modifier)))
    assert cause in fault["message"]


@pytest.mark.parametrize("suffix", ["json", "toml"])
@pytest.mark.parametrize(
    ("text", "computed"),
    [
        ("hop.route", "Note"),
        ("context.x + 1", 2),
        ("has(hop.a) ? hop.a : ''", ""),
        ('context["x"]', 1),
        ("size(context)", 1),
        ("'text'", "text"),
        ('"é\\n"', "é\n"),
    ],
)
async def test_text_that_reads_as_cel_is_refused_with_two_spellings_that_work(
    text, computed, suffix, tmp_path, autojump_clock
):
    file = tmp_path / f"colony.{suffix}"
    file.write_text(
        json.dumps(root(edge(set_context={"v": text})))
        if suffix == "json"
        else f'edges = [{{from = "in", to = "sink", modifier.set_context.v = {json.dumps(text)}}}]\n'
        'cells = {in.type = "relay", sink.type = "Sink"}'
    )
    [fault] = faults_of(file)
    assert fault["place"] == f"{file}:edges[0].modifier.set_context.v"
    spellings = re.search(r"write (.*)\. For this very text, write (.*)", fault["message"]).groups()
    wires = [edge(**(json.loads(f"{{{x}}}") if suffix == "json" else tomllib.loads(x))) for x in spellings]
    async with simulate(root=root(*wires), cells=CELLS) as colony:
        await colony.tell("/in", Note(), context={"x": 1})
        assert [x[3]["v"] for x in await heard(colony)] == [computed, text]


async def test_ordinary_text_and_whatever_the_ctx_holds_are_delivered_unchanged(autojump_clock):
    ordinary = ["hop on", "example.com", "a.b", "body", "1", "true", "", "'", "it's", "'a' or 'b'"]
    ordinary += ["shop.user", "example.com/body.html", "Read the body. Then reply", "https://hop.example"]
    headers = {f"h{number}": text for number, text in enumerate(ordinary)}
    async with simulate(root=root(), cells=CELLS) as colony:
        changes = {"add_edges": [edge(set_context=headers | {"given": "${ctx.given}"})]}
        await colony.apply({"diff": changes, "ctx": {"given": "hop.user"}})
        assert await context_after(colony) == headers | {"given": "hop.user"}


async def test_a_diff_and_a_new_template_are_refused_for_text_that_reads_as_cel(autojump_clock):
    wire = edge(set_hop={"user": "context.user"})
    async with simulate(root=root(), cells=CELLS) as colony:
        drawn = await refusal(colony, add_edges=[wire])
        registered = await refusal(colony, add_templates=[template("box", cells={"inner": root(wire)})])
    assert drawn["place"] == "diff.add_edges[0].modifier.set_hop.user"
    assert registered["place"].endswith("template.json:cells.inner.edges[0].modifier.set_hop.user")
    assert '"compute_hop": {"user": "context.user"}' in drawn["message"]


async def test_stored_text_that_reads_as_cel_is_still_delivered(autojump_clock, db, monkeypatch):
    kept = {"user": "hop.user"}
    wire = edge(set_context=kept)
    with monkeypatch.context() as lenient:
        lenient.setattr("colony.door.cel_literals.reads_as_expression", lambda _: False)
        async with simulate(db, root=root(wire), cells=CELLS) as colony:
            await colony.apply({"diff": {"add_templates": [template("box", **root(wire))]}})
    async with simulate(db, root=root(wire), cells=CELLS) as colony:
        assert await context_after(colony) == kept
        await colony.apply({"diff": {"add_nodes": [add("box", "box")]}})
        assert await context_after(colony, "/box/in", "/box/sink") == kept
        cut = await colony.apply({"diff": {"remove_edges": [{"match": wire}]}})
        await colony.revert(cut.id)
    async with simulate(db, root=root(wire, more={"type": "relay"}), cells=CELLS) as colony:
        assert await context_after(colony) == kept
        assert len(await heard(colony)) == 2
    with pytest.raises(MutationRejected, match="reads as CEL"):
        async with simulate(db, root=root(edge(set_context=kept | {"n": 1})), cells=CELLS):
            pass
