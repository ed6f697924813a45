"""A simulated cell whose true gain and quality are known, and two ways to put a change of it on trial."""

import math
import random
from bisect import bisect_left

import anyio
from msgspec import Struct

from cells.argus.charter.cell import CharterCell, Load
from cells.argus.charter_schema import WINDOWS_PER_TRIAL, Charter, Goal, Rule
from cells.argus.messages import Baseline, Effect, GoalReading, ParamChange, Trial
from cells.argus.metrics import Prices
from cells.argus.probe.trial import TrialProgress
from cells.argus.probe.verdicts import PeriodMeasurement
from cells.argus.receipts.chain import RECEIPTS
from cells.argus.samples import SampleSummary, share
from cells.argus.statistics.trial_plan import seconds_between_looks
from cells.basic.timer import Tick
from colony import Cell, Context, handler
from colony.testing import EPOCH, run, simulate

SIGMA = 0.5
WINDOW = 3600.0
BEFORE = WINDOW / 4
"""The traffic before the trial begins."""
MEDIAN_SECONDS = 0.1
LATENCY_DRIFT = 0.3
QUALITY_DRIFT = 0.01


class World(Struct, frozen=True):
    gate: str
    old: float
    new: float
    """The share of answers that are correct under each value."""
    gain: float
    """The share of the latency that the new value truly saves."""
    turns: int = 2000
    """In a window."""
    seed: int = 0
    """The noise is seeded from the whole `repr`, so renaming this class or a field changes the figures."""

    def draw(self, noise: random.Random, at: float, *, new: bool) -> tuple[float, bool]:
        """Return the latency of a turn so many seconds into the trial, and whether it is correct.

        Latency drifts evenly through the first window, up for odd seeds and down for even ones. Quality
        swings about its mean, once in two windows.
        """
        way, windows = 1 if self.seed % 2 else -1, max(at, 0) / WINDOW
        level = (1 + way * LATENCY_DRIFT * min(windows, 1)) * (1 - self.gain * new)
        quality = (self.new if new else self.old) + way * QUALITY_DRIFT * math.cos(math.pi * windows)
        return MEDIAN_SECONDS * level * noise.lognormvariate(0, SIGMA), noise.random() < quality

    @property
    def goal(self) -> Goal:
        fields = {"id": "faster", "metric": "latency_mean", "direction": "lower", "enabled": True}
        return Goal.model_validate(fields | {"window_minutes": WINDOW / 60, "quality_gate": self.gate})


class SimulatedVerdict(Struct, frozen=True):
    reason: str
    windows: float
    """How long the trial lasted."""
    effect: Effect | None


def by_rules(world: World) -> SimulatedVerdict:
    """Run the probe's own code on drawn samples, with no colony around it."""
    return run(_by_rules, world)


async def _by_rules(world: World) -> SimulatedVerdict:
    noise, times = random.Random(repr(world)), list[float]()
    latencies, correct = list[float](), list[bool]()

    async def read(since: float, until: float) -> PeriodMeasurement:
        first, end = bisect_left(times, since), bisect_left(times, until)
        count = end - first
        latency = SampleSummary(sum(latencies[first:end]) / count, count) if count else SampleSummary()
        return PeriodMeasurement(latency, [share(sum(correct[first:end]), count)], share(0, count))

    baseline = Baseline(GoalReading("faster", "/worker", "latency_mean", None, 0), 0, Prices())
    trial = Trial(1, world.goal, ParamChange("/worker", "knob", 2, 1), baseline, WINDOWS_PER_TRIAL * WINDOW)
    progress, now = TrialProgress.begin(trial, str(world.seed), 0), 0.0
    while not (verdict := await progress.look(now, read)):
        progress.open_block(now)
        now += seconds_between_looks(world.goal)
        while (at := (len(times) + 0.5) * WINDOW / world.turns) <= now:
            latency, is_correct = world.draw(noise, at, new=progress.wants_new)
            times.append(at)
            latencies.append(latency)
            correct.append(is_correct)
    return SimulatedVerdict(verdict.finding.reason, now / WINDOW, verdict.effect)


class Worker(Cell):
    world: World
    knob: int = 2

    tunable = ("knob",)

    @handler
    async def work(self, tick: Tick, ctx: Context[None]) -> None:
        noise = random.Random(f"{self.world}/{round(tick.at - EPOCH, 1)}")
        latency, correct = self.world.draw(noise, ctx.now() - EPOCH - BEFORE, new=self.knob == 1)
        await anyio.sleep(latency)
        ctx.score("correct", correct)


def by_argus(world: World) -> SimulatedVerdict:
    """Run the shipped hive on the virtual clock."""
    return run(_by_argus, world)


async def _by_argus(world: World) -> SimulatedVerdict:
    params = {"clock": {"every": "1w", "at_start": False}, "probe": {"seed": world.seed}}
    fields = {name: getattr(world, name) for name in world.__struct_fields__}
    root = {
        "cells": {
            "argus": {"template": "argus", "params": params},
            "load": {"type": "timer", "params": {"every": f"{WINDOW / world.turns}s"}},
            "worker": {"type": "Worker", "params": {"world": fields}},
        },
        "edges": [{"from": "load", "to": "worker"}, {"from": "argus", "to": "worker"}],
    }
    charter = Charter(goals=[world.goal], rules=[Rule(param="knob", choices=[1, 2])])
    async with simulate(root=root, cells=[Worker]) as colony:
        await colony.ref("/argus/charter", CharterCell).ask(CharterCell.load, Load(charter))
        await anyio.sleep(BEFORE)
        while True:
            receipts = await colony.ledger.scan("/argus/receipts", RECEIPTS)
            if receipts and receipts[-1].tick is None:
                start, end = receipts[-2:]
                return SimulatedVerdict(end.reason, (end.at - start.at) / WINDOW, end.effect)
            if receipts[20:]:
                raise RuntimeError(f"no trial begins: {receipts[-1].detail}")
            # By chance the gate may fail in the traffic before a tick.
            if not receipts or receipts[-1].outcome != "applied":
                await colony.tell("/argus", Tick())
            await anyio.sleep(WINDOW / 20)
