"""Shared by all self-tests: copy a monitor with other params, and word the result."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar, cast

import msgspec

from cells.selftests.simulation import HORIZON, SelftestSimulation
from cells.text import span

SelftestResult = tuple[str, str]
SelftestResults = AsyncIterator[SelftestResult]
T = TypeVar("T")

WIRING_HINT = "it needs an edge to a gate, and the gate one to a sink that is on"


def with_changed_fields(cell: T, **changes: Any) -> T:
    return cast("T", msgspec.structs.replace(cast("Any", cell), **changes))


def selftest_result(
    simulation: SelftestSimulation, sink: str | None, failure: str, fix: str = WIRING_HINT
) -> SelftestResult:
    if sink is None:
        return "fail", f"cannot trip: {failure} raised no alert in {span(HORIZON)}; {fix}"
    return "ok", f"{failure} reached {sink} after {span(simulation.clock.now - simulation.began)}"
