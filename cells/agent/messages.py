"""Messages between an agent and the cells around it. Times are seconds since the epoch."""

from colony import Message


class Wake(Message):
    """From a watchdog, to an agent that has been inactive for too long."""

    text: str


class TurnEnded(Message):
    """An agent's sign of life. It answers a wake, and counts as a heartbeat."""

    next_wake: float | None = None
    """When the agent will next wake by itself."""
    idle: bool = False
    """It did no work, so it had nothing to remember."""


class Remembered(Message):
    """A memory has stored something new."""

    topic: str = ""


class Rating(Message):
    """An owner's rating of the last answer that they received before the time `at`."""

    person: str
    """As in their `Question`."""
    good: bool
    at: float


class Percept(Message):
    """Input for an agent to think about. Nobody waits for an answer."""

    source: str
    text: str
    foreign: bool = False
    """The text comes from outside, and is untrusted."""
