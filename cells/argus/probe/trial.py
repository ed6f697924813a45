"""The rules of a trial: its order of blocks, when a block is full, and when it ends. No I/O."""

import math
import random
from collections.abc import Sequence

from msgspec import Struct

from cells.argus.charter.model import Goal
from cells.argus.messages import Effect, Finding, Trial, Verdict
from cells.argus.metrics import Sample, metric_named
from cells.argus.probe.effect import effect_of
from cells.words import counted, figure

PAIRS = 12
BLOCKS = 2 * PAIRS
LOOKS_A_BLOCK = 4
SAMPLES_TO_BLOW_A_GATE = 20
"""In mid-trial. At the end a gate is judged on what there is."""


class Block(Struct, frozen=True):
    """What was measured while one value stood."""

    new: bool
    metric: Sample
    gates: list[Sample]
    faults: Sample


def draw_order(coins: random.Random) -> list[bool]:
    """Return, for each block, whether it has the new value. Each pair has one of each."""
    firsts = [coins.random() < 0.5 for _ in range(PAIRS)]
    return [new for first in firsts for new in (first, not first)]


def _fewest_a_block(goal: Goal) -> int:
    return max(metric_named(name).fewest for name in (goal.metric, *(gate.metric for gate in goal.gates)))


def samples_needed(goal: Goal) -> int:
    """Return the samples that a window must hold: `min_samples`, and enough to fill a trial's blocks."""
    if goal.direction == "observe":
        return goal.min_samples
    return max(goal.min_samples, BLOCKS * _fewest_a_block(goal))


def seconds_between_looks(goal: Goal) -> float:
    return goal.window / BLOCKS / LOOKS_A_BLOCK


def is_full(goal: Goal, block: Block, looks: int) -> bool:
    return looks >= LOOKS_A_BLOCK and block.metric.count >= math.ceil(samples_needed(goal) / BLOCKS)


def _pooled(samples: Sequence[Sample]) -> Sample:
    count = sum(sample.count for sample in samples)
    return Sample(math.fsum((x.value or 0) * x.count for x in samples) / count, count) if count else Sample()


def harm(trial: Trial, blocks: Sequence[Block], *, final: bool = False) -> Finding | None:
    """Say how the new value has done harm in these blocks, the unfinished one included."""
    tried = [block for block in blocks if block.new]
    faults = _pooled([block.faults for block in tried])
    seen, usual = round((faults.value or 0) * faults.count), trial.baseline.fault_rate * faults.count
    if seen > usual + 4 * math.sqrt(usual) + (2 if usual else 0):
        why = f"{trial.change.cell} failed {counted(seen, 'time')} under the new value"
        return Finding("target_failed", f"{why}, where its record explains {figure(usual)}")
    for number, gate in enumerate(trial.goal.gates):
        sample = _pooled([block.gates[number] for block in tried])
        if sample.value is None:
            if final:
                return Finding("gate_unmeasured", f"nothing measured the gate {gate} under the new value")
        elif not gate.holds(sample.value) and (final or sample.count >= SAMPLES_TO_BLOW_A_GATE):
            why = f"{figure(sample.value)} over {counted(sample.count, 'sample')} under the new value"
            return Finding("quality_gate", f"the gate {gate} broke: {why}")
    return None


def conclude(trial: Trial, blocks: Sequence[Block]) -> Verdict:
    """Keep the new value only if the whole interval is a gain, and the estimate a large enough one."""
    goal = trial.goal
    old, new = ([block.metric.value or 0.0 for block in blocks if block.new == arm] for arm in (False, True))
    effect = effect_of(goal.metric, old, new, sum(block.metric.count for block in blocks))
    better = -1 if goal.direction == "lower" else 1
    least, most = sorted((better * effect.low_pct, better * effect.high_pct))
    if harmed := harm(trial, blocks, final=True):
        finding = harmed
    elif most < 0:
        finding = Finding("worse", _told(effect))
    elif least <= 0:
        finding = Finding("no_effect", f"{_told(effect)}, which may be chance")
    elif better * effect.pct < goal.min_delta_pct and not math.isclose(abs(effect.pct), goal.min_delta_pct):
        finding = Finding("gain_too_small", f"{_told(effect)}, short of {goal.min_delta_pct:g}%")
    else:
        finding = Finding("improved", _told(effect))
    return Verdict(trial.number, finding.reason == "improved", finding, effect)


def _told(effect: Effect) -> str:
    return (
        f"{effect.metric} went from {figure(effect.old)} to {figure(effect.new)}: {effect.pct:+.1f}% "
        f"({effect.confidence:.0%} interval {effect.low_pct:+.1f}% to {effect.high_pct:+.1f}%, "
        f"{counted(effect.samples, 'sample')})"
    )
