"""`python -m benchmarks.argus`: how often a trial's verdict is correct. Exits 1 if a target is missed."""

import argparse
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, median

from msgspec.structs import replace

from benchmarks.argus.simulated_traffic import SimulatedVerdict, World, by_argus, by_rules

Target = Callable[[Sequence[SimulatedVerdict]], bool]
ABSOLUTE, RELATIVE = "score.correct >= 0.9", "score.correct >= 0.98 * baseline"


def _share(endings: Sequence[SimulatedVerdict], reason: str) -> float:
    return fmean(ending.reason == reason for ending in endings)


def _seldom_kept(endings: Sequence[SimulatedVerdict]) -> bool:
    return _share(endings, "improved") <= 0.01


def _mostly_kept(endings: Sequence[SimulatedVerdict]) -> bool:
    return _share(endings, "improved") >= 0.9


def _reverted_early(endings: Sequence[SimulatedVerdict]) -> bool:
    return all(ending.reason != "improved" and ending.windows <= 1 / 3 for ending in endings)


ROWS: list[tuple[str, World, Target | None]] = [
    ("3 points below", World(ABSOLUTE, 0.93, 0.87, 0.2), _seldom_kept),
    ("3 points above", World(ABSOLUTE, 0.93, 0.93, 0.2), _mostly_kept),
    ("Useless", World(ABSOLUTE, 0.93, 0.93, 0), _seldom_kept),
    ("Doubles latency", World(ABSOLUTE, 0.93, 0.93, -1), _reverted_early),
    ("3 points below", World(RELATIVE, 0.95, 0.901, 0.2), _seldom_kept),
    ("3 points above", World(RELATIVE, 0.95, 0.961, 0.2), _mostly_kept),
    ("At the limit", World(ABSOLUTE, 0.93, 0.9, 0.2), None),
    ("At the limit", World(RELATIVE, 0.95, 0.931, 0.2), None),
    ("Quality unchanged", World(RELATIVE, 0.95, 0.95, 0.2), None),
    ("Quality falls", World(RELATIVE, 0.99, 0.91, 0.2), _seldom_kept),
    ("3 points above", World(ABSOLUTE, 0.93, 0.93, 0.2, turns=500), None),
    ("2 points above", World(ABSOLUTE, 0.93, 0.92, 0.2, turns=4000), None),
    ("5 points below", World(ABSOLUTE, 0.93, 0.85, 0.5, turns=120), _seldom_kept),
    ("Doubles latency", World(ABSOLUTE, 0.93, 0.93, -1, turns=240), None),
]


def main() -> int:
    parser = argparse.ArgumentParser(description="How often argus keeps a good change, and a bad one.")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--rows", type=int, nargs="+", choices=range(1, len(ROWS) + 1), metavar="N")
    parser.add_argument("--hive", action="store_true", help="run the whole hive, which is far slower")
    parser.add_argument("--processes", type=int, help="by default one for each CPU")
    options = parser.parse_args()
    print(
        "| Change | Gate | Quality | Latency | Turns a window | Kept | Gate broke | Undecided "
        "| Windows: median, longest |\n" + "|---" * 9 + "|"
    )
    missed = False
    with ProcessPoolExecutor(options.processes) as pool:
        for name, world, target in [ROWS[number - 1] for number in options.rows] if options.rows else ROWS:
            worlds = [replace(world, seed=seed) for seed in range(options.seeds)]
            endings = list(pool.map(by_argus if options.hive else by_rules, worlds))
            shares = (f"{_share(endings, x):.1%}" for x in ("improved", "quality_gate", "gate_undecided"))
            windows = [ending.windows for ending in endings]
            misses = bool(target and not target(endings))
            print(
                f"| {name} | `{world.gate.removeprefix('score.correct ')}` | {world.old} to {world.new} "
                f"| {-world.gain or 0:+.0%} | {world.turns:,} | {' | '.join(shares)} "
                f"| {median(windows):.2f}, {max(windows):.2f} |{' missed' * misses}",
                flush=True,
            )
            missed |= misses
    print("A target is missed." if missed else "Every target is met.")
    return missed


if __name__ == "__main__":
    sys.exit(main())
