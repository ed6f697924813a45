"""An incident: the facts about one subject, and what the operator has been told of them. No I/O."""

import re

from msgspec import Struct

from cells.alerts.gate.facts import DAY, HOUR, Fact, Level
from cells.alerts.incident_keys import DRILL
from cells.alerts.messages import RANK, Finding, Flag, Recovered, Severity

FAILURES_TO_FLAP = 3
"""This many failures in a row count as flapping."""
STEADY_SECONDS = HOUR
FIRST_REMINDER: dict[Level, float] = {"critical": 4 * HOUR, "warning": DAY}
LONGEST_REMINDER = 7 * DAY
HANDED_ON = "handed to the sinks"
"""The gate cannot say more: whether an alert arrived is in the sinks' outboxes."""
MAX_TRAIL = 30


class Incident(Struct):
    """Times are the gate's, not those of the flags, which come from other clocks."""

    number: int
    flag: Flag
    """The latest flag of its most severe fact."""
    opened: float
    last: float
    flags: int = 0
    cleared: int = 0
    """How many of its flags the council found harmless."""
    finding: Finding | None = None
    recovered: Recovered | None = None
    asked_at: float = 0.0
    """Since when its unsent news has been waiting."""
    told: Severity | None = None
    """The severity at which it was last sent."""
    digested: bool = False
    closed: bool = False
    """It is over, and nothing more will be sent about it."""
    acked: bool = False
    trail: list[tuple[float, str]] = []
    facts: list[Fact] = []
    unlisted: int = 0
    """How many facts were evicted before any alert had mentioned them."""
    unreported: int = 0
    """How many flags need no push, and have not been mentioned in any alert."""
    told_at: float = 0.0
    remind_after: float = 0.0
    changed_at: float = 0.0
    """When it last began to fail, or recovered."""
    failures: int = 0
    """How often in a row it began to fail as `failed_as`, with each change within `STEADY_SECONDS`."""
    failed_as: str = ""
    said_over_at: float | None = None
    """When the operator was told that the subject had recovered, if that was the last alert about it."""
    said_stays_down: bool = False
    follows: int | None = None
    """The number of the previous incident with the same key."""
    scored: list[str] = []
    """The operator's ratings of its latest findings, so that nothing is scored twice."""

    def __post_init__(self) -> None:
        if self.flags and not self.facts:
            self._migrate()

    def _migrate(self) -> None:
        """Fill in a row of release 0.1, which had no facts."""
        candidate = self.finding is not None and self.finding.outcome == "candidate"
        fact = Fact(self.flag, self.opened, self.last, self.flags, self.flag.floor == "alert" or candidate)
        fact.ended = self.recovered is not None
        fact.known = None if self.told is None else "critical" if self.told == "critical" else "warning"
        fact.news = fact.alerts and not self.closed and RANK[fact.level] > RANK[fact.known]
        self.facts = [fact]
        self.unreported = 0 if self.told or self.digested else max(self.flags - self.cleared, 0)
        self.told_at, self.remind_after = max(self.asked_at, self.opened), FIRST_REMINDER[fact.level]
        self.changed_at = self.trail[-1][0] if self.trail else self.last
        if self.acked and not any(note.startswith("sent") for _, note in self.trail):
            self.told = None

    @property
    def severity(self) -> Level:
        return "critical" if self.flag.severity == "critical" and self.flag.floor == "alert" else "warning"

    @property
    def news(self) -> list[Fact]:
        return [fact for fact in self.facts if fact.news and not fact.ignored]

    @property
    def began(self) -> float:
        """When its latest trouble began. Minor flags may have opened the incident long before."""
        recent = (x for x in self.facts if x.alerts and not self.is_past(x, self.changed_at))
        return min((fact.first for fact in recent), default=self.opened)

    @property
    def ignored(self) -> bool:
        return all(fact.ignored for fact in self.facts)

    @property
    def drill(self) -> bool:
        return self.flag.source.startswith(f"process:{DRILL}")

    @property
    def needs_digest(self) -> bool:
        """No verdict affects this, so a wrong or failed council cannot hide anything."""
        unsaid = any(fact.unsaid and fact.alerts and not fact.ignored for fact in self.facts)
        return unsaid or (self.unreported > 0 and not self.ignored)

    def is_flapping(self, now: float) -> bool:
        return self.failures >= FAILURES_TO_FLAP and not (
            self.recovered and now - self.changed_at >= STEADY_SECONDS
        )

    def is_open(self, now: float) -> bool:
        """Whether there is trouble worth a push that, as far as the gate knows, is still going on."""
        if self.recovered:
            return self.is_flapping(now) and not (self.closed or self.ignored)
        return any(fact.is_open and not self.is_past(fact, now) for fact in self.facts)

    def is_past(self, fact: Fact, now: float) -> bool:
        """A log may never report the fix, so a lasting fact from a log can expire once it is acknowledged."""
        return fact.is_stale(now) and not (fact.flag.lasting and not (self.acked and fact.flag.line))

    def fact_of(self, flag: Flag) -> Fact | None:
        return next((fact for fact in self.facts if fact.is_about(flag)), None)

    def steps(self) -> list[tuple[float, str]]:
        """Return the trail to show. Release 0.1 stored "sent" for what was only handed on."""
        return [(at, re.sub(r"\Asent(?= as | in )", HANDED_ON, what)) for at, what in self.trail]

    def note(self, now: float, what: str) -> None:
        if not self.trail or self.trail[-1][1] != what:
            self.trail.append((now, what))
        if len(self.trail) > MAX_TRAIL:
            del self.trail[MAX_TRAIL // 3]

    def acknowledge(self, now: float) -> None:
        self.acked = True
        self._mark_facts_known()
        self._mark_minor_flags_reported()
        self.closed |= self.recovered is not None and not self.told
        self.note(now, "acknowledged")

    def mark_sent(self, now: float, how: str) -> None:
        """Record a push. It covers the facts that are waiting, unless it is the recovery.

        It covers minor flags too, unless only the council raised it: any log line can influence the council.
        """
        recovery_follows = bool(self.told and self.news)
        if self.recovered or any(fact.flag.floor == "alert" for fact in self.news):
            self._mark_minor_flags_reported()
        elif self.news:
            self.unreported = sum(fact.count for fact in self.facts if fact.unsaid and not fact.alerts)
        if self.news or not self.recovered:
            fresh = any(RANK[fact.level] > RANK[fact.known] for fact in self.news)
            longer = min(2 * max(self.remind_after, now - self.told_at), LONGEST_REMINDER)
            self.remind_after = FIRST_REMINDER[self.severity] if fresh else longer
            self.said_stays_down |= self.is_flapping(now) and not self.news
            self.told, self.told_at, self.unlisted = self.severity, now, 0
            self._mark_facts_known()
        self._forget_ended_facts(now)
        self.closed = self.recovered is not None and not (self.is_flapping(now) or recovery_follows)
        self.said_over_at = now if self.recovered and not self.is_flapping(now) else None
        self.note(now, how)

    def mark_digested(self, now: float, how: str) -> None:
        """Record a digest. It replaces a waiting warning, but not a reminder."""
        self.digested, self.unlisted = True, 0
        self._mark_minor_flags_reported()
        if self.news and self.is_open(now):
            self.mark_sent(now, how)
            return
        for fact in self.facts:
            if fact.is_open and fact.unsaid:
                fact.known = fact.level
            fact.unsaid = False
        self._forget_ended_facts(now)
        self.closed |= self.recovered is not None and not (self.told or self.news)
        self.note(now, how)

    def leave_to_digest(self, facts: list[Fact], now: float, why: str) -> None:
        for fact in facts:
            fact.news, fact.recurred, fact.unsaid = False, False, True
        self.note(now, f"left to the digest, because {why}")

    def clamp_times(self, now: float) -> None:
        """If the clock was set back, move stored times from the future to now, so that no wait grows."""
        self.asked_at, self.told_at = min(self.asked_at, now), min(self.told_at, now)
        self.changed_at = min(self.changed_at, now)
        for fact in self.facts:
            fact.first, fact.last = min(fact.first, now), min(fact.last, now)
            fact.eased = fact.eased and min(fact.eased, now)

    def _mark_facts_known(self) -> None:
        for fact in self.facts:
            if fact.alerts and not fact.ignored:
                fact.known, fact.news, fact.unsaid, fact.recurred = fact.level, False, False, False

    def _forget_ended_facts(self, now: float) -> None:
        """An alert has shown them as over, so their return is news."""
        for fact in self.facts:
            if fact.ended and not self.is_flapping(now):
                fact.known = None

    def _mark_minor_flags_reported(self) -> None:
        self.unreported = 0
        for fact in self.facts:
            fact.unsaid &= fact.alerts
