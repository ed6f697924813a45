"""A process that dies inside a step, on a real file. A simulation has no write that goes unsynced."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, sys, anyio
from colony import Cell, Context, Message, handler, open_colony, step_key

backend, cents, fate = sys.argv[1], int(sys.argv[2]), sys.argv[3]

class Go(Message): pass

async def act(name: str, cents: int) -> None:
    print(name, cents, step_key(), flush=True)
    if name == "pay" and fate == "dies":
        os.kill(os.getpid(), 9)

class Agent(Cell):
    @handler
    async def go(self, _: Go, ctx: Context[None]) -> None:
        await ctx.step("quote", act, "quote", 0)
        await ctx.step("pay", act, "pay", cents)

async def main():
    async with open_colony("c.db") as colony:
        agent = await colony.spawn("/agent", Agent())
        if fate == "dies":
            await agent.tell(Agent.go, Go())
        await colony.wait_idle()
        await colony.flush()
        print(*(letter.code for letter in await colony.ledger.dead_letters()))

anyio.run(main, backend=backend)
"""


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("cents", [40, 400])
def test_a_step_that_a_kill_cut_short_keeps_its_key_and_must_keep_its_arguments(tmp_path, backend, cents):
    def run(*arguments):
        command = [sys.executable, "-c", PROGRAM, backend, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return done.stdout.strip().splitlines()

    quote, pay = run("40", "dies")
    assert quote.startswith("quote") and pay.startswith("pay 40 ")
    assert run(str(cents), "lives") == [pay if cents == 40 else "step_mismatch"]
