"""Whole colonies on the virtual clock, recovered from the states that their disks were in."""

import os
import uuid

import pytest

from colony.ledger.committer import Committer
from colony.ledger.records import StepKind, StepStatus
from colony.runtime import run_ask
from colony.runtime.steps import StepLog
from tests.faults.simulation import JOBS, SENDERS, play
from tests.faults.world import Disk

SOAK = bool(os.environ.get("COLONY_SOAK"))


@pytest.mark.parametrize("seed", range(10 if SOAK else 1))
def test_a_crash_at_every_commit_loses_no_job_and_pays_none_twice(seed, monkeypatch):
    life, first, *others = play(seed, Disk(), monkeypatch)
    assert (len(first), len(others[-1]), len(life)) == (1, len(life) + 1, len(SENDERS) * JOBS + 1)


@pytest.mark.parametrize("seed", range(10, 1000 if SOAK else 25))
def test_a_crash_at_a_drawn_commit_loses_no_job_and_pays_none_twice(seed, monkeypatch):
    play(seed, Disk(), monkeypatch, images=3)


def test_a_seed_replays_the_same_history(monkeypatch):
    assert play(1, Disk(), monkeypatch, images=2) == play(1, Disk(), monkeypatch, images=2)


class TornDisk(Disk):
    """Writes state in a transaction of its own."""

    async def run(self, statements):
        states = [each for each in statements if "INTO instances" in each[0]]
        if states:
            await super().run([statements[0], *states, statements[-1]])
        return await super().run([each for each in statements if each not in states])


def asks_match_without_their_content(monkeypatch):
    monkeypatch.setattr(run_ask, "_is_same", lambda *_: True)


def a_failed_ask_gets_a_new_envelope(monkeypatch):
    send = run_ask._send
    monkeypatch.setattr(run_ask, "_send", lambda turn, log, _, *rest: send(turn, log, None, *rest))


def a_steps_key_changes(monkeypatch):
    monkeypatch.setattr("tests.faults.world.step_key", lambda: str(uuid.uuid4()))


def a_models_answer_is_not_recorded(monkeypatch):
    save = StepLog.save
    monkeypatch.setattr(StepLog, "save", lambda log, step: step.kind == StepKind.MODEL or save(log, step))


def a_step_returns_before_its_result_is_on_disk(monkeypatch):
    save, flush, skips = StepLog.save, Committer.flush, []

    def save_and_skip(log, step):
        save(log, step)
        if (step.kind, step.status) == (StepKind.STEP, StepStatus.DONE):
            skips.append(step)

    async def flush_unless_skipped(committer):
        return skips.pop() if skips else await flush(committer)

    monkeypatch.setattr(StepLog, "save", save_and_skip)
    monkeypatch.setattr(Committer, "flush", flush_unless_skipped)


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (asks_match_without_their_content, "the reply to another ask"),
        (a_failed_ask_gets_a_new_envelope, "was paid|ran again"),
        (a_steps_key_changes, "was paid"),
        (a_models_answer_is_not_recorded, "was paid|ran again|never finished"),
        (a_step_returns_before_its_result_is_on_disk, "ran again"),
    ],
)
def test_the_simulation_finds_a_planted_replay_bug(plant, finding, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        for seed in range(20):
            play(seed, Disk(), monkeypatch, images=8)


def test_the_simulation_finds_state_and_consumption_in_separate_transactions(monkeypatch):
    with pytest.raises(AssertionError, match=r"twice|differ"):
        for seed in range(20):
            play(seed, TornDisk(), monkeypatch, images=8)
