"""Whole colonies on the virtual clock, each recovered from every state that its disk was ever in."""

import os
import random
from contextlib import asynccontextmanager

import anyio
import pytest
import trio._core._run

from colony import Cell, Context, Message, State, Supervision, Table, handler
from colony.ledger.drivers import InlineDriver
from colony.opening import boot, real_settings
from colony.testing import run
from tests.specimens import Add, Counter, Read, add, edges

SEEDS = range(1000 if os.environ.get("COLONY_SOAK") else 8)
SENDERS, JOBS = 3, 6
dice = random.Random()


class Job(Message):
    sender: int
    number: int

    @property
    def key(self):
        return f"{self.sender}/{self.number}"


class Seen(State):
    numbers: dict[int, list[int]] = {}
    tickets: list[int] = []


DONE = Table("done", Job, key="key")


class Audit(Cell):
    supervision = Supervision(attempts=1000, restarts=1000)

    @handler
    async def job(self, job: Job, ctx: Context[Seen]) -> None:
        ctx.state.numbers.setdefault(job.sender, []).append(job.number)
        await mishap()

    @handler
    async def read(self, _: Read, ctx: Context[Seen]) -> Seen:
        return ctx.state


class Worker(Audit):
    generation: int = 0

    emits = (Job,)

    @handler
    async def job(self, job: Job, ctx: Context[Seen]) -> None:
        ctx.state.numbers.setdefault(job.sender, []).append(job.number)
        ctx.emit(job)
        await mishap()
        ctx.state.tickets.append(await ctx.ask("/bank", Counter.add, Add()))
        ctx.table(DONE).put(job)
        await mishap()


async def mishap():
    if dice.random() < 0.5:
        await anyio.sleep(8 if dice.random() < 0.05 else dice.random())  # Sometimes past the door's patience.
    if dice.random() < 0.15:
        raise OSError("a passing fault")


class Disk(InlineDriver):
    """Keeps a copy of the database after each transaction, with the promises made before the next."""

    def __init__(self):
        super().__init__(":memory:")
        self.images, self.accepted = [], [0] * SENDERS

    async def run(self, statements):
        rows = await super().run(statements)
        if statements[-1][0] == "COMMIT":
            self.accepted = list(self.accepted)
            self.images.append((self._connection.serialize(), self.accepted))
        return rows


class Restored(InlineDriver):
    def __init__(self, image):
        super().__init__(":memory:")
        self._connection.deserialize(image)


class TornDisk(Disk):
    """The planted bug: state is written in a transaction of its own."""

    async def run(self, statements):
        states = [each for each in statements if "INTO instances" in each[0]]
        if states:
            await super().run([statements[0], *states, statements[-1]])
        return await super().run([each for each in statements if each not in states])


@asynccontextmanager
async def colony_on(disk):
    async def connect(_):
        return disk

    async with boot(
        None, None, [Worker, Audit, Counter], real_settings(anyio.current_time), connect
    ) as colony:
        yield colony


async def live(disk):
    async def send(sender):
        for number in range(JOBS):
            await anyio.sleep(dice.random())
            await colony.tell("/in", Job(sender, number))
            if dice.random() < 0.5:
                await colony.flush()
                disk.accepted[sender] = number + 1

    async def mutate():
        name = "worker"
        for generation in range(1, 5):
            await anyio.sleep(3 * dice.random())
            if dice.random() < 0.5:
                upgrade = {"template": "Worker", "params": {"generation": generation}}
                await colony.apply({"diff": {"replace_nodes": [{"match": {"name": name}, "with": upgrade}]}})
            else:
                await colony.apply(
                    {"diff": {"move_nodes": [{"match": {"name": name}, "to": f"w{generation}"}]}}
                )
                name = f"w{generation}"

    async with colony_on(disk) as colony:
        nodes = [add("in", "relay"), add("worker", "Worker"), add("bank", "Counter"), add("audit", "Audit")]
        await colony.apply(
            {"diff": {"add_nodes": nodes, "add_edges": edges(("in", "worker"), ("worker", "audit"))}}
        )
        disk.images = disk.images[-1:]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(mutate)
            for sender in range(SENDERS):
                tasks.start_soon(send, sender)
        await colony.wait_idle()


async def recover(image, accepted):
    async with colony_on(Restored(image)) as colony:
        await colony.tell("/in", Job(SENDERS, 0))  # It must be alive, and not only safe.
        await colony.wait_idle()
        graph = await colony.ledger.graph()
        [path] = [node.path for node in graph.nodes if node.type == "Worker"]
        assert {(edge.source, edge.target) for edge in graph.edges} == {("/in", path), (path, "/audit")}
        worked = await colony.ref(path, Worker).ask(Worker.read, Read())
        for sender, promised in enumerate([*accepted, 1]):
            numbers = worked.numbers.get(sender, [])
            assert numbers == list(range(len(numbers))) and len(numbers) >= promised
        count = sum(map(len, worked.numbers.values()))
        assert (await colony.ref("/audit", Audit).ask(Audit.read, Read())).numbers == worked.numbers
        assert worked.tickets == list(range(1, count + 1))
        assert await colony.ref("/bank", Counter).ask(Counter.add, Add(0)) == count
        assert len(await colony.ledger.scan(path, DONE)) == count
        assert await colony.ledger.dead_letters() == []
    return count


def play(seed, disk, monkeypatch):
    # As trio's Hypothesis plugin does, so that a seed replays the order of tasks too.
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    trio._core._run._r.seed(seed)
    dice.seed(seed)
    run(live, disk)
    return [run(recover, image, accepted) for image, accepted in disk.images]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_crash_at_any_commit_changes_state_exactly_once_and_in_order(seed, monkeypatch):
    counts = play(seed, Disk(), monkeypatch)
    assert len(counts) > 30 and (counts[0], counts[-1]) == (1, SENDERS * JOBS + 1)


def test_a_seed_replays_the_same_history(monkeypatch):
    assert play(1, Disk(), monkeypatch) == play(1, Disk(), monkeypatch)


def test_the_simulation_catches_state_and_consumption_in_separate_transactions(monkeypatch):
    with pytest.raises(AssertionError):
        play(0, TornDisk(), monkeypatch)
