"""The archive's queries and their replies. Each only reads, and has a bounded cost and reply."""

from msgspec import Struct

from cells.alerts.messages import Flag, Observation
from colony import Message


class Gather(Message):
    """Ask for a flag's suspects and timeline."""

    flag: Flag


class Suspect(Struct, frozen=True):
    """Something that may have caused a flag. It is never the flag's own line, or a repeat of it."""

    observation: Observation
    score: float
    """The natural logarithm of the odds that it is the cause, against none of the suspects being so."""


class Gathered(Struct, frozen=True):
    timeline: list[Observation] = []
    """Oldest first: the suspects, the first and the latest line like the flag's, and what followed."""
    suspects: list[Suspect] = []
    """Likeliest first."""
    count: int = 0
    """How many lines like the flag's are on record."""


class Search(Message):
    """Ask for the latest lines that hold all the words, one of each template."""

    words: str
    since: float
    until: float
    host: str = ""


class Count(Message):
    """Ask how often a line's template came."""

    like: Observation
    """A line that the archive or a flag gave."""
    since: float
    until: float


class Counted(Struct, frozen=True):
    total: int = 0
    periods: list[tuple[float, int]] = []
    """The start and the count of up to 12 equal parts of the time."""
    last: Observation | None = None


class Gauges(Message):
    """Ask how the gauges moved around a moment. Those that moved most come first."""

    at: float
    words: str = ""
    """Only gauges with these in their names."""


class NewBefore(Message):
    """Ask for the first lines of the templates that were new, or back after a long absence."""

    at: float
    seconds: float
    host: str = ""


class Patrol(Message):
    """Ask for anomalies that were not flagged. Each is reported once while it lasts."""

    at: float
