"""Shared by all self-tests: copy a monitor with other params, and word the result."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar, cast

import msgspec

from cells.selftests.stage import HORIZON, Stage
from cells.words import span

Verdict = tuple[str, str]
Verdicts = AsyncIterator[Verdict]
T = TypeVar("T")

WIRING = "it needs an edge to a gate, and the gate one to a sink that is on"


def twin_of(cell: T, **changes: Any) -> T:
    return cast("T", msgspec.structs.replace(cast("Any", cell), **changes))


def verdict(simulation: Stage, sink: str | None, failure: str, fix: str = WIRING) -> Verdict:
    if sink is None:
        return "fail", f"cannot trip: {failure} raised no alert in {span(HORIZON)}; {fix}"
    return "ok", f"{failure} reached {sink} after {span(simulation.clock.now - simulation.began)}"
