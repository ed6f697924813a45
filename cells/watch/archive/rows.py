"""The archive's tables and their rows.

A *kind* of line is one wording of one of the sentinel's templates, from one program in one log of one host.
Hours and days are numbered from the epoch, by the times that the lines give.
"""

import zlib

from msgspec import Struct, field

from cells.alerts.messages import Observation
from cells.watch.messages import Lines
from cells.watch.reading.records import ParserState
from cells.watch.sentinel.templates import LogTemplate
from colony import Message, Table

HOUR, DAY = 3600, 86400
MAX_TEXT = 200
_LAST_TIME = 2.5e11  # Before the year 10000.


def bounded(at: float) -> float:
    """Return a time that has an hour and a date. NaN is the epoch."""
    return min(at, _LAST_TIME) if at > 0 else 0.0


def hour_of(at: float) -> int:
    return int(bounded(at) // HOUR)


def hour_key(hour: int, name: str = "") -> str:
    return f"{max(hour, 0):08d} {name}"


def name_of(*parts: str) -> str:
    return f"{zlib.crc32(' '.join(parts).encode()):08x}"


def key_of_hour(hour: int, host: str, kind: str = "") -> str:
    """The keys of one host in one hour are adjacent."""
    return hour_key(hour, name_of(host) + kind)


class ArchivedLine(Struct, array_like=True, gc=False):
    at: float
    number: int
    text: str
    file: str = ""
    """Only where it is not the log's name, as after a rotation."""


class KindHour(Struct, array_like=True):
    """One kind of line in one hour."""

    key: str
    log: str
    host: str
    level: int
    """The highest `Level` of its lines."""
    minutes: dict[int, int] = {}
    """How many came in each minute of the hour."""
    lines: list[ArchivedLine] = []
    """The first few, and the latest."""
    has_more: bool = False

    @property
    def number(self) -> int:
        return int(self.key[:8])

    @property
    def kind(self) -> str:
        return self.key[17:]

    def observe(self, line: ArchivedLine, note: str = "") -> Observation:
        return Observation(line.at, line.file or self.log, line.number, line.text, note[:MAX_TEXT], self.host)


class ExtraLines(Struct, array_like=True):
    """Further lines of a busy `KindHour`. They are deleted first."""

    key: str
    lines: list[ArchivedLine] = []


class DayStats(Struct, array_like=True, gc=False):
    """The values that a gauge, or a number in a line, had in one day."""

    count: int
    total: float
    low: float
    high: float

    @property
    def mean(self) -> float:
        return self.total / self.count


class KindHistory(Struct, array_like=True):
    """The history of one kind of line."""

    kind: str
    """Begins with the name of its template, and goes on with that of its wording."""
    source: str
    log: str
    host: str
    program: str
    """With its instance, as in `worker@3`. For a line of systemd about an instance, that unit."""
    latest: ArchivedLine
    level: int = 0
    frame: bool = False
    """It is indented, as the frames of a traceback are."""
    hours: dict[int, int] = {}
    numbers: dict[int, list[DayStats]] = {}
    """By day, the numbers in the first line of each hour."""
    filed: float = 0.0
    """When it was last written, on the clock of the state's `age`."""


class LogActivity(Struct, array_like=True):
    """When one host wrote to one log."""

    key: str
    log: str
    host: str
    first: float
    hours: dict[int, int] = {}
    boots: list[float] = []
    filed: float = 0.0


class ArchiveReadPosition(Struct, array_like=True):
    source: str
    place: ParserState = field(default_factory=ParserState)
    filed: float = 0.0


class ArchiveTemplatePage(Struct, array_like=True):
    key: str
    templates: list[LogTemplate] = []
    wordings: dict[int, dict[int, float]] = {}
    """For each template, its wordings and when each was last seen."""
    filed: float = 0.0


class GaugeHour(Struct, array_like=True):
    """The gauges of one source in one hour: the times and the values of each."""

    key: str
    source: str
    series: dict[str, tuple[list[float], list[float]]] = {}


class GaugeHistory(Struct, array_like=True):
    key: str
    source: str
    name: str
    at: float = 0.0
    value: float = 0.0
    days: dict[int, DayStats] = {}
    filed: float = 0.0


class ReportedAnomaly(Struct, array_like=True):
    """An anomaly that a patrol has reported."""

    key: str
    patrol: int = 0
    """The number of the last patrol that found it."""
    filed: float = 0.0


class RetentionBatch(Struct, array_like=True):
    """Rows of one table that were created together. Rows expire by arrival, not by their lines' times."""

    key: str
    filed: float
    table: str
    keys: list[str]


class Samples(Message):
    """Values of one source's gauges, each with its time and name, as from the rows of a table."""

    source: str
    values: list[tuple[float, str, float]]


class BufferedBatch(Struct, array_like=True):
    """A small batch that is buffered, and written later together with others."""

    number: int
    lines: Lines | None = None
    samples: Samples | None = None
    checks: list[tuple[str, ArchivedLine]] = []
    """The failing checks, each with its source."""


HOURS = Table("hours", KindHour, key="key")
MORE = Table("more", ExtraLines, key="key")
TRACKS = Table("tracks", KindHistory, key="kind")
LOGS = Table("logs", LogActivity, key="key")
READERS = Table("readers", ArchiveReadPosition, key="source")
PAGES = Table("pages", ArchiveTemplatePage, key="key")
GAUGE_HOURS = Table("gauge_hours", GaugeHour, key="key")
GAUGES = Table("gauges", GaugeHistory, key="key")
TOLD = Table("told", ReportedAnomaly, key="key")
ARRIVALS = Table("arrivals", RetentionBatch, key="key")
WAITING = Table("waiting", BufferedBatch, key="number")
