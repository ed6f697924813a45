"""Random diffs, valid and invalid, against a colony on disk."""

import os
import sqlite3
import tempfile
from collections import Counter as Counters
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
import trio.testing
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from colony import MutationRejected, Ref, background
from colony.testing import simulate
from tests.specimens import CELLS, Add, Counter, add, edges, template


class Busy(Counter):
    @background
    async def wait(self, me: Ref["Busy"]) -> None:
        await anyio.sleep_forever()


KINDS = (*CELLS, Busy)
PAIR = {
    "cells": {"a": {"type": "relay"}, "b": {"type": "Busy"}},
    "edges": edges((".", "a"), ("a", "b"), ("a", ".")),
}
FIRST = {
    "add_templates": [template("pair", **PAIR), template("sealed", **PAIR, ports=[])],
    "add_nodes": [
        add("a", "relay"),
        add("b", "Busy"),
        add("h", "pair"),
        add("db", "store", tables={"t": {"k": "text"}}),
    ],
    "add_edges": edges(("a", "b"), ("a", "h")),
}

names = st.sampled_from(
    ["a", "b", "c", "d", "h", "h/a", "h/b", "h/c", "g", "g/a", "db"] * 4 + ["../x", "", "colony"]
)
kinds = st.sampled_from(
    ["relay", "relay", "Busy", "Counter", "timer", "pair", "sealed", "hive", "mine", "nothing"]
)
params = st.sampled_from([{}] * 8 + [{"every": "2h"}, {"every": 5}])
matches = st.fixed_dictionaries({"name": names})
ends = st.fixed_dictionaries({"from": names, "to": names})
ENTRIES = {
    "add_nodes": st.fixed_dictionaries({"name": names, "template": kinds, "override_params": params}),
    "remove_nodes": st.fixed_dictionaries({"match": matches}),
    "purge_nodes": st.fixed_dictionaries({"match": st.fixed_dictionaries({"name": names | st.just(".")})}),
    "move_nodes": st.fixed_dictionaries({"match": matches, "to": names}),
    "replace_nodes": st.fixed_dictionaries(
        {"match": matches, "with": st.fixed_dictionaries({"template": kinds, "params": params})}
    ),
    "swap_nodes": st.fixed_dictionaries(
        {"match": matches, "with": st.fixed_dictionaries({"name": names}, optional={"template": kinds})}
    ),
    "add_edges": st.builds(
        dict.__or__, ends, st.sampled_from([{}, {}, {"default": True}, {"condition": "("}])
    ),
    "remove_edges": st.fixed_dictionaries({"match": ends}),
    "add_templates": st.builds(template, st.just("mine"), type=kinds),
    "seed_rows": st.fixed_dictionaries(
        {
            "target": st.just("db") | names,
            "table": st.just("t"),
            "rows": st.sampled_from([[{"k": "x"}], [{"k": 1}]]),
        }
    ),
}
operations = st.one_of(
    st.tuples(st.just(name), st.lists(x, min_size=1, max_size=1)) for name, x in ENTRIES.items()
)
bodies = st.lists(operations, min_size=1, max_size=3).map(lambda chosen: {"diff": dict(chosen)})
single = operations.map(lambda chosen: {"diff": dict([chosen])})

outcomes = Counters()


class Door(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.lasting, self.session = ExitStack(), ExitStack()
        self.folder = Path(self.lasting.enter_context(tempfile.TemporaryDirectory()))
        self.portal = self.lasting.enter_context(start_blocking_portal("trio"))
        self.open()

    def open(self):
        opening = simulate(self.folder / "c.db", cells=KINDS)
        self.colony = self.session.enter_context(self.portal.wrap_async_context_manager(opening))

    def teardown(self):
        with self.lasting:
            self.session.close()

    async def in_memory(self):
        await self.colony.wait_idle()
        await self.colony.flush()
        await trio.testing.wait_all_tasks_blocked()
        runtime, door = self.colony._runtime, self.colony._door
        return {
            "nodes": dict(runtime.graph.nodes),
            "edges": set(runtime.graph.edges),
            "cells": {x.id: (x.path, x.cell, x.own.held, x.paused) for x in runtime.directory.cells.values()},
            "removed": door.state.removed("/", inside=True),
            "templates": door.state.registry.names(),
            "revision": door.state.revision,
            "tasks": sum("colony task" in task.name for task in anyio.get_running_tasks()),
        }

    async def tasks(self):
        return {task.id for task in anyio.get_running_tasks() if task.name.startswith("colony")}

    def everything(self):
        memory = self.portal.call(self.in_memory)
        with closing(sqlite3.connect(self.folder / "c.db")) as db:
            rows = [line for line in db.iterdump() if not line.startswith('INSERT INTO "mutation_log"')]
        return memory, rows, sorted(self.folder.iterdir()), self.portal.call(self.tasks)

    def submit(self, call, argument):
        before, logged = self.everything(), len(self.portal.call(self.colony.ledger.mutations))
        try:
            self.portal.call(call, argument)
        except MutationRejected as rejection:
            outcomes[rejection.code] += 1
            assert self.everything() == before
        else:
            outcomes["committed"] += 1
            committed = self.portal.call(self.in_memory)
            assert committed["revision"] == before[0]["revision"] + 1
            for edge in committed["edges"]:
                assert {edge.source, edge.target} <= committed["nodes"].keys()
            for path in committed["nodes"].keys() - {"/colony/mutations"}:
                hive = path.rpartition("/")[0]
                assert not hive or committed["nodes"][hive].is_hive
            self.session.close()
            self.open()
            assert self.portal.call(self.in_memory) == committed
        assert len(self.portal.call(self.colony.ledger.mutations)) == logged + 1

    @initialize()
    def begin(self):
        self.portal.call(self.colony.apply, {"diff": FIRST})

    @rule(body=single)
    def apply_one(self, body):
        self.submit(self.colony.apply, body)

    @rule(body=bodies | st.fixed_dictionaries({"manifest": st.lists(single, min_size=1, max_size=3)}))
    def apply_several(self, body):
        self.submit(self.colony.apply, body)

    @rule(back=st.integers(0, 3))
    def revert(self, back):
        log = [row.id for row in self.portal.call(self.colony.ledger.mutations) if row.outcome == "committed"]
        self.submit(self.colony.revert, log[max(-len(log), -1 - back)])

    @rule()
    def send(self):
        if (node := self.portal.call(self.in_memory)["nodes"].get("/a")) and node.type == "relay":
            self.portal.call(self.colony.tell, "/a", Add())


def test_a_rejection_leaves_no_residue_and_a_commit_survives_reopening():
    examples = 300 if os.environ.get("COLONY_SOAK") else 25
    how = settings(
        max_examples=examples,
        stateful_step_count=30,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(20261)(Door), settings=how)
    assert outcomes["committed"] > 25 and len(outcomes) > 10, outcomes
