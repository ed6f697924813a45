"""Messages between sources, the gate and its sinks. Times are seconds since the epoch."""

from typing import Any, Literal, TypeVar, cast

from msgspec import Struct, structs

from colony import Message

Severity = Literal["notice", "warning", "critical"]
RANK: dict[Severity | None, int] = {None: 0, "notice": 1, "warning": 2, "critical": 3}

Floor = Literal["none", "digest", "alert"]
Verdict = Literal["trouble", "harmless", "unsure", "failed"]
Outcome = Literal["nothing_wrong", "candidate", "inconclusive"]


MessageT = TypeVar("MessageT", bound=Message)


def changed(message: MessageT, **fields: object) -> MessageT:
    return cast("MessageT", structs.replace(cast("Any", message), **fields))


class Check(Struct, frozen=True):
    """A condition that a source tested."""

    kind: str
    subject: str
    failing: bool
    summary: str
    severity: Severity = "warning"
    patience: int = 1
    """How many readings in a row must fail before it is flagged."""
    service: bool = False
    """The subject is a service of this host, so that log lines about it belong to the same incident."""


class SourceReading(Struct, frozen=True):
    """The result of polling one source once."""

    source: str
    blind: str | None = None
    """Why the source could not be read."""
    checks: list[Check] = []
    samples: dict[str, float] = {}


class Readings(Message):
    """A reading of every source that the sender has. A source that it no longer lists is forgotten."""

    readings: list[SourceReading]
    every: float = 60.0
    """The seconds until the next readings are expected."""


class Ping(Message):
    """The reply shows that the cell takes turns."""


class Quote(Struct, frozen=True):
    line: int
    text: str


class Observation(Struct, frozen=True):
    """A line of a log, or what a gauge showed."""

    at: float
    source: str
    line: int
    """0 for a gauge."""
    text: str
    """Redacted, and without its time and host: `program: message`."""
    note: str = ""
    """What code found out about it, such as "new, 14 times in 20 minutes"."""
    host: str = ""


class Recovered(Message):
    key: str
    at: float
    summary: str
    probed: bool = False
    """A check passed. That ends facts from checks, but not those from logs, such as a crash loop."""
    facts: list[str] = []
    """The lasting facts that it ends, by `Flag.fact_name`. Empty means all of them."""
    unproven: bool = False
    """It is closed without evidence of a recovery, for example because it is no longer watched."""

    def ends(self, flag: "Flag") -> bool:
        """A check cannot end a fact from a log, such as a crash loop. Nor can a log end a check's fact."""
        named = not (flag.lasting and self.facts) or flag.fact_name in self.facts
        return named and self.probed != bool(flag.line)


class Flag(Message):
    """Something that the sentinel noticed."""

    source: str
    line: int
    at: float
    kind: str
    subject: str
    severity: Severity
    key: str
    """The incident that it belongs to."""
    summary: str
    quotes: list[Quote] = []
    floor: Floor = "none"
    """The least that the gate does with it, whatever the council says."""
    history: str = ""
    """What was usual for this metric or kind of line."""
    file: str = ""
    host: str = ""
    fact: str = ""
    """What it says about the incident's subject, if that is more than its `kind`. A new fact is news."""
    lasting: bool = False
    """It reports a state, such as a failed disk, which holds until a `Recovered` or an `ack`.

    Otherwise it reports an event, such as a login, which the gate sends again only if it recurs.
    """
    count: int = 1
    """How many occurrences it stands for. With 0 it only brings a lasting fact up to date."""
    ended: Recovered | None = None
    """It was read from a backlog, and was over by then."""

    @property
    def fact_name(self) -> str:
        return self.fact or self.kind


def summary_without_host(flag: Flag) -> str:
    """Return a flag's summary without its host."""
    return flag.summary.removeprefix(f"{flag.host}: ")


def weight(flag: Flag) -> tuple[int, int]:
    """A sort key for flags, most severe last."""
    return RANK[flag.severity], ("none", "digest", "alert").index(flag.floor)


class Vote(Struct, frozen=True):
    seat: str
    round: int
    verdict: Verdict
    belief: float | None = None
    """The seat's probability that this is trouble, from 0 to 1."""
    cites: int | None = None
    remark: str = ""
    """The model's own words, or why the seat failed."""
    tool: str | None = None
    weight: float | None = None
    """The weight of the seat's vote."""


class Investigation(Struct, frozen=True):
    cause: Observation | None = None
    belief: float = 0.0
    """How likely that is to be the cause."""
    explanation: str = ""
    """A model's words about the cause's line, checked against it."""
    timeline: list[Observation] = []
    past: list[Observation] = []
    """Earlier incidents with the same key."""
    next_check: str = ""
    advice: str = ""
    """A model's words on what to check."""
    votes: list[str] = []
    """Each seat's choice in each round. Empty if there was no sitting."""
    by_models: bool = False
    """A model's vote counted."""
    sat_at: float | None = None
    """When the seats were asked about the cause, if they were."""

    @property
    def is_likely(self) -> bool:
        return self.belief >= 0.5


class Finding(Message):
    """How a sitting of the council ended."""

    flag: Flag
    outcome: Outcome
    reason: str
    flags: int = 1
    """How many flags of the incident the sitting stood for."""
    votes: list[Vote] = []
    """Every vote of every round, dissent included."""
    tokens: int = 0
    seconds: float = 0.0
    investigation: Investigation | None = None
    by_label: bool = False
    """The operator's label on a similar line decided it."""
    own: bool = False
    """The flag is the council's own, as from its daily patrol."""
    reopened: bool = False
    """The line of an earlier flag has come again."""
    judged_at: float | None = None
    """When the seats were asked for the verdict, if they were."""

    def is_about(self, flag: Flag) -> bool:
        """Whether it is about the same occurrence, as far as can be known."""
        return self.flag.fact_name == flag.fact_name and abs(self.flag.at - flag.at) < 3600


class Explained(Message):
    """The seats' investigation of a finding's cause. It changes an incident's text, and nothing else."""

    flag: Flag
    investigation: Investigation
    tokens: int = 0
    seconds: float = 0.0


class Alert(Message):
    number: int
    """What `colony show` takes: the number of the incident or digest."""
    at: float
    severity: Literal["critical", "warning", "recovered", "digest", "reply"]
    teaser: str
    text: str
    brief: str = ""
    """What a push shows below the teaser: the key log line, or the first rows of a list."""
    keys: list[str] = []
    """The keys of the incidents that it is about. Alerts that share one must arrive in order."""
