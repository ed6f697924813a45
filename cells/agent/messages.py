"""What an agent and the cells around it tell each other. Times are seconds since the epoch."""

from colony import Message


class Wake(Message):
    """From a watchdog, to an agent that has been still for too long."""

    text: str


class TurnEnded(Message):
    """An agent's sign of life. It answers a wake, and counts as a heartbeat."""

    next_wake: float | None = None
    """When the agent will go on by itself."""
    idle: bool = False
    """It did no work, so it had nothing to remember."""


class Remembered(Message):
    """A memory has gained something that it did not hold."""

    topic: str = ""


class Rating(Message):
    """What an owner thinks of the last answer that they had been given by the time `at`."""

    person: str
    """As in their `Question`."""
    good: bool
    at: float


class Percept(Message):
    """Something for an agent to think about, which nobody waits for an answer to."""

    source: str
    text: str
    foreign: bool = False
    """Strangers wrote it."""
