"""Quality gates, such as `score.correct of /grader >= 0.98 * baseline and error_rate <= 1%`. No I/O."""

import math
import operator
import posixpath
import re
from itertools import combinations

from msgspec import Struct

from cells.argus.metrics import SCORE, metric_named

MAX_GATES = 8

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?(?:\s*%)?"
_GATE = re.compile(
    r"(?P<metric>[^\s<>=]+)(?:\s+of\s+(?P<cell>[^\s<>=]+))?\s*(?P<sign>[<>]=?)\s*"
    rf"(?:(?P<limit>[-+]?{_NUMBER})"
    rf"|(?:(?P<before>{_NUMBER})\s*\*\s*(?i:baseline)|(?i:baseline)(?:\s*\*\s*(?P<after>{_NUMBER}))?)"
    rf"\s*(?P<offset>[-+]\s*{_NUMBER})?)"
)


class GateCondition(Struct, frozen=True):
    """One condition of a quality gate. Its limit is `factor` times the old value's metric, plus `offset`."""

    metric: str
    cell: str | None
    """The cell that is measured. None means the cell on trial."""
    sign: str
    offset: float
    factor: float = 0.0

    @property
    def is_floor(self) -> bool:
        return self.sign.startswith(">")

    def limit(self, baseline: float) -> float:
        return self.factor * baseline + self.offset if self.factor else self.offset

    def holds(self, value: float, baseline: float = 0.0) -> bool:
        return bool(_COMPARISONS[self.sign](value, self.limit(baseline)))

    def __str__(self) -> str:
        limit = f"{self.offset:g}"
        if self.factor:
            limit = "baseline" if self.factor == 1 else f"{self.factor:g} * baseline"
            limit += f" {'-' if self.offset < 0 else '+'} {abs(self.offset):g}" if self.offset else ""
        return f"{self.metric}{f' of {self.cell}' if self.cell else ''} {self.sign} {limit}"


def parse_gates(text: str) -> list[GateCondition]:
    """Return the conditions of a `quality_gate`, or raise `ValueError`."""
    gates = [_parse(part) for part in re.split(r"(?i)\s+and\s+", text.strip()) if part]
    if len(gates) > MAX_GATES:
        raise ValueError(f"a gate may have at most {MAX_GATES} conditions")
    for one, other in combinations(gates, 2):
        edges = _with_adjacent_floats(one.limit(1)) + _with_adjacent_floats(other.limit(1))
        alike = one.factor == other.factor or (
            one.factor and other.factor and one.offset == other.offset == 0
        )
        same = alike and (one.metric, one.cell) == (other.metric, other.cell)
        if same and not any(one.holds(value, 1) and other.holds(value, 1) for value in edges):
            raise ValueError(f"{one} and {other} can never both hold; drop one of them")
    return gates


def resolve(path: str, scope: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(scope, path)).lstrip("/")


def resolve_paths(text: str, scope: str) -> str:
    """Return a `metric` or a `quality_gate` with absolute cell paths."""
    return re.sub(r"(\sof\s+)([^\s<>=]+)", lambda found: found[1] + resolve(found[2], scope), text)


def _with_adjacent_floats(limit: float) -> list[float]:
    return [math.nextafter(limit, -math.inf), limit, math.nextafter(limit, math.inf)]


def _number(text: str) -> float:
    return float(re.sub(r"[\s%]", "", text)) / (100 if text.endswith("%") else 1)


def _parse(text: str) -> GateCondition:
    if not (found := _GATE.fullmatch(text)):
        raise ValueError(
            f"{text!r:.80} is not a condition; write a metric, a comparison and a limit, "
            "as in 'error_rate <= 1%' or 'score.correct of /grader >= 0.98 * baseline'"
        )
    metric, offset = metric_named(found["metric"]), found["limit"] or found["offset"] or "0"
    factor = 0.0 if found["limit"] else _number(found["before"] or found["after"] or "1")
    gate = GateCondition(found["metric"], found["cell"], found["sign"], _number(offset), factor)
    if found["offset"] and offset.endswith("%") and metric.highest != 1 and not gate.metric.startswith(SCORE):
        raise ValueError(
            f"{gate.metric} is not a share, so a percentage cannot be added to it; "
            f"write '{factor + gate.offset:g} * baseline', or add a plain number"
        )
    baselines = metric.lowest, metric.highest
    outcomes = {gate.holds(value, baseline) for value in baselines for baseline in (*baselines, 1)}
    if len(outcomes) == 1:
        span = "is from 0 to 1; write a share as 0.05 or 5%"
        if metric.highest != 1:
            span = "is never negative; raise the limit"
        raise ValueError(
            f"{gate} can never {'fail' if True in outcomes else 'hold'}, since {gate.metric} {span}"
        )
    return gate
