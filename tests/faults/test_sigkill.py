import os
import random
import shutil
import subprocess
import sys
import time

import anyio

from colony import open_colony
from tests.faults import victim
from tests.faults.victim import STAGES, WIDTH, Numbered, Stage

KILLS = 100 if os.environ.get("COLONY_SOAK") else 6


def kill_while_busy(path, backend, rng):
    with subprocess.Popen(
        [sys.executable, victim.__file__, path, backend], stdout=subprocess.PIPE, text=True
    ) as child:
        promised = {}
        while len(promised) < 2:
            what, count = child.stdout.readline().split()
            promised[what] = int(count)
        time.sleep(rng.uniform(0, 0.3))  # The one real wait: it chooses the moment of death.
        child.kill()
        whole_lines = child.stdout.read().split("\n")[:-1]
    return promised | {what: int(count) for what, count in map(str.split, whole_lines)}


async def examine(path):
    async with open_colony(path, cells=[Stage]) as colony:
        await colony.wait_idle()
        seen = [await colony.ref(name, Stage).ask(Stage.take, Numbered(-1)) for name in STAGES]
        return seen, await colony.ledger.graph(), await colony.ledger.dead_letters()


def test_after_sigkill_every_flushed_message_counts_once_and_the_graph_is_whole(tmp_path):
    rng = random.Random(7)
    for kill in range(KILLS):
        promised = kill_while_busy(tmp_path / "c.db", ("asyncio", "trio")[kill % 2], rng)
        # A copy, so that the next victim has to recover too.
        (copy := tmp_path / "copy").mkdir()
        for name in "c.db", "c.db-wal":
            shutil.copy(tmp_path / name, copy)
        seen, graph, dead = anyio.run(examine, copy / "c.db")
        shutil.rmtree(copy)
        assert seen[0] == seen[1] == seen[2] and seen[0].count >= promised["sent"]
        assert (seen[0].out_of_order, dead) == (0, [])
        assert graph.revision - promised["revision"] in (0, 1)
        relays = {node.path for node in graph.nodes if node.type == "relay"}
        assert relays == {f"/g{graph.revision}/r{n}" for n in range(WIDTH)}
        assert {edge.source for edge in graph.edges} == relays | {"/a", "/b"}
