import re
from pathlib import Path

import anyio
import pytest

from benchmarks.llm.shapes import Shape, write_random
from colony import Cell, MutationRejected, handler, open_colony
from colony.door.error_codes import Code
from colony.llm import ModelSpec
from colony.testing import simulate
from tests.specimens import CELLS, Echo, Note, add, edges, template


def using(**node):
    return {"add_templates": [template("mine", **node)], "add_nodes": [add("m", "mine")]}


SETUP = {
    "add_templates": [template("known", type="relay")],
    "add_nodes": [
        add("a", "relay"),
        add("gone", "relay"),
        add("clock", "timer"),
        add("n", "Counter"),
        add("db", "store", tables={"t": {"k": "text"}}),
    ],
}
TICKER = {"cells": {"t": {"type": "timer"}}, "edges": edges(("t", "."))}

REFUSED = {
    "schema": {"add_nodes": [{"name": "x", "template": "relay", "colour": "red"}]},
    "limit_exceeded": {"add_nodes": [add("x" * 200, "relay")]},
    "scope_out_of_bounds": {"add_edges": edges(("a", "/colony/mutations"))},
    "match_no_hit": {"remove_edges": [{"match": {"from": "a", "to": "clock"}}]},
    "naming_collision": {"move_nodes": [{"match": {"name": "a"}, "to": "clock"}]},
    "template_missing": {"add_nodes": [add("x", "known@2.0.0")]},
    "template_ref_cycle": using(cells={"again": {"template": "mine"}}),
    "invalid_template_name": {"add_templates": [{"name": "fine", "files": {"../template.json": "{}"}}]},
    "template_name_taken": {"add_templates": [template("known", type="timer")]},
    "env_var_missing": {"add_nodes": [add("x", "timer", every="${COLONY_TEST_UNSET}")]},
    "unsupported_substitution": {"add_nodes": [add("x", "timer", every="${A:=1m}")]},
    "ctx_key_missing": {"add_nodes": [add("x", "timer", every="${ctx.period}")]},
    "requirement_missing": using(type="relay", requires={"env": ["COLONY_TEST_UNSET"]}),
    "unknown_cell_type": using(type="os.system"),
    "invalid_params": {"add_nodes": [add("x", "timer", every="soon")]},
    "resume_requires_stopped_cell": {"add_nodes": [add("a", "relay")]},
    "resume_type_mismatch": {"add_nodes": [add("gone", "timer")]},
    "edge_schema": {"add_edges": [{"from": "clock", "to": "a", "condition": "body.at >"}]},
    "edge_type_mismatch": {"add_edges": edges(("clock", "n"))},
    "hive_port_boundary": using(**TICKER, ports=[]) | {"add_edges": edges(("m/t", "a"))},
    "hive_contract": using(**TICKER, emits=["Note"]),
    "required_drain_missing": using(**TICKER, required_drains=["Tick"]),
    "seed_target_not_a_store": {"seed_rows": [{"target": "a", "table": "t", "rows": []}]},
    "seed_table_undeclared": {"seed_rows": [{"target": "db", "table": "u", "rows": []}]},
}
# These four need more than a document.
BY_CIRCUMSTANCE = {"stale_revision", "kv_budget_exceeded", "term_timeout", "shutdown_draining"}


async def refusal(colony, body):
    before, logged = await colony.ledger.graph(), len(await colony.ledger.mutations())
    with pytest.raises(MutationRejected) as caught:
        await colony.apply(body)
    assert await colony.ledger.graph() == before
    assert [row.error_code for row in await colony.ledger.mutations()][logged:] == [caught.value.code]
    return caught.value


@pytest.mark.parametrize("code", REFUSED)
async def test_a_faulty_document_gets_its_code(code, autojump_clock):
    async with simulate(cells=CELLS) as colony:
        await colony.apply({"diff": SETUP})
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "gone"}}]}})
        assert (await refusal(colony, {"diff": REFUSED[code]})).code == code


def test_all_28_codes_have_a_test_and_a_row_in_the_docs():
    rows = re.findall(
        r"^\| `(\w+)` \|", (Path(__file__).parents[2] / "docs/reference/door.md").read_text(), re.MULTILINE
    )
    assert len(Code) == 28
    assert set(Code) == REFUSED.keys() | BY_CIRCUMSTANCE
    assert set(Code) <= set(rows)


async def test_stale_revision(autojump_clock):
    async with simulate() as colony:
        await colony.apply({"base": 0, "diff": {"add_nodes": [add("a", "relay")]}})
        assert (await refusal(colony, {"base": 0, "diff": {}})).code == "stale_revision"


class Thinker(Cell):
    model: ModelSpec

    def models(self):
        return [self.model]


async def test_kv_budget_exceeded_and_a_missing_model_file(tmp_path, monkeypatch):
    file = str(write_random(Shape("llama"), tmp_path / "tiny.gguf"))
    monkeypatch.setenv("COLONY_MODEL_BUDGET", "64MiB")

    def thinker(**spec):
        return {"diff": {"add_nodes": [add("t", "Thinker", model=spec)]}}

    async with open_colony(cells=[Thinker]) as colony:
        assert (await refusal(colony, thinker(name=file + "x.gguf"))).code == "invalid_params"
        assert (
            await refusal(colony, thinker(name=file, lanes=256, tokens_per_lane=2048))
        ).code == "kv_budget_exceeded"
        assert (await colony.apply(thinker(name=file, lanes=1, tokens_per_lane=256))).outcome == "committed"


class Stubborn(Cell):
    @handler
    async def note(self, _: Note) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(100)


async def test_term_timeout(autojump_clock):
    async with simulate() as colony:
        await (await colony.spawn("/s", Stubborn())).tell(Stubborn.note, Note())
        await anyio.sleep(1)
        removal = {"diff": {"remove_nodes": [{"match": {"name": "s"}}]}}
        assert (await refusal(colony, removal)).code == "term_timeout"
        await colony.wait_idle()
        assert (await colony.apply(removal)).outcome == "committed"


async def test_shutdown_draining(autojump_clock):
    codes = []

    async def latecomer(colony):
        await anyio.sleep(1)
        codes.append((await refusal(colony, {"diff": {}})).code)

    async with anyio.create_task_group() as tasks, simulate() as colony:
        await (await colony.spawn("/slow", Echo(delay=4))).tell(Echo.note, Note())
        await anyio.sleep(0.1)
        tasks.start_soon(latecomer, colony)
    with pytest.raises(MutationRejected) as after:
        await colony.apply({"diff": {}})
    assert [*codes, after.value.code] == ["shutdown_draining"] * 2


async def test_details_list_every_fault_with_its_place_and_a_suggestion(autojump_clock):
    diff = {
        "add_nodes": [add("x", "timr"), add("y", "timer", evry="1m")],
        "add_edges": edges(("clok", "a")),
    }
    async with simulate(cells=CELLS) as colony:
        await colony.apply({"diff": SETUP})
        details = (await refusal(colony, {"diff": diff})).details
    assert [(each["place"], each["message"].rpartition("; ")[2]) for each in details] == [
        ("diff.add_nodes[0].template", "did you mean 'timer'?"),
        ("diff.add_nodes[1].override_params.evry", "did you mean 'every'?"),
        ("diff.add_edges[0].from", "did you mean 'clock'?"),
    ]


@pytest.mark.parametrize(
    "body",
    [
        [],
        None,
        3,
        "{",
        b"\xff",
        {},
        {"manifest": []},
        {"diff": {}, "manifest": []},
        {"diff": {"add_nodes": {}}},
        {"diff": object()},
        '{"diff": {}, "diff": {}}',
        {"diff": {}, "scope": "\ud800"},
        {"diff": {}, "base": True},
    ],
    ids=lambda body: ascii(body)[:24],
)
async def test_a_submission_that_is_not_a_mutation_is_logged_as_a_schema_error(body, autojump_clock):
    async with simulate() as colony:
        assert (await refusal(colony, body)).code == "schema"


async def test_a_manifest_is_all_or_nothing(autojump_clock):
    good, bad = {"diff": {"add_nodes": [add("a", "relay")]}}, {"diff": {"add_edges": edges(("a", "b"))}}
    async with simulate() as colony:
        receipt = (await refusal(colony, {"manifest": [good, bad]})).receipt
        assert (receipt.error_code, receipt.failed_at) == ("edge_schema", 1)
        third = {"diff": {"add_nodes": [add("b", "relay")]}}
        assert (await colony.apply({"manifest": [good, third, bad]})).revision == 1
