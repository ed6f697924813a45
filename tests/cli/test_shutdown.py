"""Each case waits for a deadline in real time, so they all run side by side, with shorter deadlines."""

import subprocess
import sys
from contextlib import ExitStack

import anyio

from colony import open_ledger

PROGRAM = """
import asyncio, sys, time
import anyio
from colony import Cell, Started, handler, open_colony, shutdown
from colony.runtime import runtime

runtime.GRACE = shutdown.GRACE = 0.1
shutdown.CANCEL_GRACE, shutdown._SECONDS_TO_END = 2, 4
where, entry = sys.argv[1:3]

class Slow(Cell):
    @handler
    async def go(self, _: Started) -> None:
        await anyio.sleep(0.2)
        print("began", flush=True)
        if where == "anyio":
            await anyio.to_thread.run_sync(time.sleep, 600)
        elif where == "asyncio":
            await asyncio.to_thread(time.sleep, 600)
        elif where == "loop":
            time.sleep(600)

async def main():
    async with open_colony("colony.db") as colony:
        await colony.spawn("/slow", Slow())
        await colony.wait_for_signal()
    if where == "nowhere":
        await anyio.sleep(4.5)
        sys.exit(7)

if entry == "run":
    from colony.cli import main as command
    sys.argv[1:] = "run", "colony.toml", "--import", "__main__"
    command()
else:
    anyio.run(main, backend=entry)
"""

STATUS = {
    ("anyio", "run"): 0,
    ("asyncio", "run"): 0,
    ("loop", "run"): 1,
    ("anyio", "trio"): 0,
    ("asyncio", "asyncio"): 0,
    ("loop", "asyncio"): 1,
    ("loop", "trio"): 1,
    ("nowhere", "asyncio"): 7,  # A program that goes on after its colony is left alone.
}


async def waiting(path):
    async with open_ledger(path) as ledger:
        return (await ledger.totals()).waiting


def test_sigterm_ends_the_process_whatever_a_handler_is_stuck_in_and_its_message_is_kept(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    with ExitStack() as stack:
        processes = {}
        for case in STATUS:
            (folder := tmp_path / "-".join(case)).mkdir()
            (folder / "colony.toml").write_text('cells.slow.type = "Slow"')
            line = [sys.executable, tmp_path / "program.py", *case]
            processes[case] = stack.enter_context(subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE))
            stack.callback(processes[case].kill)
        for process in processes.values():
            assert process.stdout.readline() == b"began\n"
        for process in processes.values():
            process.terminate()
        assert {case: process.wait(60) for case, process in processes.items()} == STATUS
    for case in STATUS:
        assert anyio.run(waiting, tmp_path / "-".join(case) / "colony.db") == (case[0] != "nowhere")
