"""What the watch costs: the speed of `scan` against drain3's, its memory on a huge log, and an idle watch."""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

COLONY = [sys.executable, "-m", "colony.cli"]
# On whole lines, with its defaults or with masks for numbers, as is usual. It pins old libraries,
# so it runs in an environment of its own.
_DRAIN = """
import sys
from drain3 import TemplateMiner
from drain3.template_miner_config import TemplateMinerConfig
from drain3.masking import MaskingInstruction
config = TemplateMinerConfig()
if sys.argv[2] == "masks":
    masks = {"IP": r"\\b\\d{1,3}(\\.\\d{1,3}){3}\\b", "HEX": r"\\b0x[0-9a-fA-F]+\\b", "NUM": r"\\b\\d+\\b"}
    config.masking_instructions = [MaskingInstruction(pattern, name) for name, pattern in masks.items()]
miner = TemplateMiner(config=config)
for line in open(sys.argv[1], errors="replace"):
    miner.add_log_message(line)
"""


def copies(sample: Path) -> Iterator[str]:
    """Yield the sample again and again, with other digits in its numbers. Its kinds of line stay the same."""
    rng, lines = random.Random(0), sample.read_text(errors="replace").splitlines()
    parts = [(line[:32], re.split(r"(\d{3,})", line[32:])) for line in lines]
    while True:
        digits = str.maketrans("0123456789", "".join(rng.sample("0123456789", 10)))
        yield "".join(
            head + "".join(x.translate(digits) if place % 2 else x for place, x in enumerate(rest)) + "\n"
            for head, rest in parts
        )


def _seconds(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def speed(samples: list[Path], drain: Path | None, log: Path) -> None:
    print("| Log | scan, lines a second | drain3 (our lead) | drain3 with masks |\n|---|---|---|---|")
    for sample in samples:
        lines = 0
        with log.open("w") as file:
            for text in copies(sample):
                file.write(text)
                if (lines := lines + text.count("\n")) >= 200_000:
                    break
        peers = [(drain, "-c", _DRAIN, log, how) for how in ("defaults", "masks")] if drain else []
        runs = [[_seconds(*command) for command in ((*COLONY, "scan", log), *peers)] for _ in range(3)]
        ours, *theirs = map(median, zip(*runs, strict=True))
        others = "".join(f" {lines / each:,.0f} ({each / ours:.1f}x) |" for each in theirs)
        print(f"| {sample.stem} | {lines / ours:,.0f} |{others}", flush=True)


def memory(samples: list[Path], log: Path, size: float) -> None:
    """The samples in turn, with lines of random words among them, so that new templates never stop coming."""
    rng, sources = random.Random(0), [copies(sample) for sample in samples]
    texts = [next(source) for source in sources for _ in range(20)]
    with log.open("w") as file:
        while file.tell() < size:
            file.write(rng.choice(texts))
            file.writelines(
                f"{' '.join(''.join(rng.choices('abcdefgh', k=6)) for _ in range(5))}\n" for _ in range(20)
            )
    seen = []
    with subprocess.Popen([*COLONY, "scan", str(log)], stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            seen.append(psutil.Process(child.pid).memory_info().rss / 1e6)
            time.sleep(0.5)
    peaks = ", ".join(f"{max(seen[: len(seen) * part // 4 + 1]):.0f}" for part in (1, 2, 3, 4))
    print(f"{log.stat().st_size / 1e9:.1f} GB, exit status {child.returncode}; peak MB by quarter: {peaks}")


def idle(sample: Path, folder: Path, seconds: float) -> None:
    (folder / "app.log").write_bytes(sample.read_bytes())
    (folder / "colony.toml").write_text('template = "watch"\n[params.logs]\npaths = ["app.log"]\n')
    with subprocess.Popen([*COLONY, "run", "colony.toml"], cwd=folder, stdout=subprocess.DEVNULL) as child:
        try:
            time.sleep(20)
            processes = [watch := psutil.Process(child.pid), *watch.children()]
            before = sum(sum(each.cpu_times()[:4]) for each in processes)
            time.sleep(seconds)
            share = (sum(sum(each.cpu_times()[:4]) for each in processes) - before) / seconds
            sizes = ", ".join(f"{each.name()} {each.memory_info().rss / 1e6:.0f} MB" for each in processes)
        finally:
            child.terminate()
    print(f"Idle for {seconds:g} s: {share:.2%} of a core; {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "memory", "idle"))
    parser.add_argument("samples", type=Path, nargs="+", help="logs to repeat")
    parser.add_argument("--drain3", type=Path, metavar="PYTHON", help="an interpreter that has drain3")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "speed":
            speed(options.samples, options.drain3, Path(folder, "speed.log"))
        elif options.what == "memory":
            memory(options.samples, Path(folder, "huge.log"), 2e9)
        else:
            idle(options.samples[0], Path(folder), 300)


if __name__ == "__main__":
    main()
