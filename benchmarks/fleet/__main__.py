"""python -m benchmarks.fleet [--rounds 3] [--messages 20000] [--asks 300] [--bytes 200]"""

import argparse
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from types import ModuleType

import anyio

from benchmarks.fleet import bare_jetstream, bridged, metrics_scraping

CONTENDERS = {
    "bare JetStream": (bare_jetstream, 0),
    "bridge, 1 peer": (bridged, 0),
    "bridge, 99 peers": (bridged, 98),
}


@contextmanager
def nats_server(folder: Path) -> Iterator[str]:
    program = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        sys.exit("this benchmark needs nats-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = program, "--jetstream", "--store_dir", folder, "--addr", "127.0.0.1", "--port", str(port)
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            if not any(b"Server is ready" in line for line in server.stderr or ()):
                sys.exit("nats-server did not start")
            yield f"nats://127.0.0.1:{port}"
        finally:
            server.kill()


def measure_link(
    contender: ModuleType, absent: int, options: argparse.Namespace
) -> tuple[float, float, float]:
    """Return messages a second, and the median and 99th percentile of a round trip in milliseconds."""
    with tempfile.TemporaryDirectory(dir=options.folder) as name, nats_server(Path(name)) as url:
        where = url, Path(name), absent
        far = multiprocessing.get_context("spawn").Process(target=anyio.run, args=(contender.far, *where))
        far.start()
        try:
            time.sleep(2)
            took, trips = anyio.run(
                contender.near, *where, b"x" * options.bytes, options.messages, options.asks
            )
        finally:
            far.kill()
            far.join()
    return options.messages / took, median(trips) * 1000, quantiles(trips, n=100)[98] * 1000


def ring(scraped: bool, folder: Path) -> float:
    with tempfile.TemporaryDirectory(dir=folder) as name:
        return anyio.run(metrics_scraping.turns_a_second, Path(name), scraped)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"rounds": 3, "messages": 20_000, "asks": 300, "bytes": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument(
        "--folder", type=Path, help="On the disk to measure. The default is the temporary one."
    )
    options = parser.parse_args()
    print(f"load average before: {os.getloadavg()[0]:.1f}; medians of {options.rounds} rounds, taken in turn")

    rounds = [[measure_link(*each, options) for each in CONTENDERS.values()] for _ in range(options.rounds)]
    medians = [[*map(median, zip(*runs, strict=True))] for runs in zip(*rounds, strict=True)]
    for name, (rate, p50, p99) in zip(CONTENDERS, medians, strict=True):
        print(
            f"{name:<17} {rate:>8,.0f} messages/s ({rate / medians[0][0]:.2f} of bare)   "
            f"round trip {p50:.1f} ms ({p50 / medians[0][1]:.1f} times bare), p99 {p99:.1f} ms"
        )
    pairs = [(ring(False, options.folder), ring(True, options.folder)) for _ in range(options.rounds)]
    alone, scraped = map(median, zip(*pairs, strict=True))
    print(f"ring: {alone:,.0f} turns/s alone, {scraped:,.0f} scraped each second ({scraped / alone:.2f})")


if __name__ == "__main__":
    main()
