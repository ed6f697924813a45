import anyio
import pytest

from cells.basic.store import Select, Store
from colony import MutationRejected, diff
from colony.testing import expand, simulate
from tests.specimens import CELLS, Add, Counter, Echo, Note, add, dead, edges, template, texts


def match(name):
    return {"match": {"name": name}}


async def shape(colony):
    graph = await colony.ledger.graph()
    return graph.nodes, sorted(graph.edges, key=str)


async def total(colony, path):
    return await colony.ref(path, Counter).ask(Counter.add, Add(0))


PIPE = {
    "cells": {
        "in": {"type": "relay"},
        "h/mid": {"type": "Echo", "params": {"delay": 0.3}},
        "sink": {"type": "Sink"},
    },
    "edges": edges(("in", "h/mid"), ("h/mid", "sink")),
}
CHANGES = {
    "move a cell": {"move_nodes": [match("h/mid") | {"to": "elsewhere"}]},
    "move a hive": {"move_nodes": [match("h") | {"to": "deep/er"}]},
    "replace": {"replace_nodes": [match("h/mid") | {"with": {"template": "Echo", "params": {"delay": 0.1}}}]},
    "swap": {"swap_nodes": [match("h/mid") | {"with": {"name": "new", "template": "Echo"}}]},
    "rewire": {
        "remove_edges": [{"match": {"from": "in", "to": "h/mid"}}],
        "add_edges": edges(("in", "sink")),
    },
    "add": {"add_nodes": [add("more", "relay")], "add_edges": edges(("more", "sink"))},
}


@pytest.mark.parametrize("change", CHANGES)
async def test_under_traffic_a_change_and_its_revert_lose_and_duplicate_nothing(change, autojump_clock):
    async def feed():
        for number in range(200):
            await colony.tell("/in", Note(str(number)))
            await anyio.sleep(0.1)

    async with simulate(root=PIPE, cells=CELLS) as colony:
        before = await shape(colony)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(feed)
            await anyio.sleep(5.05)
            receipt = await colony.apply({"diff": CHANGES[change]})
            assert await shape(colony) != before
            await anyio.sleep(5)
            await colony.revert(receipt.id)
        assert await shape(colony) == before
        assert sorted(map(int, await texts(colony))) == list(range(200))
        assert await dead(colony) == []


async def test_the_door_cancels_a_turn_after_five_seconds_and_its_message_is_delivered_again(autojump_clock):
    async with simulate(root=PIPE, cells=CELLS) as colony:
        await colony.spawn("/h/mid", Echo("-old", delay=1000))
        await colony.tell("/in", Note("x"))
        await anyio.sleep(1)
        with anyio.fail_after(5.1):
            await colony.spawn("/h/mid", Echo("-new"))
        assert await texts(colony) == ["x-new"]


async def test_state_follows_a_cell_through_moves_removal_and_a_restart(tmp_path, autojump_clock):
    async with simulate(tmp_path / "c.db") as colony:
        counter = await colony.spawn("/a", Counter())
        await counter.ask(Counter.add, Add(7))
        await colony.apply({"diff": {"move_nodes": [match("a") | {"to": "h/b"}]}})
        assert (counter.path, await counter.ask(Counter.add, Add(1))) == ("/h/b", 8)
        await colony.apply({"diff": {"remove_nodes": [match("h")]}})
    async with simulate(tmp_path / "c.db", cells=CELLS) as colony:
        assert (
            (await colony.apply({"diff": {"add_nodes": [add("h/b", "Counter")]}}))
            .changes[-1]
            .startswith("resume")
        )
        assert await total(colony, "/h/b") == 8


async def test_the_mail_of_a_removed_cell_becomes_dead_letters(autojump_clock):
    async with simulate(root=PIPE, cells=CELLS) as colony:
        for _ in range(3):
            await colony.tell("/h/mid", Note())
        await anyio.sleep(0.1)
        await colony.apply({"diff": {"remove_nodes": [match("h/mid")]}})
        assert (await texts(colony), await dead(colony)) == ([""], ["cell_removed"] * 2)


async def test_seeds_apply_only_at_creation_and_identical_rows_are_skipped(autojump_clock):
    stocked = template("stocked", cells={"db": {"type": "store", "params": {"tables": {"t": {"k": "text"}}}}})
    stocked["files"]["db/seed/t.jsonl"] = '\ufeff{"k": "a"}\r\n\r\n{"k": "b"}'
    more = {"target": "s/db", "table": "t", "rows": [{"k": "a"}, {"k": "c"}, {"k": "c"}]}
    async with simulate() as colony:
        await colony.apply({"diff": {"add_templates": [stocked], "add_nodes": [add("s", "stocked")]}})
        await colony.apply({"diff": {"seed_rows": [more]}})
        rows = await colony.ref("/s/db", Store).ask(Store.select, Select("t"))
        assert sorted(row["k"] for row in rows) == ["a", "b", "c"]


async def test_the_environment_is_read_and_never_stored(tmp_path, monkeypatch, autojump_clock):
    monkeypatch.setenv("TAG", "s3cr3t-value")
    params = {"tag": "${TAG}/${ctx.who}/${UNSET_HERE:-x}/$${kept}"}
    async with simulate(tmp_path / "c.db", cells=CELLS) as colony:
        await colony.apply({"ctx": {"who": "me"}, "diff": {"add_nodes": [add("e", "Echo", **params)]}})
        with pytest.raises(MutationRejected, match="invalid_params") as refused:
            await colony.apply({"diff": {"add_nodes": [add("t", "timer", every="${TAG}")]}})
    assert "s3cr3t" not in str(refused.value)
    assert b"s3cr3t" not in (tmp_path / "c.db").read_bytes()
    async with simulate(tmp_path / "c.db", cells=CELLS) as colony:
        await colony.apply({"diff": {"add_nodes": [add("sink", "Sink")], "add_edges": edges(("e", "sink"))}})
        await colony.tell("/e", Note())
        assert await texts(colony) == ["s3cr3t-value/me/x/${kept}"]


async def test_the_typed_form_and_a_dry_run(autojump_clock):
    typed = diff.Mutation(
        diff.Diff(add_nodes=[diff.AddNode("a", "relay")], add_edges=[diff.AddEdge("a", "a")])
    )
    async with simulate() as colony:
        planned = await colony.apply(typed, dry_run=True)
        assert planned.changes == ("add /a (relay)", "connect /a -> /a")
        assert (await shape(colony), await colony.ledger.mutations()) == (([], []), [])
        assert (await colony.apply(typed)).changes == planned.changes
        assert (await colony.apply({"diff": {"add_edges": edges(("a", "a"))}})).changes == ()


async def test_a_revert_says_why_there_is_no_inverse(autojump_clock):
    async with simulate() as colony:
        added = await colony.apply({"diff": {"add_nodes": [add("a", "relay"), add("b", "relay")]}})
        await colony.apply({"diff": {"add_edges": edges(("a", "b"))}})
        registered = await colony.apply({"diff": {"add_templates": [template("mine", type="relay")]}})
        for number, why in [
            (added.id, "the edge /a -> /b has been added since"),
            (registered.id, "purges are never taken back"),
            (4, "was rejected"),
            (99, "is not in the log"),
        ]:
            with pytest.raises(MutationRejected, match=why):
                await colony.revert(number)


async def test_an_edited_root_applies_just_the_difference_and_a_bad_one_nothing(tmp_path, autojump_clock):
    file, db = tmp_path / "colony.toml", tmp_path / "c.db"
    file.write_text('[cells.n]\ntype = "Counter"\n[cells.old]\ntype = "relay"\n')
    async with simulate(db, root=file, cells=CELLS) as colony:
        await colony.ref("/n", Counter).ask(Counter.add, Add(3))
        await colony.apply(
            {"diff": {"add_nodes": [add("extra", "relay")], "add_edges": edges(("extra", "n"))}}
        )
    file.write_text('# A comment.\n[cells.n]\ntype = "Counter"\n[cells.new]\ntype = "relay"\n')
    for _ in range(2):
        async with simulate(db, root=file, cells=CELLS) as colony:
            graph = await colony.ledger.graph()
            assert [node.path for node in graph.nodes] == ["/extra", "/n", "/new"]
            assert (graph.revision, len(graph.edges), await total(colony, "/n")) == (3, 1, 3)
    file.write_text('[cells.new]\ntype = "relya"\n')
    with pytest.raises(MutationRejected, match=r"colony\.toml:cells\.new.*did you mean 'relay'"):
        async with simulate(db, root=file, cells=CELLS):
            pass
    async with simulate(db) as colony:
        assert await colony.ledger.graph() == graph


async def test_editing_a_node_that_was_moved_is_refused_until_the_file_has_its_new_path(tmp_path, caplog):
    def root(name, every):
        return {
            "cells": {name: {"type": "timer", "params": {"every": every}}, "b": {"type": "relay"}},
            "edges": edges((name, "b")),
        }

    async with simulate(tmp_path / "c.db", root=root("a", "1h")) as colony:
        await colony.apply({"diff": {"move_nodes": [match("a") | {"to": "z"}]}})
    with pytest.raises(MutationRejected, match="has moved /a"):
        async with simulate(tmp_path / "c.db", root=root("a", "2h")):
            pass
    caplog.set_level("INFO")
    async with simulate(tmp_path / "c.db", root=root("z", "2h")) as colony:
        assert [len(part) for part in await shape(colony)] == [2, 1]
    assert caplog.messages == ['the root document was edited: change every of /z from "1h" to "2h"']


@pytest.mark.parametrize("name", ["s/seeds/t.jsonl", "s/seed/t.json", "s/seed/t.jsonl.txt", "s/seed/T.JSONL"])
async def test_a_misplaced_seed_is_refused(tmp_path, name):
    mine = template("mine", cells={"s": {"type": "store", "params": {"tables": {"t": {"k": "text"}}}}})
    mine["files"][name] = '{"k": "a"}'
    for path, text in mine["files"].items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    with pytest.raises(MutationRejected, match="nothing would read this file"):
        expand(tmp_path)
    async with simulate() as colony:
        with pytest.raises(MutationRejected, match="nothing would read this file"):
            await colony.apply({"diff": {"add_templates": [mine]}})


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("sise(body) > 0", "did you mean 'size'"),
        ("1 + 1", "not true or false"),
        ("bdy.x", "did you mean 'body'"),
    ],
)
async def test_a_condition_that_can_never_work_is_refused(condition, cause):
    edge = {"from": "cafe\u0301", "to": "caf\xe9", "condition": condition}
    async with simulate() as colony:
        await colony.apply({"diff": {"add_nodes": [add("cafe\u0301", "relay")]}})
        with pytest.raises(MutationRejected, match=f"edge_schema.*{cause}"):
            await colony.apply({"diff": {"add_edges": [edge]}})
