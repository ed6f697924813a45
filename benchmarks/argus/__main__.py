"""`python -m benchmarks.argus`. It exits with 1 if a target is missed."""

import argparse
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

from benchmarks.argus.world import World, by_argus, by_before_and_after

MOST_FLUKES = 0.03
FEWEST_GAINS = 0.90


def main() -> int:
    parser = argparse.ArgumentParser(description="How often argus keeps a useless change, and a useful one.")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument(
        "--metric", default="latency_mean", choices=["latency_mean", "latency_p50", "latency_p95"]
    )
    parser.add_argument("--gain", type=int, nargs="+", default=[0, 20], choices=[0, 20], help="in percent")
    parser.add_argument("--drift", type=int, nargs="+", default=[-30, 30], help="in percent")
    parser.add_argument("--processes", type=int, help="by default one for each CPU")
    options = parser.parse_args()
    print(
        "| True gain | Drift | argus keeps | With min_delta_pct 0 | Interval holds the truth "
        "| Samples a trial | Before-and-after keeps | With a z-test |\n" + "|---" * 8 + "|"
    )
    missed = False
    with ProcessPoolExecutor(options.processes) as pool:
        for gain, drift in itertools.product(options.gain, options.drift):
            worlds = [World(seed, gain / 100, drift / 100) for seed in range(options.seeds)]
            kept, effects = zip(*pool.map(by_argus, worlds, itertools.repeat(options.metric)), strict=True)
            plain, tested = zip(*map(by_before_and_after, worlds), strict=True)
            proven = fmean(effect.high_pct < 0 for effect in effects)
            covered = fmean(effect.low_pct <= -gain <= effect.high_pct for effect in effects)
            print(
                f"| {gain}% | {drift:+}% | {fmean(kept):.1%} | {proven:.1%} | {covered:.1%} "
                f"| {fmean(effect.samples for effect in effects):,.0f} "
                f"| {fmean(plain):.1%} | {fmean(tested):.1%} |",
                flush=True,
            )
            missed |= fmean(kept) < FEWEST_GAINS if gain else fmean(kept) > MOST_FLUKES
    print(
        f"Targets: at most {MOST_FLUKES:.0%} with no gain, at least {FEWEST_GAINS:.0%} with one.",
        "Missed." if missed else "Met.",
    )
    return missed


if __name__ == "__main__":
    sys.exit(main())
