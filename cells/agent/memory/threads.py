"""Memory threads and their stages: live until the TTL ends, then fading, then archived. No I/O."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from cells.agent.memory.terms import terms
from cells.text import ago
from colony import Table

MAX_TOPIC_BYTES = 100
MAX_TEXT_BYTES = 600
MAX_SOURCES = 12

ThreadKind = Literal["interest", "note", "episode", "summary"]
"""An interest is the owner's, and never fades. An episode is what the agent did, and is later summed up."""
ThreadStage = Literal["live", "fading", "archived"]


class Source(Struct, frozen=True):
    """A tool's result that a text quotes or is based on. `call` and `result` are digests."""

    tool: str
    call: str
    result: str


class Thread(Struct, frozen=True):
    number: int
    topic: str
    text: str
    kind: ThreadKind
    written: float
    renewed: float
    stage: ThreadStage = "live"
    trusted: bool = False
    """Its writer had read no untrusted text. A stored row without this field is untrusted."""
    sources: tuple[Source, ...] = ()

    @property
    def key(self) -> int:
        """Unique across live and archived threads, which are numbered separately."""
        return -self.number if self.stage == "archived" else self.number

    @property
    def terms(self) -> frozenset[str]:
        return terms(f"{self.topic} {self.text}")

    def line(self, now: float) -> str:
        if self.kind == "interest":
            return f"- (standing interest) {self.topic}"
        stage = "" if self.stage == "live" else f", {self.stage}"
        return f"- ({ago(self.written, now)}{stage}) {self.topic}{self.text and ': '}{self.text}"


THREADS = Table("threads", Thread, key="number")
ARCHIVE = Table("archive", Thread, key="number")


def stage_of(thread: Thread, ttl: float, fade: float, now: float) -> ThreadStage:
    if thread.kind == "interest" or now < thread.renewed + ttl:
        return "live"
    return "fading" if now < thread.renewed + ttl + fade else "archived"


def crowded_out(threads: Sequence[Thread], limit: int) -> list[Thread]:
    """Trusted and untrusted threads have separate limits, so news cannot evict what the owner said."""
    evictable = [thread for thread in threads if thread.kind != "interest"]
    return [
        x for side in (True, False) for x in _over_limit([y for y in evictable if y.trusted == side], limit)
    ]


def _over_limit(evictable: list[Thread], limit: int) -> list[Thread]:
    """Evict episodes before notes and summaries, and the least recently renewed first."""
    evictable.sort(key=lambda x: (x.stage == "live", x.kind != "episode", x.renewed, x.number))
    newest = max(evictable, key=lambda thread: (thread.renewed, thread.number), default=None)
    return [thread for thread in evictable if thread is not newest][: max(len(evictable) - limit, 0)]
