"""The cell that runs check commands with the exit codes and output of Nagios plugins."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct, field

from cells import host
from cells.alerts.messages import Check, SourceReading
from cells.alerts.redaction import redact
from cells.text import one_line, uncoloured
from cells.watch.sources.probe import CheckSeverity, Kept, Name, PollingSource, Sensor
from colony import seconds

MAX_SECONDS = 90.0
_OUTPUT_BYTES = 8192
_STATES = "OK", "WARNING", "CRITICAL"

Arguments = Annotated[list[str], Meta(min_length=1, max_length=200)]


class Plugin(Struct, frozen=True, forbid_unknown_fields=True):
    command: Arguments
    timeout: str = "30s"
    patience: Annotated[int, Meta(ge=1, le=1000)] = 1
    """How many runs in a row must fail. Some plugins, such as check_log, report a fault only once."""
    severity: CheckSeverity | None = None
    """None means that the exit status decides."""

    def __post_init__(self) -> None:
        if not 0 < seconds(self.timeout) <= MAX_SECONDS:
            raise ValueError(f"timeout is {self.timeout}; it must be above 0 and at most {MAX_SECONDS:g}s")


class Commands(PollingSource):
    """Runs commands whose exit status says OK (0), WARNING (1), CRITICAL (2) or UNKNOWN (3)."""

    checks: Annotated[dict[Name, Arguments | Plugin], Meta(max_length=100)] = field(default_factory=dict)

    longest_look = MAX_SECONDS + 5

    def plugins(self) -> dict[str, Plugin]:
        return {name: Plugin(each) if isinstance(each, list) else each for name, each in self.checks.items()}

    def sensors(self) -> Mapping[str, Sensor]:
        return {f"command:{name}": partial(_look, name, each) for name, each in self.plugins().items()}


async def _look(name: str, plugin: Plugin, source: str, kept: Kept, now: float) -> SourceReading:
    ran = await host.execute(plugin.command, seconds(plugin.timeout), _OUTPUT_BYTES)
    # The first line is the result. Performance data follows a "|".
    lines = uncoloured(ran.output.decode(errors="replace")).splitlines()
    first = next(filter(None, (redact(line).partition("|")[0].strip() for line in lines)), "")
    output = one_line(first or redact(ran.complaint), 250)
    if ran.status not in (0, 1, 2):
        return SourceReading(source, f"{plugin.command[0]} {ran.ending}{': ' * bool(output)}{output}")
    summary = f"{name}: {output or f'{_STATES[ran.status]}, with no output'}"
    severity = plugin.severity or ("critical" if ran.status == 2 else "warning")
    return SourceReading(
        source, None, [Check("command", name, ran.status != 0, summary, severity, plugin.patience)]
    )
