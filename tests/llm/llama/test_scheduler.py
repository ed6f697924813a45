from collections import Counter
from types import SimpleNamespace
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colony.llm.llama.lane_assignment import LaneJob
from colony.llm.llama.lanes import Lane, LaneSnapshot
from colony.llm.llama.scheduler import Chunk, LaneScheduler
from colony.llm.request import PRIORITY_RANK


class FakeCache:
    """A cache that, like llama.cpp's, lets a bad rewind pass unless it is asked first.

    A "window" keeps the last 8 tokens, needs the last 4, and defers its copies. A "stubborn" one says that
    it can be rewound and then refuses.
    """

    def __init__(self, lanes: int, kind: str, checkpoints: int) -> None:
        self.lanes: list[list[int | None]] = [[] for _ in range(lanes)]
        self.kind = kind
        self.max_checkpoints = checkpoints if kind in ("hybrid", "window") else 0
        self.defers_copies = kind == "window"
        self.copying: set[int] = set()

    def can_rewind(self, lane: int, length: int) -> bool:
        return self.kind != "hybrid" and None not in self.lanes[lane][:length][-4:]

    def rewind(self, lane: int, length: int) -> bool:
        if self.kind in ("hybrid", "stubborn") and 0 < length < len(self.lanes[lane]):
            return False
        del self.lanes[lane][length:]
        return True

    def share(self, source: int, target: int) -> None:
        assert not self.lanes[target]
        self.lanes[target] = list(self.lanes[source])
        self.copying |= {source, target} if self.defers_copies else set()

    def get_state(self, lane: int, *, checkpoint: bool = False) -> Any:
        assert lane not in self.copying
        return list(self.lanes[lane])

    def set_state(self, lane: int, state: Any, length: int, *, checkpoint: bool = False) -> bool:
        assert lane not in self.copying
        assert len(self.lanes[lane]) > length if checkpoint else not self.lanes[lane]
        self.lanes[lane] = list(state)
        return len(state) == length

    def evaluate(self, chunk: Chunk) -> None:
        held = self.lanes[chunk.lane]
        assert chunk.tokens
        assert chunk.position == len(held)
        assert None not in held[-4:], "attended to a token that had left the window"
        held += chunk.tokens
        if self.kind == "window":
            held[:-8] = [None] * len(held[:-8])
        self.copying.clear()


class FakeStore:
    """Keeps every lane. What a `damaged` one gives back does not fit its tokens."""

    def __init__(self, damaged: bool) -> None:
        self.damaged = damaged
        self.kept: dict[object, LaneSnapshot] = {}
        self.puts = 0

    def put(self, name: object, lane: Lane) -> None:
        self.kept[name] = lane.snapshot()
        self.puts += 1

    def peek(self, name: str) -> list[int]:
        return self.kept[name].tokens if name in self.kept else []

    def take(self, name: object) -> LaneSnapshot:
        return self.kept[name]._replace(state=[-1]) if self.damaged else self.kept[name]

    def save_preempted(self, lane: Lane) -> Any:
        self.put(key := object(), lane)
        return SimpleNamespace(take=lambda: self.take(key), close=lambda: self.kept.pop(key))


class Rig:
    def __init__(
        self,
        lanes: int = 2,
        kind: str = "dense",
        batch: int = 32,
        reserved: int = 0,
        damaged: bool = False,
        checkpoints: int = 3,
    ) -> None:
        self.cache = FakeCache(lanes, kind, checkpoints)
        self.store = FakeStore(damaged)
        self.scheduler = LaneScheduler(self.cache, self.store, lanes=lanes, reserved=reserved, batch=batch)
        self.chunks: list[Chunk] = []
        self.evaluated = 0

    def step(self) -> list[LaneJob]:
        self.chunks = self.scheduler.schedule()
        for chunk in self.chunks:
            self.cache.evaluate(chunk)
            self.evaluated += len(chunk.tokens)
        return self.scheduler.postprocess(self.chunks)

    def run(self, *jobs: LaneJob) -> list[int | None]:
        """Run jobs to their first logits, and return how much each reused."""
        for job in jobs:
            self.scheduler.submit(job)
        while (done := self.step()) or self.chunks:
            for job in done:
                self.scheduler.remove(job)
        return [job.reused for job in jobs]


def text(start: int, length: int) -> list[int]:
    return list(range(start, start + length))


def test_a_named_lane_reuses_its_longest_common_prefix() -> None:
    rig = Rig()
    rig.run(LaneJob(text(0, 50), "a"))
    assert rig.run(LaneJob(text(0, 30) + text(100, 5), "a")) == [30]
    assert rig.evaluated == 55


def test_a_repeated_prompt_evaluates_its_last_token_for_the_logits() -> None:
    rig = Rig()
    rig.run(LaneJob(text(0, 50)))
    assert rig.run(LaneJob(text(0, 50))) == [49]


@given(st.sampled_from(["dense", "window", "hybrid"]))
def test_eight_jobs_that_arrive_together_compute_their_prefix_once(kind: str) -> None:
    rig = Rig(8, kind)
    jobs = [LaneJob(text(0, 100) + text(1000 * seat, 20), f"seat{seat}") for seat in range(1, 9)]
    assert rig.run(*jobs) == [0] + [100] * 7
    assert rig.evaluated == 100 + 8 * 20


def test_a_follower_takes_over_what_its_cancelled_leader_computed() -> None:
    rig = Rig()
    leader, follower = LaneJob(text(0, 100)), LaneJob(text(0, 101))
    rig.scheduler.submit(leader)
    rig.scheduler.submit(follower)
    rig.step()
    rig.scheduler.remove(leader)
    rig.run()
    assert (follower.reused, rig.evaluated) == (32, 101)


def test_a_long_prompt_does_not_stall_decoding() -> None:
    rig = Rig()
    talker = LaneJob([1])
    rig.scheduler.submit(talker)
    rig.step()
    rig.scheduler.submit(LaneJob(text(100, 500)))
    for _ in range(10):
        rig.scheduler.advance(talker, [*talker.tokens, 2])
        assert rig.step() == [talker]
        assert [len(chunk.tokens) for chunk in rig.chunks] == [1, 31]


def test_a_prompt_is_not_cut_to_fill_the_last_of_a_step() -> None:
    rig = Rig(3)
    for start, length in (0, 20), (100, 20), (200, 5):
        rig.scheduler.submit(LaneJob(text(start, length)))
    rig.step()
    assert [(chunk.lane, len(chunk.tokens)) for chunk in rig.chunks] == [(0, 20), (2, 5)]


def test_the_least_recently_used_lane_is_evicted() -> None:
    rig = Rig()
    for name, start in ("a", 0), ("b", 100), ("a", 0), ("c", 200):
        rig.run(LaneJob(text(start, 10), name))
    assert rig.run(LaneJob(text(0, 11), "a"), LaneJob(text(100, 11), "b")) == [10, 0]


def test_unnamed_jobs_avoid_evicting_named_lanes() -> None:
    rig = Rig()
    rig.run(LaneJob(text(0, 10), "a"))
    for start in 100, 200, 300:
        rig.run(LaneJob(text(start, 10)))
    assert rig.run(LaneJob(text(0, 11), "a")) == [10]


def test_a_lane_that_a_queued_job_asks_for_is_evicted_last() -> None:
    rig = Rig()
    rig.run(LaneJob(text(0, 10), "a"))
    rig.run(LaneJob(text(100, 10), "b"))
    assert rig.run(LaneJob(text(200, 10), "c"), LaneJob(text(0, 11), "a")) == [0, 10]


def test_jobs_of_one_lane_take_turns_and_let_others_pass() -> None:
    rig = Rig()
    first, second, other = LaneJob([1], "a"), LaneJob([2], "a"), LaneJob([3], "b")
    for job in first, second, other:
        rig.scheduler.submit(job)
    assert rig.step() == [first, other]
    rig.scheduler.remove(first)
    rig.scheduler.remove(other)
    assert rig.step() == [second]


def test_a_failed_step_empties_its_lanes() -> None:
    rig = Rig()
    rig.run(LaneJob(text(0, 10), "a"))
    job = LaneJob(text(0, 20), "a")
    rig.scheduler.submit(job)
    assert rig.scheduler.discard(rig.scheduler.schedule()) == [job]
    rig.scheduler.remove(job)
    assert rig.run(LaneJob(text(0, 20), "a")) == [0]


def test_an_evicted_lane_comes_back_from_the_store() -> None:
    rig = Rig(1)
    jobs = [LaneJob(text(0, 50), "a"), LaneJob(text(100, 50), "b"), LaneJob(text(0, 60), "a")]
    assert [rig.run(job) for job in jobs] == [[0], [0], [50]]
    assert [(job.evictions, job.restored) for job in jobs] == [(0, 0), (1, 0), (1, 50)]


def test_a_lane_that_the_store_fails_to_give_back_is_computed_again() -> None:
    rig = Rig(1, damaged=True)
    assert [rig.run(LaneJob(text(start, 50), name)) for name, start in [("a", 0), ("b", 99), ("a", 0)]] == [
        [0]
    ] * 3


def test_the_store_is_left_alone_when_a_lane_in_the_cache_has_as_much() -> None:
    rig = Rig()
    for name, start in ("a", 0), ("c", 100), ("b", 0):
        rig.run(LaneJob(text(start, 50), name))
    again = LaneJob(text(0, 51), "a")
    assert (rig.run(again), again.restored, "a" in rig.store.kept) == ([50], 0, True)


def test_only_named_lanes_that_changed_are_saved() -> None:
    rig = Rig(3)
    rig.run(LaneJob(text(0, 50), "a"), LaneJob(text(100, 50)), LaneJob(text(200, 5), "short"))
    rig.scheduler.save_all()
    rig.scheduler.save_all()
    assert (list(rig.store.kept), rig.store.puts) == (["a"], 1)


def test_a_free_lane_goes_to_the_most_urgent_job_and_then_to_the_earliest() -> None:
    rig = Rig(1)
    jobs = [LaneJob([1], None, priority) for priority in ("background", "normal", "urgent", "normal")]
    for job in jobs:
        rig.scheduler.submit(job)
    for index in 2, 1, 3, 0:
        assert rig.step() == [jobs[index]]
        rig.scheduler.remove(jobs[index])


def test_an_urgent_prompt_overtakes_one_under_way() -> None:
    rig = Rig(3)
    talker, urgent = LaneJob([1]), LaneJob(text(1000, 31), None, "urgent")
    rig.scheduler.submit(talker)
    rig.scheduler.submit(LaneJob(text(100, 500)))
    rig.step()
    rig.scheduler.advance(talker, [1, 2])
    rig.scheduler.submit(urgent)
    assert rig.step() == [talker, urgent]


def test_background_work_cannot_evict_a_reserved_lane() -> None:
    for reserved, warm in (0, 0), (1, 10):
        rig = Rig(3, reserved=reserved)
        rig.run(LaneJob(text(0, 10), "judge"))
        rig.run(*[LaneJob(text(100 * n, 10), f"chore{n}", "background") for n in range(1, 9)])
        assert rig.run(LaneJob(text(0, 11), "judge")) == [warm]


def test_a_reserved_lane_is_free_however_much_background_work_waits() -> None:
    rig = Rig(3, reserved=1)
    for n in range(9):
        rig.scheduler.submit(LaneJob([n], None, "background"))
    assert len(rig.step()) == 2
    rig.scheduler.submit(job := LaneJob([99]))
    assert job in rig.step()


@pytest.mark.parametrize("lane_name", [None, "a"])
@pytest.mark.parametrize("kind", ["dense", "window", "hybrid"])
def test_an_urgent_job_takes_a_background_job_s_lane_which_then_goes_on(kind: str, lane_name: str) -> None:
    rig = Rig(1, kind, batch=64)
    rig.scheduler.submit(chore := LaneJob(text(0, 60), lane_name, "background"))
    while not rig.step():
        pass
    rig.scheduler.advance(chore, text(0, 61))
    rig.scheduler.submit(LaneJob([7], None, "background"))
    rig.scheduler.submit(urgent := LaneJob(text(100, 10), lane_name, "urgent"))
    assert rig.step() == [urgent]
    rig.scheduler.remove(urgent)
    assert rig.step() == [chore]
    assert (rig.evaluated, chore.preemptions, chore.reused) == (71, 1, 0)


def test_the_least_urgent_and_latest_job_is_preempted_and_never_by_its_equal() -> None:
    rig = Rig(3)
    jobs = [LaneJob([n], None, priority) for n, priority in enumerate(["background", "background", "normal"])]
    for job in jobs:
        rig.scheduler.submit(job)
    rig.scheduler.schedule()
    seen = []
    for _ in range(3):
        rig.scheduler.submit(LaneJob([9]))
        rig.scheduler.schedule()
        seen.append([job.preemptions for job in jobs])
    assert seen == [[0, 1, 0], [1, 1, 0], [1, 1, 0]]


def test_a_background_prompt_waits_while_an_urgent_reply_is_written() -> None:
    rig = Rig()
    rig.scheduler.submit(LaneJob(text(100, 500), None, "background"))
    rig.scheduler.submit(urgent := LaneJob([1], None, "urgent"))
    assert (rig.step(), len(rig.chunks)) == ([urgent], 1)
    rig.scheduler.remove(urgent)
    rig.step()
    assert rig.evaluated == 33


@pytest.mark.parametrize("kind", ["window", "hybrid"])
def test_a_lane_goes_back_to_a_checkpoint_between_messages(kind: str) -> None:
    rig = Rig(2, kind)
    rig.run(LaneJob(text(0, 200), "a", boundaries=(100, 190)))
    turn = LaneJob(text(0, 192) + text(500, 30), "a", boundaries=(100, 200, 215))
    other = LaneJob(text(0, 103) + text(900, 30), "b", boundaries=(100, 125))
    assert (rig.run(turn), rig.run(other)) == ([190], [100])


@pytest.mark.parametrize("kind", ["window", "hybrid"])
def test_a_branch_inside_a_message_is_guessed_and_then_learned(kind: str) -> None:
    rig = Rig(1, kind)
    jobs = [LaneJob(text(0, 980) + text(2000 * n, 40), boundaries=(1013,)) for n in (1, 2, 3, 4)]
    assert [rig.run(job)[0] for job in jobs] == [0, 929, 980, 980]


@pytest.mark.parametrize("kind", ["window", "hybrid"])
def test_a_seat_that_comes_late_starts_where_the_others_branched(kind: str) -> None:
    rig = Rig(4, kind)
    jobs = [LaneJob(text(0, 100) + text(1000 * n, 60), f"seat{n}") for n in (1, 2, 3)]
    rig.run(*jobs[:2])
    assert rig.run(jobs[2]) == [100]


# Runs of a few letters, so that long shared prefixes are common.
prompts = st.lists(st.tuples(st.integers(0, 1), st.sampled_from([1, 3, 20, 40])), min_size=1, max_size=4).map(
    lambda runs: [token for token, length in runs for _ in range(length)]
)
submissions = st.tuples(
    prompts,
    st.sampled_from([None, "a", "b", "c"]),
    st.lists(st.just(7) | prompts, max_size=3),
    st.sampled_from(["background", "normal", "urgent"]),
)


@settings(max_examples=400, deadline=None)
@given(
    st.integers(1, 4),
    st.sampled_from(["dense", "window", "hybrid", "stubborn"]),
    st.integers(4, 40),
    st.integers(0, 3),
    st.booleans(),
    st.integers(0, 3),
    st.lists(submissions | st.sampled_from(["step", "step", "cancel"]), max_size=30),
)
def test_every_job_gets_the_logits_of_exactly_its_tokens(
    lanes: int, kind: str, batch: int, reserved: int, damaged: bool, checkpoints: int, events: list[Any]
) -> None:
    reserved %= lanes
    rig = Rig(lanes, kind, batch, reserved, damaged, checkpoints)
    plans: dict[LaneJob, list[int | list[int]]] = {}

    def step() -> None:
        done = rig.step()
        assert bool(rig.chunks) == bool(plans)
        running = rig.scheduler._running
        assert sum(job.priority == "background" for job in running) <= lanes - reserved
        assert all(len(lane.checkpoints) <= checkpoints for lane in running.values())
        for job in plans.keys() - running.keys():  # Nothing waits for a less urgent job.
            rivals = [other for other in running if job.lane_name and other.lane_name == job.lane_name]
            assert all(
                PRIORITY_RANK[other.priority] >= PRIORITY_RANK[job.priority] for other in rivals or running
            )
        assert sum(len(chunk.tokens) for chunk in rig.chunks) <= batch
        assert max(Counter(chunk.lane for chunk in rig.chunks).values(), default=1) == 1
        for job, chunk in zip(done, [c for c in rig.chunks if c.wants_logits], strict=True):
            held = rig.cache.lanes[chunk.lane]
            assert all(have in (want, None) for have, want in zip(held, job.tokens, strict=True))
            if plans[job]:
                then = plans[job].pop()
                rig.scheduler.advance(job, [*job.tokens, then] if isinstance(then, int) else then)
            else:
                del plans[job]
                rig.scheduler.remove(job)

    for event in events:
        if event == "step":
            step()
        elif isinstance(event, tuple):
            job = LaneJob(event[0], event[1], event[3], (20, 41, len(event[0]) - 3))
            plans[job] = list(event[2])
            rig.scheduler.submit(job)
        elif plans:
            job = list(plans)[batch % len(plans)]
            del plans[job]
            rig.scheduler.remove(job)
    for _ in range(10_000):
        if not plans:
            break
        step()
    assert not plans
    assert all(isinstance(name, str) for name in rig.store.kept), "a lane that was set aside is still kept"
