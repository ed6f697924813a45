"""The simulated colony. A worker has a model price each job, a bank charge it, and two books record it."""

from contextlib import suppress

from colony import Cell, Context, Message, Started, State, Supervision, Table, handler
from colony.llm import ChatMessage, ModelSpec
from colony.opening import DEFAULT_TTL
from tests.faults.world import rng, world
from tests.specimens import Read

MODEL = ModelSpec("scripted")
TICK = 15
LIMITS = {"timeout": 20, "stuck_after": 6, "rest": 4, "restarts": 5, "backoff": 0.3}


class Job(Message):
    name: str
    padding: str = ""
    """Makes a body large enough to be stored apart."""


class Quote(Message):
    cents: int


class Charge(Message):
    job: str
    cents: int


class Booked(Message):
    job: str
    cents: int
    paid: int
    shipped: int
    in_order: bool
    padding: str


class Tick(Message):
    pass


class Count(State):
    value: int = 0


class Charges(State):
    jobs: list[str] = []


class Book(State):
    entries: list[tuple[str, int, int, int]] = []
    in_order: list[str] = []


ROWS = Table("booked", Booked, key="job")


def kept_its_place(ctx):
    """A dead letter that is retried starts with all its hops again, and has left its place in line."""
    return ctx.envelope.ttl < DEFAULT_TTL


async def price(ctx, prompt):
    return int((await ctx.model(MODEL).chat([ChatMessage("user", prompt)])).value)


class Worker(Cell):
    generation: int = 0

    emits = (Booked,)
    supervision = Supervision(**LIMITS)

    @handler
    async def job(self, job: Job, ctx: Context[None]) -> None:
        # This prompt is new at each attempt, and so then is the ask.
        guess = await price(ctx, f"guess {rng.random()}")
        if (quote := await ctx.ask("/bank", Bank.quote, Quote(guess))) != 2 * guess:
            world.faults.append(f"the quote for {guess} was {quote}, the reply to another ask")
        cents, paid = await price(ctx, f"price {job.name}"), None
        await world.inject_fault()
        with suppress(TimeoutError):
            paid = await ctx.ask("/bank", Bank.charge, Charge(job.name, cents), timeout=1)
        if paid is None:
            timeout = rng.choice([2, None])
            paid = await ctx.ask("/bank", Bank.charge, Charge(job.name, cents), timeout=timeout)
        shipped = await world.step(ctx, f"ship {job.name}", cents)
        ctx.emit(Booked(job.name, cents, paid, shipped, kept_its_place(ctx), job.padding))
        await world.inject_fault()


class Deputy(Worker):
    """Another type, which takes over a worker's mail."""


class Bank(Cell):
    generation: int = 0

    supervision = Supervision(**LIMITS)

    @handler
    async def quote(self, quote: Quote) -> int:
        return 2 * quote.cents

    @handler
    async def charge(self, charge: Charge, ctx: Context[Charges]) -> int:
        ctx.state.jobs.append(charge.job)
        receipt = await world.step(ctx, f"pay {charge.job}", charge.cents)
        await world.inject_fault()
        return receipt

    @handler
    async def read(self, _: Read, ctx: Context[Charges]) -> Charges:
        return ctx.state


class Audit(Cell):
    supervision = Supervision(**LIMITS)

    @handler
    async def booked(self, it: Booked, ctx: Context[Book]) -> None:
        ctx.state.entries.append((it.job, it.cents, it.paid, it.shipped))
        if it.in_order and kept_its_place(ctx):
            ctx.state.in_order.append(it.job)
        ctx.table(ROWS).put(it)
        await world.inject_fault()
        await world.inject_fault()

    @handler
    async def read(self, _: Read, ctx: Context[Book]) -> Book:
        return ctx.state


class LooseAudit(Audit):
    supervision = Supervision(**LIMITS, ordered=False)


class Poller(Cell):
    supervision = Supervision(**LIMITS)

    @handler
    async def started(self, _: Started, ctx: Context[Count]) -> None:
        if not ctx.state.value:  # Only once, or each boot would restart a series that had ended.
            ctx.state.value = 1
            ctx.schedule(Tick(), every=TICK)

    @handler
    async def _tick(self, _: Tick, ctx: Context[Count]) -> None:
        ctx.state.value += 1
        if world.happens(0.5):
            raise KeyError("a bug")

    @handler
    async def read(self, _: Read, ctx: Context[Count]) -> int:
        return ctx.state.value


CELLS = Worker, Deputy, Bank, Audit, LooseAudit, Poller
