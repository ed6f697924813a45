"""Quality gates, such as `score.correct of /grader >= 0.8 and error_rate <= 1%`. No I/O."""

import math
import operator
import posixpath
import re
from itertools import combinations

from msgspec import Struct

from cells.argus.metrics import metric_named

MAX_GATES = 8

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_GATE = re.compile(
    r"(?P<metric>[^\s<>=]+)(?:\s+of\s+(?P<cell>[^\s<>=]+))?\s*(?P<sign>[<>]=?)\s*"
    r"(?P<limit>[-+]?(?:[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?)\s*(?P<percent>%?)"
)


class Gate(Struct, frozen=True):
    metric: str
    cell: str | None
    """Whose metric it is. None is the cell on trial."""
    sign: str
    limit: float

    def holds(self, value: float) -> bool:
        return bool(_COMPARISONS[self.sign](value, self.limit))

    def __str__(self) -> str:
        return f"{self.metric}{f' of {self.cell}' if self.cell else ''} {self.sign} {self.limit:g}"


def parse_gates(text: str) -> list[Gate]:
    """Return the conditions of a `quality_gate`, or raise `ValueError`."""
    gates = [_parse(part) for part in re.split(r"(?i)\s+and\s+", text.strip()) if part]
    if len(gates) > MAX_GATES:
        raise ValueError(f"a gate may have at most {MAX_GATES} conditions")
    for one, other in combinations(gates, 2):
        edges = _about(one.limit) + _about(other.limit)
        same = (one.metric, one.cell) == (other.metric, other.cell)
        if same and not any(one.holds(value) and other.holds(value) for value in edges):
            raise ValueError(f"{one} and {other} can never both hold; drop one of them")
    return gates


def resolve(path: str, scope: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(scope, path)).lstrip("/")


def resolve_gates(text: str, scope: str) -> str:
    """Return a `quality_gate` with its cells' paths in full."""
    return re.sub(r"(\sof\s+)([^\s<>=]+)", lambda found: found[1] + resolve(found[2], scope), text)


def _about(limit: float) -> list[float]:
    return [math.nextafter(limit, -math.inf), limit, math.nextafter(limit, math.inf)]


def _parse(text: str) -> Gate:
    if not (found := _GATE.fullmatch(text)):
        raise ValueError(
            f"{text!r:.80} is no condition; write a metric, a comparison and a number, "
            "as in 'error_rate <= 1%' or 'score.correct of /grader >= 0.8'"
        )
    limit = float(found["limit"]) / (100 if found["percent"] else 1)
    gate = Gate(found["metric"], found["cell"], found["sign"], limit)
    metric = metric_named(gate.metric)
    if gate.holds(metric.lowest) == gate.holds(metric.highest):
        fate = "fail" if gate.holds(metric.lowest) else "hold"
        span = "is from 0 to 1; write a share as 0.05 or 5%"
        if metric.highest != 1:
            span = "is never negative; raise the limit"
        raise ValueError(f"{gate} can never {fate}, since {gate.metric} {span}")
    return gate
