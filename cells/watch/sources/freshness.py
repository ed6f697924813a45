"""The cell that checks that files, such as backups, keep changing."""

import glob
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

from cells.alerts.messages import Check, SourceReading
from cells.text import span
from cells.watch.sources.probe import CheckSeverity, Kept, Name, PollingSource, Sensor, threaded
from colony import seconds


class FreshnessCheck(Struct, frozen=True, forbid_unknown_fields=True):
    every: str
    severity: CheckSeverity = "warning"


class Freshness(PollingSource):
    """Checks that files keep changing."""

    files: Annotated[dict[Name, str | FreshnessCheck], Meta(max_length=100)] = field(default_factory=dict)
    """Each path or glob, with how often it must change. For a glob, the newest file counts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sensors()

    def all_files(self) -> dict[str, FreshnessCheck]:
        return {
            path: FreshnessCheck(each) if isinstance(each, str) else each for path, each in self.files.items()
        }

    def sensors(self) -> Mapping[str, Sensor]:
        return {
            f"fresh:{path}": threaded(partial(_look, path, seconds(each.every)), each.severity)
            for path, each in self.all_files().items()
        }


def _look(pattern: str, limit: float, source: str, kept: Kept, now: float) -> SourceReading:
    path = Path(pattern).expanduser()
    paths = [path] if path.exists() else map(Path, glob.iglob(str(path), recursive=True))  # noqa: PTH207
    changed = max((each.stat().st_mtime for each in paths if each.exists()), default=None)
    if changed is None:
        return SourceReading(source, "there is no such file")
    if changed > now + 3600:
        return SourceReading(source, f"its modification time is {span(changed - now)} in the future")
    summary = f"{pattern} last changed {span(max(now - changed, 0))} ago, and must change every {span(limit)}"
    return SourceReading(source, None, [Check("stale", pattern, now - changed > limit, summary)])
