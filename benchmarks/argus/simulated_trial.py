"""A fast stand-in for a trial: 12 noisy pairs of blocks, and argus's rule for keeping a change.

Latencies are lognormal with sigma 0.5, the level differs from trial to trial, and scores are 0 or 1. The
intervals are Student's and Wilson's, in place of the probe's own.
"""

import math

import numpy as np

from benchmarks.argus.simulated_cells import GATE, SimulatedCell
from cells.argus.charter_schema import Goal, Value
from cells.argus.messages import Effect, GateResult, ParamChange
from cells.argus.receipts.chain import ArgusReceipt

PAIRS = 12
LATENCY_VARIATION = math.sqrt(math.expm1(0.5**2))
LOOKS = {4: 5.841, PAIRS: 3.106}
"""After how many pairs a trial may end, with Student's t for 99%."""
Z = 2.576


def run_trial(
    cell: SimulatedCell,
    goal: Goal,
    before: dict[str, Value],
    changes: list[ParamChange],
    rng: np.random.Generator,
) -> ArgusReceipt:
    arms = before, before | {change.param: change.new for change in changes}
    a_block = cell.samples // (2 * PAIRS)
    noise = rng.normal(1, LATENCY_VARIATION / math.sqrt(a_block), (2, PAIRS))
    levels = rng.lognormal(0, 0.3) * np.linspace(1, rng.uniform(0.7, 1.3), PAIRS)
    latencies = np.array([[cell.latency(arm)] for arm in arms]) * levels * noise
    qualities = [[cell.quality(arm) if cell.quality else 1] for arm in arms]
    scores = rng.binomial(a_block, qualities, (2, PAIRS)) / a_block
    for pairs, t in LOOKS.items():
        old, new = (float(mean) for mean in latencies[:, :pairs].mean(1))
        pct, samples = 100 * (new / old - 1), pairs * a_block
        half = 100 * t * float(np.diff(latencies[:, :pairs], axis=0).std(ddof=1)) / math.sqrt(pairs) / old
        effect = Effect(goal.metric, old, new, pct, pct - half, pct + half, 0.99, 2 * samples)
        old_score, new_score = scores[:, :pairs].mean(1).tolist()
        gates = [_gate(str(gate), old_score, new_score, samples) for gate in goal.gates]
        if (reason := _reason(goal, effect, gates)) in ("worse", "quality_gate"):
            break
    return ArgusReceipt(
        seq=0,
        at=0,
        tick=None,
        outcome="kept" if reason == "improved" else "reverted",
        reason=reason,
        detail="",
        change=changes[0],
        also=changes[1:],
        effect=effect,
        gates=gates,
        settings=before,
        prev="",
        hash="",
    )


def _gate(gate: str, old: float, new: float, samples: int) -> GateResult:
    middle = (new * samples + Z**2 / 2) / (samples + Z**2)
    half = Z * math.sqrt(new * (1 - new) * samples + Z**2 / 4) / (samples + Z**2)
    low, high = middle - half, middle + half
    return GateResult(
        gate,
        "holds" if low >= GATE else "fails" if high < GATE else "undecided",
        old,
        new,
        GATE,
        low,
        high,
        samples,
    )


def _reason(goal: Goal, effect: Effect, gates: list[GateResult]) -> str:
    states = {gate.state for gate in gates}
    if "fails" in states:
        return "quality_gate"
    if effect.low_pct > 0:
        return "worse"
    if effect.high_pct >= 0:
        return "no_effect"
    if -effect.pct < goal.min_delta_pct:
        return "gain_too_small"
    return "gate_undecided" if "undecided" in states else "improved"
