"""Seeded families of simulated cells, each with three params and a latency to lower.

Most are written in u = log2(value / best value). A cell starts at least 30% above its best latency.
"""

import itertools
import math
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from cells.argus.charter_schema import Rule, Value

GATE = 0.9
KEEPABLE_QUALITY = 0.93
"""The best setting is the best of those 3 points above the gate. A closer one is not reliably kept."""
LEAST_START = 1.3

Surface = Callable[[Mapping[str, Any]], Any]
"""A function of the settings. It takes arrays of numbers too."""

SIZE = Rule(param="size", min=8, max=4096)
RATE = Rule(param="rate", min=0.01, max=100)
DEPTH = Rule(param="depth", min=1, max=64, max_step=4)
MODEL = Rule(param="model", choices=["a", "b", "c", "d"])
NUMBERS = [SIZE, RATE, DEPTH]


class SimulatedCell(Struct, frozen=True):
    rules: list[Rule]
    start: dict[str, Value]
    latency: Surface
    best: float
    quality: Surface | None = None
    samples: int = 2400
    """The samples in a trial. It takes about this many to keep a change 3 points above the gate."""


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _centre(rng: random.Random) -> dict[str, float]:
    return {
        "size": round(_log_uniform(rng, 64, 512)),
        "rate": _log_uniform(rng, 0.2, 5),
        "depth": rng.randint(5, 12),
    }


def _start(rng: random.Random, centre: Mapping[str, float]) -> dict[str, Value]:
    """Each param is up to six times too large or too small, and `depth` up to three times."""
    size, rate = (centre[param] * 2 ** rng.uniform(-2.5, 2.5) for param in ("size", "rate"))
    depth = centre["depth"] * 2 ** rng.uniform(-1.5, 1.5)
    return {"size": round(size), "rate": round(rate, 3), "depth": round(depth)}


def _offsets(settings: Mapping[str, Any], centre: Mapping[str, float]) -> list[Any]:
    return [np.log2(settings[param] / value) for param, value in centre.items()]


def _curvatures(rng: random.Random) -> list[float]:
    return [_log_uniform(rng, 0.05, 0.5) for _ in NUMBERS]


def bowl(rng: random.Random, *, useless: bool = False, samples: int = 2400) -> SimulatedCell:
    centre, curvatures = _centre(rng), _curvatures(rng)
    if useless:
        curvatures[rng.randrange(3)] = 0

    def latency(settings: Mapping[str, Any]) -> Any:
        return 1 + sum(c * u**2 for c, u in zip(curvatures, _offsets(settings, centre), strict=True))

    return SimulatedCell(NUMBERS, _start(rng, centre), latency, 1, samples=samples)


def lopsided(rng: random.Random) -> SimulatedCell:
    """Each param trades a cost that rises with it against one that falls, with different exponents."""
    centre = _centre(rng)
    terms = [(_log_uniform(rng, 0.1, 0.6), rng.uniform(0.3, 2), rng.uniform(0.3, 2)) for _ in NUMBERS]

    def latency(settings: Mapping[str, Any]) -> Any:
        pairs = zip(terms, _offsets(settings, centre), strict=True)
        return 1 + sum(w * ((2 ** (a * u) - 1) / a + (2 ** (-b * u) - 1) / b) for (w, a, b), u in pairs)

    return SimulatedCell(NUMBERS, _start(rng, centre), latency, 1)


def interacting(rng: random.Random) -> SimulatedCell:
    """A bowl that is rotated at random, so that the best value of each param depends on the others."""
    centre, curvatures = _centre(rng), np.array([0.05, _log_uniform(rng, 0.05, 0.5), 0.5])
    rotation = np.linalg.qr([[rng.gauss(0, 1) for _ in NUMBERS] for _ in NUMBERS])[0]

    def latency(settings: Mapping[str, Any]) -> Any:
        return 1 + curvatures @ (rotation @ _offsets(settings, centre)) ** 2

    return SimulatedCell(NUMBERS, _start(rng, centre), latency, 1)


def categorical(rng: random.Random) -> SimulatedCell:
    """Four models, each with a speed and a best `size` of its own."""
    centre, (of_size, of_rate, _) = _centre(rng), _curvatures(rng)
    slowness = rng.sample([1.0, *(rng.uniform(1.1, 2) for _ in range(3))], 4)
    models = {
        name: (slow, rng.uniform(-0.5, 0.5)) for name, slow in zip(MODEL.choices, slowness, strict=True)
    }

    def latency(settings: Mapping[str, Any]) -> Any:
        slow, shift = models[settings["model"]]
        size, rate = (math.log2(settings[param] / centre[param]) for param in ("size", "rate"))
        return slow * (1 + of_size * (size - shift) ** 2 + of_rate * rate**2)

    start = _start(rng, centre) | {"model": rng.choice(MODEL.choices)}
    del start["depth"]
    return SimulatedCell([SIZE, RATE, MODEL], start, latency, 1)


def gate_on_one(rng: random.Random) -> SimulatedCell:
    """Latency falls with `size` until quality collapses, as with `max_tokens`. The others form a bowl."""
    centre, (_, of_rate, of_depth) = _centre(rng), _curvatures(rng)
    exponent, width = rng.uniform(0.4, 1), rng.uniform(0.1, 0.3)

    def latency(settings: Mapping[str, Any]) -> Any:
        size, rate, depth = _offsets(settings, centre)
        return 2 ** (exponent * size) * (1 + of_rate * rate**2 + of_depth * depth**2)

    def quality(settings: Mapping[str, Any]) -> Any:
        return 0.98 / (1 + (0.98 / KEEPABLE_QUALITY - 1) * np.exp(-_offsets(settings, centre)[0] / width))

    start = _start(rng, centre) | {"size": round(centre["size"] * 2 ** rng.uniform(0.5, 2.5))}
    return SimulatedCell(NUMBERS, start, latency, 1, quality)


def gate_on_all(rng: random.Random) -> SimulatedCell:
    """Raising any param adds quality and latency, so the best setting shares the gate's margin among them."""
    centre = _centre(rng)
    terms = [(rng.uniform(0.2, 1), rng.uniform(0.01, 0.03), rng.uniform(1, 2)) for _ in NUMBERS]

    def latency(settings: Mapping[str, Any]) -> Any:
        return 0.3 + sum(w * 2**u for (w, _, _), u in zip(terms, _offsets(settings, centre), strict=True))

    def quality(settings: Mapping[str, Any]) -> Any:
        pairs = zip(terms, _offsets(settings, centre), strict=True)
        return 0.99 * np.exp(-sum(loss * 2 ** (-k * u) for (_, loss, k), u in pairs))

    ratios = 2 ** np.linspace(-2, 2, 81)
    axes = np.ix_(np.round(centre["size"] * ratios), centre["rate"] * ratios, np.arange(1.0, 41))
    grid = dict(zip(centre, axes, strict=True))
    best = latency(grid)[quality(grid) >= KEEPABLE_QUALITY].min()
    size, rate, depth = (value * 2 ** rng.uniform(0, 2) for value in centre.values())
    start: dict[str, Value] = {"size": round(size), "rate": round(rate, 3), "depth": round(depth)}
    return SimulatedCell(NUMBERS, start, latency, float(best), quality)


FAMILIES: dict[str, Callable[[random.Random], SimulatedCell]] = {
    "bowl": bowl,
    "lopsided": lopsided,
    "interacting": interacting,
    "useless-param": lambda rng: bowl(rng, useless=True),
    "categorical": categorical,
    "gate-on-one": gate_on_one,
    "gate-on-all": gate_on_all,
    "little-traffic": lambda rng: bowl(rng, samples=1000),
}


def draw(family: str, seed: int) -> SimulatedCell:
    rng = random.Random(f"{family}/{seed}")
    return next(
        cell
        for cell in map(FAMILIES[family], itertools.repeat(rng))
        if cell.latency(cell.start) >= LEAST_START * cell.best
        and (cell.quality is None or cell.quality(cell.start) >= KEEPABLE_QUALITY)
    )
