"""Assign jobs to lanes: admission, priorities, eviction, preemption, and saving and restoring lanes."""

from bisect import insort, insort_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Protocol

from colony.llm.llama.lanes import KvCache, Lane, LaneSnapshot, common_prefix
from colony.llm.request import PRIORITY_RANK, Priority

# Lanes shorter than this are not saved to disk.
MIN_TOKENS_TO_SAVE = 32


class PreemptedLane(Protocol):
    def take(self) -> LaneSnapshot | None: ...

    def close(self) -> None: ...


class LaneStore(Protocol):
    """Stores lanes that leave the KV cache. It may lose any of them at any time."""

    def put(self, name: str, lane: Lane) -> None: ...

    def peek(self, name: str) -> list[int]:
        """Return the tokens that are kept under `name`, if any."""

    def take(self, name: str) -> LaneSnapshot | None: ...

    def save_preempted(self, lane: Lane) -> PreemptedLane | None:
        """Save a preempted lane without a name, until the returned handle is closed."""


@dataclass(eq=False, slots=True)
class LaneJob:
    tokens: list[int]
    lane_name: str | None = None
    priority: Priority = "normal"
    boundaries: Sequence[int] = ()
    """The message boundaries in its prompt, as token positions."""
    reused: int | None = None
    """How many tokens of its prompt were in the cache, once that is known."""
    restored: int = 0
    """How many of them came from disk."""
    evictions: int = 0
    preemptions: int = 0


@dataclass(eq=False, slots=True)
class AssignedLane(Lane):
    name: str | None = None
    last_used: int = 0
    background: bool = False
    """Whether only background jobs have used it under its present name."""
    saved: bool = False
    """Whether its current contents have been saved to the store."""
    job: LaneJob | None = None
    aligned: bool = False
    """Whether `tokens` is a proper prefix of the job's, so that the rest can be evaluated."""
    leader: LaneJob | None = None
    """The job whose first `shared` tokens this lane waits to copy."""
    shared: int = 0


class Assignment:
    """Background jobs hold, and run in, at most `lanes - reserved` lanes.

    A job that finds no free lane preempts a less urgent job, which resumes later.
    """

    def __init__(self, cache: KvCache, store: LaneStore, *, lanes: int, reserved: int) -> None:
        self.lanes = [AssignedLane(cache, index) for index in range(lanes)]
        self.running: dict[LaneJob, AssignedLane] = {}  # In order of admission.
        self._store = store
        self._background_lanes = lanes - reserved
        self._waiting: list[LaneJob] = []
        self._preempted: dict[LaneJob, PreemptedLane] = {}
        self._clock = count(1)

    def submit(self, job: LaneJob) -> None:
        insort(self._waiting, job, key=most_urgent_first)

    def remove(self, job: LaneJob) -> None:
        """Remove a finished or cancelled job. Its lane keeps the evaluated tokens."""
        if lane := self.running.pop(job, None):
            lane.job = lane.leader = None
            lane.last_used = next(self._clock)
        else:
            self._waiting.remove(job)
            if kept := self._preempted.pop(job, None):
                kept.close()

    def save_all(self) -> None:
        # The most recent go last, so a store that is too small for all of them keeps those.
        for lane in sorted(self.lanes, key=lambda lane: lane.last_used):
            self._save(lane)

    def admit(self) -> None:
        for job in list(self._waiting):
            if job.priority == "background" and self._background_lanes <= sum(
                other.priority == "background" for other in self.running
            ):
                return  # The rest of the queue is background jobs too.
            lane = self._choose_lane(job)
            if lane.job and PRIORITY_RANK[lane.job.priority] < PRIORITY_RANK[job.priority]:
                self._preempt(lane.job, lane)
            if lane.job is None:
                self._waiting.remove(job)
                self._occupy(lane, job)
            elif len(self.running) == len(self.lanes) and not any(
                PRIORITY_RANK[other.priority] < PRIORITY_RANK[job.priority] for other in self.running
            ):
                return

    def _choose_lane(self, job: LaneJob) -> AssignedLane:
        """Return the lane with the job's name, or the idle one cheapest to evict, or the least urgent."""
        for lane in self.lanes:
            if lane.name is not None and lane.name == job.lane_name:
                return lane
        if len(self.running) == len(self.lanes):
            return self.running[min(reversed(self.running), key=lambda other: PRIORITY_RANK[other.priority])]
        queued_names = {waiting.lane_name for waiting in self._waiting}

        def eviction_cost(lane: AssignedLane) -> tuple[bool, bool, bool, int]:
            named = lane.name is not None
            return named, named and not lane.background, named and lane.name in queued_names, lane.last_used

        own = [lane for lane in self.lanes if lane.background]
        at_background_limit = job.priority == "background" and len(own) >= self._background_lanes
        return min(
            (lane for lane in (own if at_background_limit else self.lanes) if lane.job is None),
            key=eviction_cost,
        )

    def _preempt(self, job: LaneJob, lane: AssignedLane) -> None:
        self.remove(job)
        insort_left(self._waiting, job, key=most_urgent_first)
        job.preemptions += 1
        if common_prefix(lane.tokens, job.tokens) >= MIN_TOKENS_TO_SAVE and (
            kept := self._store.save_preempted(lane)
        ):
            self._preempted[job], lane.saved = kept, True

    def _occupy(self, lane: AssignedLane, job: LaneJob) -> None:
        # Load saved states before any copy in this step, because the cache may defer copies.
        background, kept = job.priority == "background", self._preempted.pop(job, None)
        if lane.name is not None and lane.name == job.lane_name:
            lane.background &= background
        else:
            job.evictions += lane.name is not None and bool(lane.tokens)
            self._save(lane)
            lane.name, lane.background, lane.saved = job.lane_name, background, False
            if not kept:
                self._restore(job, lane)
        if kept:
            if snapshot := kept.take():
                lane.load(snapshot)
                lane.saved = False
            kept.close()
        self.running[job] = lane
        lane.job, lane.aligned = job, False

    def _save(self, lane: AssignedLane) -> None:
        if lane.name is not None and not lane.saved and len(lane.tokens) >= MIN_TOKENS_TO_SAVE:
            self._store.put(lane.name, lane)
            lane.saved = True

    def _restore(self, job: LaneJob, lane: AssignedLane) -> None:
        if lane.name is None:
            return
        wanted = job.tokens[:-1]
        kept = common_prefix(self._store.peek(lane.name), wanted)
        worth_it = kept and kept >= MIN_TOKENS_TO_SAVE + max(other.reusable(wanted) for other in self.lanes)
        if worth_it and (snapshot := self._store.take(lane.name)):
            lane.load(snapshot)
            lane.saved = True
            if job.reused is None:
                job.restored = lane.reusable(wanted)


def most_urgent_first(job: LaneJob) -> int:
    return -PRIORITY_RANK[job.priority]
