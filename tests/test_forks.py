import os
import socket

import anyio
import pytest

from colony import is_running
from tests.ledger.processes import count, crash, python, running


@pytest.fixture
def gate(tmp_path):
    """A forked child lives until this is written."""
    os.mkfifo(gate := tmp_path / "gate")
    yield gate
    os.close(os.open(gate, os.O_RDWR))


@pytest.mark.parametrize(
    ("how", "backend", "end"),
    [("os", "asyncio", "kill"), ("multiprocessing", "trio", "kill"), ("multiprocessing", "asyncio", "stop")],
)
def test_a_forked_child_keeps_neither_the_lock_nor_the_sockets(tmp_path, gate, how, backend, end):
    with running(path := tmp_path / "c.db", backend) as order:
        port = int(order("serve"))
        child = int(order(f"fork {how} {gate}"))
        assert order("add 1") == "1"
        assert anyio.run(is_running, path)
        if end == "stop":
            assert order("stop") == "stopped"
    assert not anyio.run(is_running, path)
    socket.create_server(("127.0.0.1", port)).close()
    assert anyio.run(count, path) == 1
    os.kill(child, 0)


# The child leaves the block and Python as any program does, after its parent has been killed.
OUTLIVES = """
import os, sys, anyio
from pathlib import Path
from colony.ledger.database import own_database
from colony.ledger.drivers import InlineDriver
async def connect(uri):
    return InlineDriver(uri)
async def main():
    async with own_database(Path(sys.argv[1]), connect) as database:
        if os.fork():
            input()
        print()  # Only once the child runs has it let go of the lock.
        Path(sys.argv[2]).read_text()
        try:
            await database.write([("DELETE FROM nodes", ())])
        except Exception as error:
            print(error)
anyio.run(main, backend="trio")
"""


def test_a_child_that_exits_later_leaves_the_next_colony_alone(tmp_path, gate):
    anyio.run(count, path := tmp_path / "c.db", 1)
    with python("-uc", OUTLIVES, path, gate) as parent:
        parent.kill()
        parent.wait()
        anyio.run(count, path, 1)
        crash(path, 1)
        gate.write_text("")
        assert "forked" in parent.stdout.read()
    assert anyio.run(count, path) == 3


@pytest.mark.parametrize(("error", "status"), [("SystemExit()", 0), ("SystemExit(3)", 3), ("KeyError()", 1)])
def test_an_error_ends_a_forked_child_and_not_its_parent(error, status):
    program = f"""
import os
from colony.forks import exit_if_forked
process = os.getpid()
os.fork()
exit_if_forked(process, {error})
print()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    with python("-uc", program) as parent:
        assert parent.stdout.read() == f"{status}\n"
