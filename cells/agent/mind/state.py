"""The ego's state. Its history is kept twice: in full, and with only the trusted part."""

from msgspec import Struct, field

from cells.agent.memory.threads import Source
from cells.agent.mind.prompts import EpisodeMessages
from cells.agent.mind.provenance import LastCall
from cells.agent.mind.repetition import PastAction
from cells.alerts.alarms import AlarmState


class TrustedHistory(Struct):
    history: list[EpisodeMessages] = []
    talk: list[EpisodeMessages] = []
    past_actions: list[PastAction] = []
    thought_at: float | None = None
    calls: dict[str, LastCall] = {}
    quotes: dict[str, tuple[Source, ...]] = {}


class ReplyRecord(Struct):
    person: str
    question: str
    """Its first words."""
    began: float
    ended: float
    rated: bool = False
    rejected: bool = False
    settled: bool = False
    """Its `accepted` score has been reported."""


class EgoState(AlarmState):
    history: list[EpisodeMessages] = []
    talk: list[EpisodeMessages] = []
    """The exchanges with people, in plain words."""
    past_actions: list[PastAction] = field(default_factory=list, name="deeds")
    thought_at: float | None = None
    calls: dict[str, LastCall] = {}
    """The latest calls of tools, by `Source.call`."""
    quotes: dict[str, tuple[Source, ...]] = {}
    """The sources of the answers in `talk`, by each answer's digest."""
    trusted: TrustedHistory = field(default_factory=TrustedHistory)
    """The fields above, from only those model calls that read no untrusted text."""
    repeating_turns: int = field(default=0, name="ruts")
    """How many unprompted turns in a row have repeated themselves."""
    launched: float = 0.0
    next_wake: float | None = None
    unread: int = 0
    notices: int = 0
    replies: list[ReplyRecord] = []
    """The latest answers to people, oldest first."""
