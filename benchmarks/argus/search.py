"""`python -m benchmarks.argus.search`: how many trials the judge that needs no model takes to tune a cell.

A run arrives when the cell's true latency is within 10% of the best and its gate truly holds. A run that
stops or reaches 60 trials before that counts as infinitely long. The target is a median of at most half the
baseline's in every family, and the benchmark exits with 1 if that is missed. The baseline takes one of the
fixed steps at random. The search's constants were chosen on seeds from 1,000 up.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Sequence
from statistics import fmean, median

import numpy as np
from msgspec import Struct

from benchmarks.argus.baseline_steps import steps_for
from benchmarks.argus.simulated_cells import FAMILIES, GATE, draw
from benchmarks.argus.simulated_trial import run_trial
from cells.argus.charter_schema import Charter, Goal
from cells.argus.judge.search import suggest
from cells.argus.messages import Baseline, Case, Cycle, GoalReading, ParamChange
from cells.argus.metrics import Prices
from cells.argus.mutator.change_validation import why_refused
from cells.argus.receipts.chain import ArgusReceipt

MOST_TRIALS = 60
NEAR = 1.1
MOST_RATIO = 0.5

Judge = Callable[[Case, Sequence[ArgusReceipt], random.Random], list[ParamChange]]


class Run(Struct, frozen=True):
    arrived: float
    """After how many trials. Infinite if it never did."""
    trials: int
    broke_gate: int
    """Trials of a setting whose true quality is below the gate."""
    excess: float
    """How far the last latency is above the best, as a share of it."""


def by_search(case: Case, earlier: Sequence[ArgusReceipt], _: random.Random) -> list[ParamChange]:
    suggestion = suggest(case, earlier)
    return suggestion.changes if suggestion else []


def by_random_step(case: Case, earlier: Sequence[ArgusReceipt], rng: random.Random) -> list[ParamChange]:
    steps = steps_for(case, earlier)
    return [rng.choice(steps)] if steps else []


def run(judge: Judge, family: str, seed: int) -> Run:
    cell, rng_for_steps, noise = draw(family, seed), random.Random(seed), np.random.default_rng(seed)
    gate = f"score.correct >= {GATE}" if cell.quality else ""
    goal = Goal(id="fast", metric="latency_mean", direction="lower", quality_gate=gate, enabled=True)
    charter = Charter(goals=[goal], rules=cell.rules)
    baseline = Baseline(GoalReading(goal.id, "/worker", goal.metric, 1, cell.samples), 0, Prices())
    settings, arrived, broke_gate = cell.start, math.inf, 0
    receipts: list[ArgusReceipt] = []
    while len(receipts) < MOST_TRIALS:
        if not (
            changes := judge(Case(Cycle(1), 0, charter, goal, baseline, settings), receipts, rng_for_steps)
        ):
            break
        for change in changes:
            if refusal := why_refused(charter, goal, change, {"/worker": settings}):
                raise RuntimeError(f"{family}, seed {seed}: the mutator would refuse: {refusal.detail}")
        receipts.append(run_trial(cell, goal, settings, changes, noise))
        after = settings | {change.param: change.new for change in changes}
        holds = cell.quality is None or bool(cell.quality(after) >= GATE)
        broke_gate += not holds
        if receipts[-1].outcome == "kept":
            settings = after
            if holds and cell.latency(settings) <= NEAR * cell.best:
                arrived = min(arrived, len(receipts))
    return Run(arrived, len(receipts), broke_gate, float(cell.latency(settings) / cell.best - 1))


def median_arrival(runs: Sequence[Run]) -> float:
    return median(one.arrived for one in runs)


def meets_target(search: Sequence[Run], baseline: Sequence[Run]) -> bool:
    trials = median_arrival(search)
    return math.isfinite(trials) and trials <= MOST_RATIO * median_arrival(baseline)


def _columns(runs: Sequence[Run]) -> list[str]:
    arrivals = [one.arrived for one in runs if math.isfinite(one.arrived)]
    return [
        f"{median_arrival(runs):g}".replace("inf", "never"),
        f"{len(arrivals) / len(runs):.0%}",
        f"{median(arrivals):g}" if arrivals else "-",
        f"{median(one.trials for one in runs):g}",
        f"{fmean(one.broke_gate for one in runs):.1f}",
        f"{median(one.excess for one in runs):.0%}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description="How many trials it takes to tune a simulated cell.")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--family", nargs="+", default=list(FAMILIES), choices=list(FAMILIES))
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(
        "Each column has the search, then random steps.\n\n"
        "| Family | Trials to arrive | Runs that arrive | Trials, of those | Trials until it stops "
        "| Trials that broke the gate | Ends above the best by | Target |\n" + "|---" * 8 + "|"
    )
    missed = False
    for family in options.family:
        search, baseline = (
            [run(judge, family, seed) for seed in seeds] for judge in (by_search, by_random_step)
        )
        met = meets_target(search, baseline)
        columns = map(" / ".join, zip(_columns(search), _columns(baseline), strict=True))
        print(f"| {family} | {' | '.join(columns)} | {'met' if met else 'missed'} |", flush=True)
        missed |= not met
    print(
        "\nTarget: at most half the median trials to arrive, in every family.",
        "Missed." if missed else "Met.",
    )
    return missed


if __name__ == "__main__":
    sys.exit(main())
