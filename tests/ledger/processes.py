"""Other processes that use a colony.db. As a program, this is a colony that obeys its standard input."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio

from colony import Cell, Context, Message, handler, open_colony
from tests.specimens import Add, Counter

ROOT = Path(__file__).parents[2]


class Fork(Message):
    how: str
    gate: str


def live_until_written(gate):
    Path(gate).read_text()


class Forker(Cell):
    @handler
    async def fork(self, fork: Fork, ctx: Context[None]) -> int:
        if fork.how == "multiprocessing":
            child = multiprocessing.get_context("fork").Process(target=live_until_written, args=[fork.gate])
            child.start()
            return child.pid
        if not (pid := os.fork()):
            live_until_written(fork.gate)
            os._exit(0)
        return pid


async def count(path, amount=0):
    async with open_colony(path, cells=[Counter, Forker]) as colony:
        return await (await colony.spawn("/n", Counter())).ask(Counter.add, Add(amount))


@contextmanager
def python(*arguments):
    """Run Python until it prints a line, and kill it after the block."""
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, bufsize=1, **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def holding(path, script):
    program = "import sqlite3, sys; (c := sqlite3.connect(sys.argv[1])).executescript(sys.argv[2])"
    return python("-uc", f"{program}; print(); input()", path, script)


@contextmanager
def running(path, backend="asyncio"):
    """Give a function that sends the colony a line and returns its answer. SIGKILL ends it."""
    with python("-um", "tests.ledger.processes", path, backend) as process:

        def order(line):
            process.stdin.write(f"{line}\n")
            return process.stdout.readline().strip()

        yield order


def crash(path, *amounts):
    with running(path) as order:
        for amount in amounts:
            assert order(f"add {amount}")


async def main(path):
    async with open_colony(path, cells=[Counter, Forker], quota=2 << 20) as colony:
        print("ready")
        while True:
            match (await anyio.to_thread.run_sync(input)).split():
                case ["add", amount]:
                    print(await (await colony.spawn("/n", Counter())).ask(Counter.add, Add(int(amount))))
                case ["serve"]:
                    from colony.server import serve

                    port = (await serve(colony, port=0)).rpartition(":")[2]
                    await anyio.sleep(0.1)
                    print(port)
                case ["fork", how, gate]:
                    print(await (await colony.spawn("/f", Forker())).ask(Forker.fork, Fork(how, gate)))
                case _:
                    break
    print("stopped")


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], backend=sys.argv[2])
