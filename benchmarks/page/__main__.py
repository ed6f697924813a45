"""`python -m benchmarks.page`. Exits 1 if a page takes a second, or if an open page costs 5% of the hops."""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio

from benchmarks.page.ledgers import build_busy, build_quiet
from benchmarks.page.measure import Speed, Timing, page_times, speeds

MOST_SECONDS = 1.0
MOST_COST = 0.05


def ledgers_in(folder: Path, hops: int, scratch: Path) -> dict[str, Path]:
    """Build the ledgers that are missing. Each gets its final name only when it is complete."""
    busy, quiet = (folder / f"{name}-{hops}.db" for name in ("busy", "quiet"))
    if not busy.exists():
        anyio.run(build_busy, scratch / "new-busy.db", hops)
        shutil.move(scratch / "new-busy.db", busy)
    if not quiet.exists():
        build_quiet(scratch / "new-quiet.db", busy)
        shutil.move(scratch / "new-quiet.db", quiet)
    return {"busy": busy, "quiet": quiet}


def _described(x: Timing) -> str:
    facts = [f"{x.median * 1000:,.0f} ms (at most {x.longest * 1000:,.0f})"]
    facts += [f"{x.found} found"] * (x.found is not None) + ["ran out of time"] * x.ran_out
    return ", ".join(facts + [f"STATUS {x.status}"] * (x.status != 200))


def report_times(by_ledger: Mapping[str, Mapping[str, Timing]]) -> list[str]:
    """Print the table, and return the targets that were missed."""
    print(f"| Page | {' | '.join(f'{x} ledger' for x in by_ledger)} |\n|---|{'---|' * len(by_ledger)}")
    for page in next(iter(by_ledger.values())):
        print(f"| {page} | {' | '.join(_described(x[page]) for x in by_ledger.values())} |", flush=True)
    return [
        f"{page} ({ledger})"
        for ledger, timings in by_ledger.items()
        for page, x in timings.items()
        if x.longest >= MOST_SECONDS or x.status != 200
    ]


def _spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"


def report_cost(address: str, pairs: Sequence[tuple[Speed, Speed]]) -> list[str]:
    by_clock = [with_page.by_clock / without.by_clock for without, with_page in pairs]
    by_cpu = [with_page.by_cpu / without.by_cpu for without, with_page in pairs]
    usual = statistics.median(without.by_clock for without, _ in pairs)
    print(f"| `{address}` | {usual:,.0f} | {_spread(by_clock)} | {_spread(by_cpu)} |", flush=True)
    return [f"the cost of {address}"] if 1 - statistics.median(by_clock) >= MOST_COST else []


def main(arguments: Sequence[str] | None = None) -> list[str]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hops", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the ledgers here, and use them again")
    parser.add_argument("--rounds", type=int, default=7, help="of measuring the cost; 0 leaves that out")
    parser.add_argument("--seconds", type=float, default=4, help="of each half of a round")
    parser.add_argument("--open", nargs="+", default=["/", "/?cell=/stock"], metavar="ADDRESS")
    options = parser.parse_args(arguments)
    if options.hops < 100:
        parser.error("--hops is at least 100")
    (parent := options.keep or Path("build")).mkdir(parents=True, exist_ok=True)  # /tmp may be in memory.
    with tempfile.TemporaryDirectory(dir=parent) as name:
        scratch = Path(name)
        ledgers = ledgers_in(options.keep or scratch, options.hops, scratch)

        def copy_of(ledger: str) -> Path:
            """A colony adds to the file that it runs on."""
            return shutil.copyfile(ledgers[ledger], Path(tempfile.mkdtemp(dir=scratch), "colony.db"))

        print(f"{options.hops:,} hops. The quiet ledger is the busy one, split to one hop a segment.\n")
        missed = report_times({x: anyio.run(page_times, copy_of(x)) for x in ledgers})
        if options.rounds:
            print("\n| Open page | Hops a second without it | With it, as a ratio | The same by CPU time |")
            print("|---|---|---|---|")
            for address in options.open:
                pairs = anyio.run(speeds, copy_of("busy"), address, options.rounds, options.seconds)
                missed += report_cost(address, pairs)
    return missed


if __name__ == "__main__":
    misses = main()
    sys.exit(f"missed: {'; '.join(misses)}" if misses else 0)
