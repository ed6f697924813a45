"""What the benchmarks share: a process for each measurement, and a line for each target."""

import multiprocessing
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import anyio

R = TypeVar("R")
Ts = TypeVarTuple("Ts")


@dataclass(frozen=True)
class Bench:
    path: Path
    threads: int
    repeats: int
    on_gpu: bool
    server: Path | None


def apart(function: Callable[[*Ts], Awaitable[R]], *arguments: *Ts) -> R:
    """Run it in a new process, which has no other contender's thread pool or freed memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(anyio.run, function, *arguments).result()  # type: ignore[arg-type]


def verdict(what: str, figure: str, target: str, met: bool) -> bool:
    print(f"  {'met   ' if met else 'MISSED'} {what}: {figure} (target: {target})", flush=True)
    return met


def at_least(what: str, ratio: float, least: float) -> bool:
    return verdict(what, f"{ratio:.2f} times", f"at least {least:g}", ratio >= least)


def within(what: str, found: int, planned: int, share: float) -> bool:
    error = found / planned - 1
    figure = f"{found / 2**20:,.1f} MiB against a plan of {planned / 2**20:,.1f}, {error:+.2%}"
    return verdict(what, figure, f"within {share:.0%}", abs(error) <= share)
