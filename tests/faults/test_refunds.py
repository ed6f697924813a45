"""Keys, concurrent turns and waits, recovered from the states that their disks were in."""

import os

import pytest

from colony.runtime import key_cache, key_loader, sends_before_wait, timers, turn_slow_paths
from colony.runtime.idempotency import Idempotency
from colony.runtime.key_cache import KeyCache
from colony.runtime.waits import TurnWaits
from tests.faults import refunds
from tests.faults.simulation import play
from tests.faults.world import Disk

SOAK = bool(os.environ.get("COLONY_SOAK"))


@pytest.fixture
def played(monkeypatch):
    def played(seed, images):
        # With an even seed memory holds two keys, and two of their timers.
        monkeypatch.setattr(key_loader, "CACHE_BYTES", 1 << 20 if seed % 2 else 4000)
        monkeypatch.setattr(key_cache, "_MAIL_A_PAGE", 1024 if seed % 2 else 2)
        monkeypatch.setattr(timers, "MOST_IN_MEMORY", 1024 if seed % 2 else 2)
        return play(seed, Disk(), monkeypatch, images, refunds.live, refunds.recover)

    return played


@pytest.mark.skipif(not SOAK, reason="part of `make soak`")
@pytest.mark.parametrize("seed", range(4))
def test_a_crash_at_every_commit_loses_no_refund_and_pays_none_twice(seed, played):
    assert {len(paid) for paid in played(seed, None)} == {len(refunds.NAMES)}


@pytest.mark.parametrize("seed", range(4, 400 if SOAK else 20))
def test_a_crash_at_a_drawn_commit_loses_no_refund_and_pays_none_twice(seed, played):
    assert {len(paid) for paid in played(seed, 3)} == {len(refunds.NAMES)}


def early_sends_are_not_recorded(monkeypatch):
    monkeypatch.setattr(
        turn_slow_paths, "unsent", lambda *sends, record: sends_before_wait.unsent(*sends, record=False)
    )


def a_decision_stays_kept_when_taken(monkeypatch):
    monkeypatch.setattr(TurnWaits, "take", lambda *_: None)


def a_backlog_is_never_read(monkeypatch):
    monkeypatch.setattr(KeyCache, "read_backlog", lambda *_: None)


def idempotency_keys_are_not_recorded(monkeypatch):
    monkeypatch.setattr(Idempotency, "record", lambda *_, told: None)


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (early_sends_are_not_recorded, "asked twice|never finished"),
        (a_decision_stays_kept_when_taken, "left in awaited"),
        (a_backlog_is_never_read, "never finished"),
        (idempotency_keys_are_not_recorded, "booked twice|ran again|never finished"),
    ],
)
def test_the_simulation_finds_a_planted_bug(plant, finding, played, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        for seed in range(10):
            played(seed, 3)
