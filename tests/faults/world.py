"""The environment of a simulated colony: disk snapshots, a service, a model and injected faults."""

import copy
import random
from dataclasses import dataclass, field

import anyio

from colony import Retry, step_key
from colony.ledger.drivers import InlineDriver

rng = random.Random()


@dataclass
class History:
    """What has happened outside the colony. No crash takes it back."""

    now: float = 0.0
    accepted: frozenset[str] = frozenset()
    """The jobs whose senders were told that they are safe."""
    done: dict[str, tuple[str, int, int]] = field(default_factory=dict)
    """By idempotency key, what the service did: the action, the cents and its receipt."""
    returned: frozenset[str] = frozenset()
    """The actions whose step has returned to a handler."""


class World:
    """Handlers report to `faults`, since the colony would take a failed assertion for their own bug."""

    def reset(self, history, trouble):
        self.history = copy.copy(history)
        self.trouble = trouble
        """Scales the chance of every injected fault."""
        self.faults = []
        self._began, self._down_until = history.now, 0.0

    def clock(self):
        return 1000 + self._began + anyio.current_time()

    def next_history(self):
        """Begin the history that goes with the disk's next state. The last one has all up to this moment."""
        self.history = copy.copy(self.history)
        self.history.now = self.clock() - 1000
        return self.history

    def happens(self, chance):
        return rng.random() < chance * self.trouble

    async def inject_fault(self):
        if rng.random() < 0.3:
            await anyio.sleep(rng.random())
        if self.happens(0.02):
            await anyio.sleep(8)  # Past an ask's timeout, and the door's grace period.
        if self.happens(0.015):
            await anyio.sleep_forever()
        if self.happens(0.02):
            self._down_until = anyio.current_time() + 3 * rng.random()
        if self.trouble and anyio.current_time() < self._down_until:
            raise ConnectionError("an outage")
        if self.happens(0.08):
            raise rng.choice([OSError("a passing fault"), Retry(after=2), KeyError("a bug"), KeyError()])

    async def serve(self, action: str, cents: int) -> int:
        """A step's function. It may fail after the service has acted."""
        if action in self.history.returned:
            self.faults.append(f"the step {action} ran again after it had returned")
        await self.inject_fault()
        if (key := step_key()) not in self.history.done:
            self.history.done = {**self.history.done, key: (action, cents, rng.getrandbits(32))}
        await self.inject_fault()
        return self.history.done[key][2]

    async def step(self, ctx, action, cents):
        receipt = await ctx.step(action.split()[0], self.serve, action, cents)
        self.history.returned |= {action}
        return receipt

    async def answer(self, _request):
        """The model, which seldom says the same twice."""
        await self.inject_fault()
        return str(rng.randrange(1, 1000))


world = World()


class Disk(InlineDriver):
    """Keeps a copy of the database after each transaction, with all that happened before the next."""

    def __init__(self):
        super().__init__(":memory:")
        self.images = []

    async def run(self, statements):
        rows = await super().run(statements)
        if statements[-1][0] == "COMMIT":
            self.images.append((self._connection.serialize(), world.next_history()))
        return rows


class Restored(InlineDriver):
    def __init__(self, image):
        super().__init__(":memory:")
        self._connection.deserialize(image)
