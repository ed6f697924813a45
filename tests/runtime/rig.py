"""Cells and helpers that the runtime's tests share."""

import functools
import inspect

import anyio
import pytest
from msgspec import Struct

from colony import Cell, Message, Retry, Supervision, handler


def on_both_backends(test):
    """Run an async test on asyncio and on trio, in real time."""

    @functools.wraps(test)
    def run(backend, **arguments):
        async def bounded():
            with anyio.fail_after(120):
                await test(**arguments)

        anyio.run(bounded, backend=backend)

    signature = inspect.signature(test)
    first = inspect.Parameter("backend", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = signature.replace(parameters=[first, *signature.parameters.values()])
    return pytest.mark.parametrize("backend", ["asyncio", "trio"])(run)


class Job(Message):
    number: int = 0
    load: bytes = b""


class Service:
    """A fake external service for a worker. `errors` has what each job raises, by number."""

    def __init__(self, errors=(), **supervision):
        self.errors, self.calls, self.done = dict(errors), [], []
        service = self

        class Worker(Cell):
            @handler
            async def work(self, job: Job) -> int:
                service.calls.append((job.number, anyio.current_time()))
                if (error := service.errors.get(job.number)) is not None:
                    if not inspect.iscoroutinefunction(error):
                        raise error() if isinstance(error, type) else error
                    await error()
                service.done.append(job.number)
                return job.number

        Worker.supervision = Supervision(**supervision)
        self.Worker = Worker

    async def start(self, colony, *numbers):
        """Return the ids of the jobs."""
        self.ref = await colony.spawn("/worker", self.Worker())
        return [await self.ref.tell(self.Worker.work, Job(number)) for number in numbers]

    async def ask(self, number):
        return await self.ref.ask(self.Worker.work, Job(number))


async def letters(colony):
    await colony.flush()
    return await colony.ledger.dead_letters()


async def codes(colony):
    return [letter.code for letter in await letters(colony)]


async def held(colony):
    await colony.flush()
    return await colony.ledger.held()


def replacing(name, template, **params):
    entry = {"match": {"name": name}, "with": {"template": template, "params": params}}
    return {"diff": {"replace_nodes": [entry]}}


class Address(Struct, frozen=True):
    host: str
    port: int


class Census(Message):
    hits: dict[Address, int]


class Picky(Cell):
    @handler
    async def count(self, _: Census) -> None:
        raise ValueError("caf\udce9 <b>")


async def cause_trouble(colony):
    """Leave two dead jobs, a dead letter with struct keys, and a job that its cell is stuck on."""
    errors = {0: KeyError, 1: KeyError, 2: Retry("closed <b> caf\udce9", after=3600)}
    service = Service(errors, backoff=0, stuck_after=0.01)
    service.ids = await service.start(colony, 0, 1, 2, 3)
    await (await colony.spawn("/shop/picky", Picky())).tell(Picky.count, Census({Address("a", 1): 2}))
    await colony.wait_idle()
    while not (await held(colony))[0].stuck_since:  # noqa: ASYNC110
        await anyio.sleep(0.01)
    return service
