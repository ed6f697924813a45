"""A colony.db of each released schema opens intact. Running this module stores one of the current.

`schema-1-busy.db.gz` was written by commit b5e25a0, which was then killed with SIGKILL. To make it again,
delete it and run, from the repository's root:

    mkdir old && git archive b5e25a0 | tar -x -C old
    PYTHONPATH=old python tests/ledger/busy.py
"""

import gzip
import shutil
import signal
import sqlite3
import sys
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio
import pytest

from cells.alerts.gate.cell import Gate, Show
from cells.alerts.gate.store import INCIDENTS
from cells.argus.receipts.reader import verify
from cells.basic.store import Select, Store
from cells.basic.timer import Tick
from cells.change.messages import Settle
from cells.change.submit import PARKED, Submit
from colony import Cell, Context, Tune, handler
from colony.ledger import schema
from colony.testing import ScriptedModel, run, simulate
from tests.cells.agent.server import serving
from tests.ledger import busy
from tests.specimens import CELLS, Add, Counter, Note, add, edges, heard, template

# httpx leaves a generator open when Telegram's long poll is cut off, and trio warns of it.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'http:ResourceWarning")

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
async def test_a_stored_colony_opens_with_all_its_data(tmp_path, version, autojump_clock):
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


@pytest.fixture
def services(monkeypatch):
    with serving(mock := busy.Services()) as url:
        for name, value in busy.environment(url).items():
            monkeypatch.setenv(name, value)
        yield mock


@pytest.fixture
def busy_file(tmp_path, services, mock_clock):
    """A test must name `mock_clock` too, or pytest-trio does not use it."""
    # The outboxes use real sockets and processes, which a clock that jumps by itself would not wait for.
    mock_clock.jump(busy.STORED_AT)
    mock_clock.rate = 1
    (file := tmp_path / "c.db").write_bytes(gzip.decompress((HERE / "schema-1-busy.db.gz").read_bytes()))
    return file


@asynccontextmanager
async def resumed(file):
    async with simulate(file, cells=busy.CELLS, model=ScriptedModel(["because"])) as colony:
        await colony.wait_idle()
        await colony.flush()
        yield colony


async def lines(colony, path, cls):
    await colony.wait_idle()
    return await colony.ref(path, cls).ask(cls.look, busy.Look())


async def each_ask_takes_effect_once(colony):
    assert await lines(colony, "/buyer", busy.Buyer) == [
        "tea 105 handler_failed 30",
        "milk 110 handler_failed 120",
    ]
    assert await lines(colony, "/bank", busy.Account) == ["100", "5", "5"]
    assert await lines(colony, "/slow", busy.Account) == ["10", "20", "30", "40", "20"]
    assert await lines(colony, "/standin", busy.StandIn) == ["far 60"]


async def waiting_mail_arrives_once_and_in_order(colony):
    assert await lines(colony, "/backlog", busy.Reader) == list(map(busy.summary, busy.BACKLOG))
    for reader in busy.READERS:
        sent = "before", busy.BROADCAST, "after"
        assert await lines(colony, reader, busy.Reader) == list(map(busy.summary, sent))
    assert await lines(colony, "/thinker", busy.Thinker) == ["because"]


async def an_effect_keeps_its_idempotency_key(colony):
    [began] = [x for x in await colony.ledger.recent_traces(limit=1000) if x.target == "/mailer"]
    _, effect = await colony.ledger.trace(began.trace)
    assert effect.outcome == "handled"
    assert await lines(colony, "/mailer", busy.Mailer) == [f"bill {effect.envelope.id}"]


async def dead_letters_read_back(colony):
    letters = (await colony.ledger.dead_letters())[:5]
    assert [(x.code, x.envelope.sender, x.envelope.hop["route"], x.body) for x in letters] == [
        ("cell_removed", None, "Pay", {"amount": 1}),
        ("no_route", "/nowhere", "Text", {"text": "lost"}),
        ("condition_failed", "/picky", "Pay", {"amount": 2}),
        ("handler_failed", "/broken", "Due", {"what": "a letter"}),
        ("handler_failed", "/buyer", "Pay", {"amount": 1}),
    ]
    assert "cannot send a letter" in letters[3].detail
    assert [hop.outcome for hop in await colony.ledger.trace(letters[3].envelope.trace)] == [
        "handled",
        "dead",
    ]


async def incidents_stay_open(colony):
    await colony.tell("/watch/gate", busy.crash_of("web"))
    assert "db died" in await colony.ref("/watch/gate", Gate).ask(Gate.show, Show(2))
    incidents = await colony.ledger.scan("/watch/gate", INCIDENTS)
    assert [(x.number, x.flag.summary, x.flags, x.told, x.closed) for x in incidents] == [
        (1, "web died", 2, "critical", False),
        (2, "db died", 1, "critical", False),
    ]


async def the_chain_of_receipts_verifies_and_grows(colony):
    assert (await verify(colony.ledger, "/argus")).seq == 3
    await colony.tell("/argus", Tick())
    await colony.wait_idle()
    await colony.flush()
    assert (await verify(colony.ledger, "/argus")).seq == 4


async def a_parked_submission_can_be_approved(colony):
    [parked] = await colony.ledger.scan("/change/submit", PARKED)
    assert (parked.digest, parked.changes) == (busy.PARKED_SUBMISSION.digest, ("add /new (relay)",))
    receipt = await colony.ref("/change/submit", Submit).ask(Submit.settle, Settle(parked.digest, True))
    assert (receipt.outcome, receipt.changes) == ("committed", parked.changes)


async def rows_overlays_and_removed_cells_are_kept(colony):
    rows = await colony.ledger.scan("/reminders", busy.REMINDERS)
    assert [row.what for row in rows] == ["cancelled", "first", "moved", "second", "third"]
    assert {x.path: x.tuned for x in (await colony.ledger.graph()).nodes if x.tuned} == {
        "/buyer": {"amount": 5}
    }
    await colony.revert(2)
    assert await lines(colony, "/gone", busy.Account) == ["9"]


# In an order in which they can share one colony.
PROMISES = (
    an_effect_keeps_its_idempotency_key,
    each_ask_takes_effect_once,
    waiting_mail_arrives_once_and_in_order,
    dead_letters_read_back,
    incidents_stay_open,
    the_chain_of_receipts_verifies_and_grows,
    a_parked_submission_can_be_approved,
    rows_overlays_and_removed_cells_are_kept,
)


@pytest.mark.parametrize("promise", PROMISES)
async def test_a_killed_colony_resumes(busy_file, promise, mock_clock):
    async with resumed(busy_file) as colony:
        await promise(colony)


async def test_a_killed_colonys_work_is_not_done_again_at_the_second_boot(busy_file, mock_clock):
    for _ in range(2):
        async with resumed(busy_file) as colony:
            await each_ask_takes_effect_once(colony)
            await waiting_mail_arrives_once_and_in_order(colony)


async def test_a_submission_parked_with_no_digest_of_its_effect_holds_for_one_revision(busy_file, mock_clock):
    async with resumed(busy_file) as colony:
        await colony.apply({"diff": {"add_nodes": [add("far", "relay")]}})
        approval = Settle(busy.PARKED_SUBMISSION.digest, True)
        receipt = await colony.ref("/change/submit", Submit).ask(Submit.settle, approval)
        assert receipt.error_code == "stale_revision"


async def test_a_killed_colonys_timers_fire_on_time_and_its_outboxes_empty(busy_file, services, mock_clock):
    async with resumed(busy_file) as colony:
        for remind in busy.Remind("moved", 2400), busy.Remind("cancelled", None):
            await colony.ref("/reminders", busy.Reminders).ask(busy.Reminders.remind, remind)
        assert (services.pushed, services.sent) == ([], [])  # Both services had asked for a pause.
        due = []
        for until, what in (
            (900, []),
            (1900, ["first"]),
            (2400, ["second"]),
            (2900, ["moved"]),
            (3200, ["third"]),
        ):
            mock_clock.jump(until - anyio.current_time())
            assert await lines(colony, "/reminders", busy.Reminders) == (due := due + what)
        with anyio.fail_after(60):  # Pushes go outside turns, so `wait_idle` does not cover them.
            while len(services.pushed) < 2:  # noqa: ASYNC110
                await anyio.sleep(0.02)
    titles = ["[CRITICAL 1] web died", "[CRITICAL 2] db died"]
    assert [message["text"].splitlines()[0] for message in services.sent] == titles
    assert services.pushed == titles


MIGRATE_UNTIL_KILLED = """
import os, signal, sqlite3, sys
import anyio
from colony import open_colony

file, last = sys.argv[1], int(sys.argv[2])
connect, count, versioned, committed = sqlite3.connect, 0, False, False

def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    # With a small cache, pages reach the disk before the commit, as those of a large file do.
    sqlite3.Cursor(connection).execute("PRAGMA cache_size = 1")

    def before(statement):
        global count, versioned, committed
        if connection.in_transaction and not committed:
            count += 1
            print(count, flush=True)
        if count == last or committed:
            os.kill(os.getpid(), signal.SIGKILL)
        versioned |= "user_version=" in statement.replace(" ", "")
        committed = versioned and statement == "COMMIT"

    connection.set_trace_callback(before)
    return connection

async def main():
    async with open_colony(file):
        pass

sqlite3.connect = traced
anyio.run(main)
"""


async def killed_at(statement, file):
    """Return the statements that the migration began. With -1 the kill comes just after its commit."""
    command = [sys.executable, "-c", MIGRATE_UNTIL_KILLED, file, str(statement)]
    child = await anyio.run_process(command, check=False)
    assert child.returncode == -signal.SIGKILL, f"the child was not killed: {child.stderr.decode()}"
    return len(child.stdout.split())


def copy_of(file, name):
    for part in file.parent.glob(f"{file.name}*"):
        shutil.copy(part, part.with_name(part.name.replace(file.name, name)))
    return file.with_name(name)


def version_and_content(file):
    # Of a copy, so that the colony finds the write-ahead log as the kill left it.
    with closing(sqlite3.connect(copy_of(file, "inspected.db"))) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0], hash(tuple(connection.iterdump()))


async def test_a_kill_at_any_point_of_the_migration_loses_nothing(busy_file, mock_clock):
    mock_clock.rate = 0
    stored, migrated = version_and_content(busy_file), copy_of(busy_file, "migrated.db")
    statements = await killed_at(-1, migrated)
    assert (stored[0], version_and_content(migrated)[0]) == (1, schema.VERSION)
    for statement in sorted({1, *(max(1, statements * part // 4) for part in (1, 2, 3, 4))}):
        assert await killed_at(statement, busy_file) == statement
        assert version_and_content(busy_file) == stored
    mock_clock.rate = 1
    for file in busy_file, migrated:
        async with resumed(file) as colony:
            for promise in PROMISES:
                await promise(colony)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(store, file := Path(folder, "c.db"))
        with (HERE / f"schema-{schema.VERSION}.db.gz").open("xb") as stored:
            stored.write(gzip.compress(file.read_bytes(), mtime=0))
