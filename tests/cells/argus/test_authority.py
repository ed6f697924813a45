"""argus tunes params that a person wired it to. It never rewires, and only the operator controls it."""

import json

import anyio
import pytest

from cells.argus.charter.cell import CharterCell, Enable
from cells.argus.judge.cell import Judge
from cells.argus.messages import Entry, ReceiptFinding, Verdict
from cells.argus.meter.cell import Meter
from cells.argus.mutator.cell import Mutator
from cells.argus.probe.cell import TrialProbe
from cells.argus.receipts.cell import Receipts
from colony import Cell, Context, Message, MutationRejected, Proposal, Receipt, handler
from tests.cells.argus.rig import GOAL, WINDOW, rig, root

CELLS = CharterCell, Meter, Judge, Mutator, TrialProbe, Receipts
FORGERIES = {
    "charter": Enable("faster"),
    "receipts": Entry("kept", ReceiptFinding("improved", "trust me"), None),
    "mutator": Verdict(1, True, ReceiptFinding("improved", "trust me")),
}


class Forge(Message):
    to: str


class Submit(Message):
    diff: str


class Neighbour(Cell):
    emits = (Proposal,)

    @handler
    async def forge(self, forge: Forge, ctx: Context[None]) -> None:
        ctx.tell(f"/argus/{forge.to}", FORGERIES[forge.to])

    @handler
    async def submit(self, submit: Submit, ctx: Context[None]) -> Receipt:
        return await ctx.propose(Proposal(submit.diff))


def with_neighbour():
    document = root()
    document["cells"]["neighbour"] = {"type": "Neighbour"}
    document["edges"].append({"from": "neighbour", "to": "/colony/mutations"})
    return rig(document=document, cells=(Neighbour,))


def test_no_cell_of_argus_can_submit_a_diff_or_be_tuned():
    assert not [cell for cell in CELLS if {Proposal, Message} & set(cell.emits) or cell.tunable]


async def test_not_even_the_root_document_can_wire_argus_to_the_door(autojump_clock):
    document = root()
    document["edges"].append({"from": "argus", "to": "/colony/mutations"})
    with pytest.raises(MutationRejected):
        async with rig(document=document):
            pass


@pytest.mark.parametrize("to", FORGERIES)
async def test_another_cell_cannot_impersonate_the_operator_or_a_cell_of_argus(autojump_clock, to):
    async with with_neighbour() as argus:
        await argus.load(GOAL | {"enabled": False})
        await argus.colony.tell("/neighbour", Forge(to))
        await anyio.sleep(5)
        await argus.tick()
        assert [receipt.outcome for receipt in await argus.receipts()] == ["idle"]
        [dead] = await argus.colony.ledger.dead_letters()
        assert dead.envelope.target == f"/argus/{to}"


@pytest.mark.parametrize(
    "diff",
    [
        {"seed_rows": [{"target": "argus/charter", "table": "goals", "rows": [GOAL]}]},
        {
            "replace_nodes": [
                {
                    "match": {"name": "argus/judge"},
                    "with": {"template": "argus-judge", "params": {"retry_after": "1s"}},
                }
            ]
        },
        {"remove_nodes": [{"match": {"name": "argus/probe"}}]},
        {"remove_edges": [{"match": {"from": "argus", "to": "worker"}}]},
        {
            "add_nodes": [{"name": "other", "template": "Worker"}],
            "add_edges": [{"from": "argus", "to": "other"}],
        },
        {"add_nodes": [{"name": "second", "template": "argus"}]},
    ],
)
async def test_a_cells_diff_cannot_change_argus(autojump_clock, diff):
    async with with_neighbour() as argus:
        neighbour = argus.colony.ref("/neighbour", Neighbour)
        receipt = await neighbour.ask(Neighbour.submit, Submit(json.dumps({"diff": diff})))
        assert receipt.error_code == "scope_out_of_bounds"
        await argus.colony.apply({"diff": diff}, dry_run=True)  # The operator may.


async def test_argus_adds_nothing_to_the_numbers_that_it_measures(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        assert (await argus.after(2 * WINDOW)).outcome == "kept"
        stats = await argus.colony.ledger.stats("/worker")
        assert stats.turns == stats.scores["correct"].count == (3 * WINDOW + 5) // 20
