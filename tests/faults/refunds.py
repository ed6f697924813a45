"""A simulated workload with keys, concurrent turns, waits and idempotency keys.

Each customer's refund is priced by a concurrent cell, waits for a clerk's decision, sleeps, and is then paid.
"""

from contextlib import suppress

import anyio

from colony import Cell, ColonyError, Context, Message, State, Supervision, Table, handler
from tests.faults.shop import LIMITS, kept_its_place
from tests.faults.simulation import check_nothing_is_left, colony_on, finish, operate
from tests.faults.world import Restored, rng, world
from tests.specimens import add, edges

CUSTOMERS, REFUNDS = "abcd", 2
NAMES = [f"{customer}{number}" for number in range(REFUNDS) for customer in CUSTOMERS]


class Refund(Message):
    customer: str
    name: str


class Request(Refund):
    pass


class Decision(Refund):
    pass


class Look(Message):
    customer: str


class Books(State):
    paid: list[tuple[str, int, int]] = []
    in_order: list[str] = []
    reminders: int = 0


ROWS = Table("refunds", Refund, key="name")


class Customer(Cell):
    generation: int = 0

    keyed_by = "customer"
    concurrency = 2
    awaits = (Decision,)
    emits = (Request,)
    supervision = Supervision(**LIMITS)

    @handler
    async def refund(self, it: Refund, ctx: Context[Books]) -> int:
        cents = await ctx.ask("/prices", Prices.price, it)
        ctx.emit(Request(it.customer, it.name))
        decision = None
        while decision is None:
            await world.inject_fault()
            with suppress(TimeoutError):
                decision = await ctx.wait_for(Decision, timeout=9, where=lambda x: x.name == it.name)
        began = await ctx.step("began", ctx.now)
        await ctx.sleep(2)
        if ctx.now() < began + 2:
            world.faults.append(f"the sleep of {it.name} ended early")
        receipt = await world.step(ctx, f"pay {it.name}", cents)
        ctx.state.paid.append((it.name, cents, receipt))
        ctx.state.in_order += [it.name] * kept_its_place(ctx)
        ctx.table(ROWS).put(it)
        ctx.schedule(Look(""), after=3)
        await world.inject_fault()
        return receipt

    @handler
    async def look(self, it: Look, ctx: Context[Books]) -> Books:
        ctx.state.reminders += not it.customer
        return ctx.state


class Prices(Cell):
    generation: int = 0

    concurrency = 2
    rate_limit = (2, 1)
    supervision = Supervision(**LIMITS)

    @handler
    async def price(self, _: Refund, ctx: Context[None]) -> int:
        await world.inject_fault()
        await ctx.sleep(await ctx.step("delay", lambda: rng.choice([0, 4])))
        return rng.randrange(1000)


class Asked(State):
    names: list[str] = []


class Clerk(Cell):
    keyed_by = "name"
    supervision = Supervision(**LIMITS)

    @handler
    async def request(self, it: Request, ctx: Context[Asked]) -> None:
        ctx.state.names.append(it.name)
        await ctx.sleep(12 * rng.random())
        ctx.tell("/customers", Decision(it.customer, it.name))
        await world.inject_fault()


CELLS = Customer, Prices, Clerk


async def send(colony, name):
    """As a webhook does, until it has been accepted."""
    await colony.tell("/customers", Refund(name[0], name), idempotency_key=name)
    world.history.accepted |= {name}


async def customer(colony, who):
    for name in (name for name in NAMES if name[0] == who):
        for _ in range(rng.choice([1, 2])):
            await anyio.sleep(2 * rng.random())
            await send(colony, name)
        with suppress(TimeoutError, ColonyError):
            ref = colony.ref("/customers", Customer)
            await ref.ask(Customer.refund, Refund(who, name), idempotency_key=name, timeout=3)


async def mutate(colony):
    for generation in range(1, 4):
        await anyio.sleep(10 * rng.random())
        name, kind = rng.choice([("customers", "Customer"), ("prices", "Prices")])
        new = {"template": kind, "params": {"generation": generation}}
        await colony.apply({"diff": {"replace_nodes": [{"match": {"name": name}, "with": new}]}})


async def live(disk):
    async with colony_on(disk, CELLS) as colony:
        nodes = [add("customers", "Customer"), add("prices", "Prices"), add("clerks", "Clerk")]
        await colony.apply({"diff": {"add_nodes": nodes, "add_edges": edges(("customers", "clerks"))}})
        del disk.images[:-1]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(mutate, colony)
            tasks.start_soon(operate, colony, 16)
            for who in CUSTOMERS:
                tasks.start_soon(customer, colony, who)
        return await check(colony, disk)


async def recover(image):
    async with colony_on(disk := Restored(image), CELLS) as colony:
        await operate(colony, 1)
        # What was accepted may come again, but must not need to.
        for name in NAMES:
            if name not in world.history.accepted or rng.random() < 0.5:
                await send(colony, name)
        return await check(colony, disk)


async def check(colony, disk):
    world.trouble = 0
    await finish(colony, 40)
    await anyio.sleep(4)
    assert not world.faults, world.faults
    ref, paid = colony.ref("/customers", Customer), []
    for who in CUSTOMERS:
        books, names = await ref.ask(Customer.look, Look(who)), [x for x in NAMES if x[0] == who]
        assert sorted(name for name, *_ in books.paid) == names, "a refund was lost, or booked twice"
        assert books.in_order == sorted(books.in_order), "refunds changed places"
        assert books.reminders == REFUNDS, "a timer was lost, or fired twice"
        assert [row.name for row in await colony.ledger.scan("/customers", ROWS, key=who)] == names
        paid += books.paid
    booked = sorted((f"pay {name}", cents, receipt) for name, cents, receipt in paid)
    assert sorted(world.history.done.values()) == booked, "what was paid is not what was booked"
    for name, _, receipt in paid:
        assert await ref.ask(Customer.refund, Refund(name[0], name), idempotency_key=name) == receipt
        assert (await colony.ledger.key("/clerks", name)).state == {"names": [name]}, (
            "a clerk was asked twice"
        )
    await check_nothing_is_left(colony, disk)
    assert not disk.read_now("SELECT * FROM timers WHERE name <> '~'", ()), "timers are left"
    return paid
