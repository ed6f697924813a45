"""One seeded run of the shop, and its recovery from snapshots of its database."""

from contextlib import asynccontextmanager, nullcontext, suppress

import anyio
import trio._core._run
from msgspec.structs import replace

from colony import ColonyError
from colony.opening import boot, real_settings
from colony.runtime import delivery, mailbox, turn_slow_paths
from colony.testing import ScriptedModel, run
from tests.faults.shop import CELLS, ROWS, TICK, Audit, Bank, Job, LooseAudit, Poller
from tests.faults.world import History, Restored, rng, world
from tests.specimens import Read, add, edges

SENDERS, JOBS = "ab", 3
MAILBOX_BYTES = 1000


@asynccontextmanager
async def colony_on(disk, cells=CELLS):
    async def connect(_):
        return disk

    settings = replace(
        real_settings(world.clock),
        open_backend=lambda _: nullcontext(ScriptedModel(world.answer)),
        simulated=True,
    )
    async with boot(None, None, cells, settings, connect) as colony:
        yield colony


async def send(colony, sender):
    for number in range(JOBS):
        await anyio.sleep(2 * rng.random())
        await colony.tell("/in", Job(f"{sender}{number}", rng.choice(["", "", "x" * 1100])))
        if rng.random() < 0.5:
            await colony.flush()
            world.history.accepted |= {f"{sender}{each}" for each in range(number + 1)}


async def mutate(colony):
    def replaced(name, template):
        new = {"template": template, "params": {"generation": generation}}
        return {"replace_nodes": [{"match": {"name": name}, "with": new}]}

    def moved(name):
        names[name], old = f"{name}{generation}", names[name]
        return {"move_nodes": [{"match": {"name": old}, "to": names[name]}]}

    names, kind, was_replaced = {"worker": "worker", "audit": "audit"}, "Worker", False
    for generation in range(1, 5):  # noqa: B007
        await anyio.sleep(8 * rng.random())
        match rng.randrange(5):
            case 0:
                diff = replaced("bank", "Bank")
            case 1:
                diff = replaced(names["worker"], kind)
            case 2:
                kind, was_replaced = "Deputy" if kind == "Worker" else "Worker", True
                diff = replaced(names["worker"], kind)
            case 3 if not was_replaced:  # A dead letter does not follow a replacement that then moves.
                diff = moved("worker")
            case _:
                diff = moved("audit")
        await colony.apply({"diff": diff})


async def operate(colony, rounds):
    for _ in range(rounds):
        await anyio.sleep(5 * rng.random())
        dead, held = await colony.ledger.dead_letters(), await colony.ledger.held()
        with suppress(ColonyError):  # The message has moved on since the operator looked.
            if held and rng.random() < 0.7:
                await rng.choice([colony.give_up, colony.give_up, colony.retry])(rng.choice(held).id)
            elif dead:
                await colony.retry(rng.choice(["all", rng.choice(dead).id]))


async def live(disk):
    async with colony_on(disk) as colony:
        cells = {
            "worker": "Worker",
            "bank": "Bank",
            "audit": "Audit",
            "loose": "LooseAudit",
            "poller": "Poller",
        }
        nodes = [add(name, kind) for name, kind in rng.sample([*cells.items(), ("in", "relay")], 6)]
        wires = edges(("in", "worker"), ("worker", "audit"), ("worker", "loose"))
        await colony.apply({"diff": {"add_nodes": nodes, "add_edges": wires}})
        del disk.images[:-1]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(mutate, colony)
            tasks.start_soon(operate, colony, 12)
            for sender in SENDERS:
                tasks.start_soon(send, colony, sender)
        await settle(colony, "y0")
        return await check(colony, disk)


async def recover(image):
    async with colony_on(disk := Restored(image)) as colony:
        await operate(colony, 1)
        await settle(colony, "z0")
        return await check(colony, disk)


async def settle(colony, last_job):
    """Stop injecting faults. The colony must then finish all of its work, and take more."""
    world.trouble = 0
    await colony.tell("/in", Job(last_job))
    await colony.flush()
    world.history.accepted |= {last_job}
    await finish(colony, 20)


async def finish(colony, rounds):
    for _ in range(rounds):
        assert not (await colony.retry("all")).left, "a dead letter has nowhere to go"
        await colony.wait_idle()
        await colony.flush()
        totals = await colony.ledger.totals()
        if not totals.waiting and not totals.dead_letters:
            return
        await anyio.sleep(3)
    raise AssertionError(f"the colony never finished its work: {await colony.ledger.held()}")


async def check(colony, disk):
    """Return what was booked."""
    assert not world.faults, world.faults
    [path] = [node.path for node in (await colony.ledger.graph()).nodes if node.type == "Audit"]
    book = await colony.ref(path, Audit).ask(Audit.read, Read())
    jobs = sorted(job for job, *_ in book.entries)
    assert len(set(jobs)) == len(jobs), "a job took effect twice"
    assert world.history.accepted <= set(jobs), "an accepted job was lost"

    booked = [(f"pay {job}", cents, paid) for job, cents, paid, _ in book.entries]
    booked += [(f"ship {job}", cents, shipped) for job, cents, _, shipped in book.entries]
    assert sorted(world.history.done.values()) == sorted(booked), "what was paid is not what was booked"
    charged = await colony.ref("/bank", Bank).ask(Bank.read, Read())
    assert sorted(charged.jobs) == jobs, "the bank's state differs"
    loose = await colony.ref("/loose", LooseAudit).ask(Audit.read, Read())
    assert sorted(loose.entries) == sorted(book.entries), "the two books differ"
    assert [row.job for row in await colony.ledger.scan(path, ROWS)] == jobs, "the rows differ"
    for sender in SENDERS:
        its = [job for job in book.in_order if job[0] == sender]
        assert its == sorted(its), "jobs changed places"

    poller = colony.ref("/poller", Poller)
    ticks = await poller.ask(Poller.read, Read())
    await anyio.sleep(TICK + 1)
    assert await poller.ask(Poller.read, Read()) > ticks, "the timer's series has ended"

    await check_nothing_is_left(colony, disk)
    return book.entries


async def check_nothing_is_left(colony, disk):
    await colony.wait_idle()
    await colony.flush()
    for table in "steps", "bodies", "mail", "dead_letters", "awaited":
        assert not disk.read_now(f"SELECT * FROM {table}", ()), f"rows are left in {table}"
    runtime = colony._runtime
    assert not (runtime._asks.open or runtime._asks.by_caller or runtime.stuck.messages)
    for it in (it for cell in runtime.directory.cells.values() for it in cell.instances()):
        box = it.mailbox
        assert not (box.bytes or box.overflow or box.attempts or box.postponed), f"{it.name} has drifted"
    for cell in runtime.directory.cells.values():
        assert not cell.backlog and not (cell.limits and (cell.limits.running or cell.limits.blocked))


def play(seed, disk, monkeypatch, images=None, live=live, recover=recover):
    """Return what the run booked, and then each recovery. `images` is how many to draw, if not all."""
    for module in mailbox, delivery, turn_slow_paths:
        monkeypatch.setattr(module, "MAILBOX_BYTES", MAILBOX_BYTES)
    # As trio's Hypothesis plugin does, so that a seed replays the order of tasks too.
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)

    def start(name, history, main, argument):
        trio._core._run._r.seed(name)
        rng.seed(name)
        world.reset(history, trouble=rng.choice([0.5, 1, 2]))
        try:
            return run(main, argument)
        except BaseException as error:
            error.add_note(f"in {name}")
            raise

    books = [start(f"seed {seed}", History(), live, disk)]
    rng.seed(seed)
    numbers = range(len(disk.images))
    for number in numbers if images is None else rng.sample(numbers, images):
        image, history = disk.images[number]
        books.append(start(f"seed {seed}, image {number}", history, recover, image))
    return books
