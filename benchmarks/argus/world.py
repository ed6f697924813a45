"""One trial by the shipped argus on the virtual clock, and the same world judged by before-and-after."""

import math
import random
from statistics import NormalDist, fmean, variance

import anyio
from msgspec import Struct

from cells.argus.charter.cell import CharterCell, Load
from cells.argus.charter.model import Charter, Goal
from cells.argus.messages import Effect
from cells.argus.probe.effect import CONFIDENCE
from cells.argus.receipts.chain import RECEIPTS
from cells.basic.timer import Tick
from colony import Cell, Context, handler
from colony.testing import EPOCH, ScriptedModel, run, simulate

SAMPLES = 1000
SIGMA = 0.5
WINDOW = 3600.0
BASELINE = WINDOW / 2
"""The traffic before the trial begins."""
MEDIAN_SECONDS = 0.2
MIN_DELTA_PCT = 5


class World(Struct, frozen=True):
    seed: int
    gain: float
    """The share of the latency that the new value truly saves."""
    drift: float
    """The share by which the latency moves of itself, evenly, from the trial's start to its end."""

    def latency(self, noise: random.Random, progress: float, *, new: bool) -> float:
        level = (1 + self.drift * min(max(progress, 0), 1)) * (1 - self.gain * new)
        return MEDIAN_SECONDS * level * noise.lognormvariate(0, SIGMA)


class Worker(Cell):
    world: World
    knob: int = 2

    tunable = ("knob",)

    @handler
    async def work(self, tick: Tick, ctx: Context[None]) -> None:
        noise = random.Random(f"{self.world}/{round(tick.at - EPOCH, 1)}")
        progress = (ctx.now() - EPOCH - BASELINE) / WINDOW
        await anyio.sleep(self.world.latency(noise, progress, new=self.knob == 1))


def by_argus(world: World, metric: str) -> tuple[bool, Effect]:
    """Return whether argus kept the new value, and the effect on its receipt."""
    return run(_trial, world, metric)


async def _trial(world: World, metric: str) -> tuple[bool, Effect]:
    params = {"clock": {"every": "1w", "at_start": False}, "probe": {"seed": world.seed}}
    root = {
        "cells": {
            "argus": {"template": "argus", "params": params},
            "load": {"type": "timer", "params": {"every": f"{WINDOW / SAMPLES}s"}},
            "worker": {
                "type": "Worker",
                "params": {"world": {"seed": world.seed, "gain": world.gain, "drift": world.drift}},
            },
        },
        "edges": [{"from": "load", "to": "worker"}, {"from": "argus", "to": "worker"}],
    }
    goal = Goal(
        id="faster",
        metric=metric,
        direction="lower",
        window_minutes=WINDOW / 60,
        min_delta_pct=MIN_DELTA_PCT,
        enabled=True,
    )
    judge = ScriptedModel([{"action": "change", "param": "knob", "value": 1, "revert_to": 2}])
    async with simulate(root=root, cells=[Worker], model=judge) as colony:
        await colony.ref("/argus/charter", CharterCell).ask(CharterCell.load, Load(Charter(goals=[goal])))
        await anyio.sleep(BASELINE)
        await colony.tell("/argus", Tick())
        await anyio.sleep(WINDOW + 60)
        await colony.flush()
        last = (await colony.ledger.scan("/argus/receipts", RECEIPTS))[-1]
    if last.effect is None:
        raise RuntimeError(f"the trial in {world} did not run to its end: {last}")
    return last.outcome == "kept", last.effect


def by_before_and_after(world: World) -> tuple[bool, bool]:
    """Change the value halfway. Return whether the mean fell enough, and whether a z-test agrees as well."""
    noise, half = random.Random(str(world)), SAMPLES // 2
    latencies = [world.latency(noise, n / SAMPLES, new=n >= half) for n in range(SAMPLES)]
    before, after = latencies[:half], latencies[half:]
    fall = fmean(before) - fmean(after)
    enough = 100 * fall / fmean(before) >= MIN_DELTA_PCT
    error = math.sqrt((variance(before) + variance(after)) / half)
    return enough, enough and fall > error * NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
