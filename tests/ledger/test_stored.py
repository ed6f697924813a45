"""A colony.db of each released schema opens whole. Running this module stores one of the present."""

import gzip
import tempfile
from pathlib import Path

import anyio
import pytest

from cells.argus.receipts.reading import verify
from cells.basic.store import Select, Store
from colony import Cell, Context, Tune, handler
from colony.ledger import schema
from colony.testing import run, simulate
from tests.specimens import CELLS, Add, Counter, Note, add, edges, heard, template

HERE = Path(__file__).parent
ROOT = {
    "cells": {
        "argus": {"template": "argus"},
        "clock": {"type": "timer", "params": {"every": "1h"}},
        "r": {"type": "relay"},
    },
    "edges": edges(("clock", "r")),
}


class Waiter(Cell):
    """Is in the middle of a turn, with an answered ask, when the file is stored."""

    amount: int = 1

    emits = (Note,)
    tunable = ("amount",)

    @handler
    async def note(self, note: Note, ctx: Context[None]) -> None:
        total = await ctx.ask("n", Counter.add, Add(self.amount))
        await anyio.sleep(100)
        ctx.emit(Note(f"{note.text} {total} {self.amount}"))


async def store(path):
    nodes = [
        add("n", "Counter"),
        add("gone", "Counter"),
        add("w", "Waiter"),
        add("sink", "Sink"),
        add("db", "mine"),
    ]
    edge = {"from": "w", "to": "sink", "condition": "has(context.who)", "modifier": {"set_hop": {"n": 1}}}
    mine = template("mine", type="store", params={"tables": {"t": {"k": "text"}}})
    seeds = [{"target": "db", "table": "t", "rows": [{"k": "é"}]}]
    async with simulate(path, root=ROOT, cells=[*CELLS, Waiter]) as colony:
        await colony.apply(
            {"diff": {"add_templates": [mine], "add_nodes": nodes, "add_edges": [edge], "seed_rows": seeds}}
        )
        await colony.ref("/gone", Counter).ask(Counter.add, Add(9))
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "gone"}}]}})
        await colony.tell("/r", Note("lost"))
        await colony.tell("/w", Tune({"amount": 5}))
        await colony.tell("/w", Note("kept"), context={"who": "me"})
        await anyio.sleep(1)


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
async def test_a_stored_colony_opens_whole(tmp_path, version, autojump_clock):
    (tmp_path / "c.db").write_bytes(gzip.decompress((HERE / f"schema-{version}.db.gz").read_bytes()))
    async with simulate(tmp_path / "c.db", cells=[*CELLS, Waiter]) as colony:
        assert await heard(colony) == [("kept 5 5", "/w", {"n": 1, "route": "Note"}, {"who": "me"})]
        assert await colony.ref("/n", Counter).ask(Counter.add, Add(0)) == 5
        assert await colony.ref("/db", Store).ask(Store.select, Select("t")) == [{"k": "é"}]
        assert (await colony.ledger.graph()).revision == 3
        await colony.revert(3)
        assert await colony.ref("/gone", Counter).ask(Counter.add, Add(0)) == 9
        await colony.apply({"diff": {"add_nodes": [add("again", "mine@1.0.0")]}})
        await anyio.sleep_until(3601)
        lost, tick = await colony.ledger.dead_letters()
        assert (lost.body, tick.envelope.hop["route"]) == ({"text": "lost"}, "Tick")
        assert [hop.outcome for hop in await colony.ledger.trace(lost.envelope.trace)] == ["handled", "dead"]
        assert (await verify(colony.ledger, "/argus")).seq > 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(store, file := Path(folder, "c.db"))
        with (HERE / f"schema-{schema.VERSION}.db.gz").open("xb") as stored:
            stored.write(gzip.compress(file.read_bytes(), mtime=0))
