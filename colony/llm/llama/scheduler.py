"""Continuous batching: choose the tokens of the next batch. It uses no llama.cpp, threads or clock.

A job is a list of tokens, and asks for the logits after the last one. Both generating a token and scoring an
option ask again with another list. The engine's loop is:

    chunks = scheduler.schedule()
    ...evaluate them...
    for job in scheduler.postprocess(chunks):
        scheduler.advance(job, tokens)  # or scheduler.remove(job)
"""

from collections.abc import Sequence
from typing import NamedTuple

from colony.llm.llama.checkpoints import guess_branch_in_message, likely_branches
from colony.llm.llama.lane_assignment import AssignedLane, Assignment, LaneJob, LaneStore, most_urgent_first
from colony.llm.llama.lanes import KvCache, common_prefix
from colony.llm.request import PRIORITY_RANK, Slot

# Waiting for another lane costs at least a step, which is more than computing this many tokens twice.
MIN_SHARED_TOKENS_TO_WAIT = 16


class Chunk(NamedTuple):
    """A run of tokens for one lane."""

    lane: int
    position: int
    tokens: list[int]
    wants_logits: bool


class LaneScheduler:
    """Continuous batching over a fixed number of lanes.

    A step has at most `batch` tokens, which must be no fewer than `lanes`, and wants logits at most once
    for each lane. Every decoding lane is in every step, and prompts share the rest, the most urgent first.
    """

    def __init__(self, cache: KvCache, store: LaneStore, *, lanes: int, reserved: int, batch: int) -> None:
        self._cache = cache
        self._batch = batch
        self._assignment = Assignment(cache, store, lanes=lanes, reserved=reserved)
        self._lanes, self._running = self._assignment.lanes, self._assignment.running

    def occupancy(self) -> tuple[Slot, ...]:
        return tuple(Slot(lane.name, len(lane.tokens)) for lane in self._lanes)

    def submit(self, job: LaneJob) -> None:
        self._assignment.submit(job)

    def advance(self, job: LaneJob, tokens: list[int]) -> None:
        """Ask for the logits after `tokens` next. The job keeps its lane."""
        lane = self._running[job]
        job.tokens = tokens
        lane.aligned = common_prefix(lane.tokens, tokens) == len(lane.tokens) < len(tokens)

    def remove(self, job: LaneJob) -> None:
        """Remove a finished or cancelled job. Its lane keeps the evaluated tokens."""
        self._assignment.remove(job)

    def schedule(self) -> list[Chunk]:
        """Return the next step, which is empty only if there is no job."""
        self._assignment.admit()
        running = sorted(self._running.items(), key=lambda entry: most_urgent_first(entry[0]))
        copying: set[AssignedLane] = set()
        for job, lane in running:
            if not lane.aligned and not self._must_wait(lane):
                self._align(job, lane, copying)
        ready = [(job, lane) for job, lane in running if lane.aligned]
        chunks = [_chunk(job, lane, 1) for job, lane in ready if len(job.tokens) - len(lane.tokens) == 1]
        room = for_prompts = self._batch - len(chunks)
        # A prompt makes a step many times as long, and each token of an urgent reply would wait for that.
        paused = "background" if ready and ready[0][0].priority == "urgent" else None
        for job, lane in ready:
            if len(job.tokens) - len(lane.tokens) > 1 and job.priority != paused:
                # Stop where a follower branches off: not every model can be rewound to there later.
                forks = [other.shared for other in self._running.values() if other.leader is job]
                stops = [at for at in (len(job.tokens), *forks, *lane.due) if at > len(lane.tokens)]
                size = min(stops) - len(lane.tokens)
                # A short chunk of a prompt costs more per token than a long one, so it waits for the next
                # step.
                if size <= room or 2 * room > for_prompts:
                    chunks.append(_chunk(job, lane, min(size, room)))
                    room -= min(size, room)
        # A cache with a ring buffer per lane evaluates the chunks in one pass only if they are in lane order.
        return sorted(chunks, key=lambda chunk: chunk.lane)

    def postprocess(self, chunks: Sequence[Chunk]) -> list[LaneJob]:
        """Record an evaluated step. Return the job of each chunk that wanted logits, in order."""
        for chunk in chunks:
            self._lanes[chunk.lane].extend(chunk.tokens)
            self._lanes[chunk.lane].saved = False
        return [job for chunk in chunks if chunk.wants_logits and (job := self._lanes[chunk.lane].job)]

    def discard(self, chunks: Sequence[Chunk]) -> list[LaneJob]:
        """Record a failed step: empty its lanes, whose contents are unknown, and return their jobs."""
        lanes = [self._lanes[chunk.lane] for chunk in chunks]
        for lane in lanes:
            lane.clear()
            lane.aligned = False
        return [lane.job for lane in lanes if lane.job]

    def save_all(self) -> None:
        self._assignment.save_all()

    def _must_wait(self, lane: AssignedLane) -> bool:
        ahead = self._running.get(lane.leader) if lane.leader else None
        return ahead is not None and ahead.aligned and len(ahead.tokens) < lane.shared

    def _align(self, job: LaneJob, lane: AssignedLane, copying: set[AssignedLane]) -> None:
        """Start the lane on the longest prefix that any lane holds, or wait for one about to hold more."""
        # Logits are not cached, so the last token is always evaluated.
        wanted = job.tokens[:-1]
        source = max([lane, *self._lanes], key=lambda other: other.reusable(wanted))
        length = source.reusable(wanted)
        if self._follow(job, lane, length) or (source.needs_checkpoint(length) and copying & {source, lane}):
            return
        if source is not lane and self._cache.defers_copies and not source.needs_checkpoint(length):
            copying |= {source, lane}
        branches = self._branches(job, length) if self._cache.max_checkpoints else []
        lane.start_from(source, length)
        lane.plan_checkpoints(branches)
        lane.aligned = True
        if job.reused is None:
            job.reused = len(lane.tokens)
            job.restored = min(job.restored, job.reused)

    def _follow(self, job: LaneJob, lane: AssignedLane, reusable: int) -> bool:
        """Have the lane wait for another that is computing more of its prompt, if there is one."""
        lane.leader, lane.shared = None, reusable + MIN_SHARED_TOKENS_TO_WAIT - 1
        for other, ahead in self._running.items():
            # Only an aligned lane leads, and such a lane waits for nobody, so waits form no cycle.
            # Nor does a job wait for a less urgent one, whose prompt may not get its turn.
            if (
                ahead.aligned
                and job.reused is None
                and PRIORITY_RANK[other.priority] >= PRIORITY_RANK[job.priority]
            ):
                shared = common_prefix(other.tokens, job.tokens[:-1])
                if shared > max(lane.shared, len(ahead.tokens)):
                    lane.leader, lane.shared = other, shared
        if lane.leader:
            self._running[lane.leader].plan_checkpoints([lane.shared])
        return lane.leader is not None

    def _branches(self, job: LaneJob, reusable: int) -> list[int]:
        """Return where later prompts may diverge from this job's."""
        # The next prompt may well diverge where this one did, from a lane that could not be rewound to there.
        seen = max(common_prefix(lane.tokens, job.tokens[:-1]) for lane in self._lanes)
        if job.reused is not None:
            return [seen, *(at for at in job.boundaries if at < len(job.tokens))]
        *earlier, last = likely_branches(len(job.tokens), job.boundaries)
        guess = guess_branch_in_message(max([seen, *earlier]), last) if 2 * max(seen, reusable) < last else []
        return [seen, *earlier, *guess, last]


def _chunk(job: LaneJob, lane: AssignedLane, size: int) -> Chunk:
    start = len(lane.tokens)
    return Chunk(lane.index, start, job.tokens[start : start + size], start + size == len(job.tokens))
