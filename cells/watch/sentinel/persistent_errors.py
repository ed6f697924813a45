"""Detecting persistent errors, which keep repeating or grow, and their recovery. No I/O.

Each kind of error has an `ErrorRun`. It is stored in the log's state and not with its templates, so that
`tick` needs no page of templates.
"""

from collections.abc import Iterator

from msgspec import Struct, field, structs

from cells.alerts.incident_keys import service_name
from cells.alerts.messages import Flag, Floor, Recovered, changed
from cells.text import span
from cells.watch.messages import Lines
from cells.watch.reading.access_log import is_about_a_request
from cells.watch.reading.lines import log_name
from cells.watch.reading.message_shapes import Level, mentions_error
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.error_ratio import web_key
from cells.watch.sentinel.flags import FlagDetails, flag_of, key_of
from cells.watch.sentinel.growing_counts import Growth
from cells.watch.sentinel.headlines import headline
from cells.watch.sentinel.line_features import LineFeatures
from cells.watch.sentinel.multiline import MultilineEvent
from cells.watch.sentinel.noise import is_noise
from cells.watch.sentinel.novelty import Novelty
from cells.watch.sentinel.persistent_error_thresholds import (
    DAY,
    HOUR,
    MINUTE,
    PACES,
    Streak,
    advance,
    reached,
)
from cells.watch.sentinel.repeat_limit import is_update_due
from cells.watch.sentinel.service_failures import Exits
from colony.words import counted

MAX_RUNS = 256
_CHECK_EVERY = PACES[0].step
_BOOT_GRACE = 5 * MINUTE
_NEW_FOR = 7 * DAY
_MIN_QUIET, _MAX_QUIET, _QUIET_IN_PAUSES = 15 * MINUTE, 3 * DAY, 12
_QUIET_IN_A_LIVE_LOG, _QUIET_IN_A_SILENT_LOG = 2 * HOUR, DAY


class FlaggedError(Struct):
    """A run that has been flagged."""

    key: str
    file: str
    record: LogRecord
    """The newest line."""
    event: MultilineEvent | None
    since: float
    lines_before: int
    quiet: float
    """How long the error must be absent to count as stopped."""
    lasting: bool
    """False for an error that only a client's request triggers, because its absence proves nothing."""
    grown: tuple[int, int] | None = None
    told: float = 0.0
    told_lines: int = 0
    alive: float = 0.0
    """When its program last wrote a line that is not an error."""
    in_doubt: bool = False
    """The gate was told that the error has paused, but that nothing shows that the fault is gone."""


class ErrorRun(Struct, omit_defaults=True):
    last: float
    level: Level
    """`PLAIN` for a line with no error word. Such a line is flagged only if an amount in it grows."""
    absent: float
    """For how long the log was read before it had this error."""
    looked: float
    lines: int = 0
    streaks: list[Streak] = []
    growth: Growth = field(default_factory=Growth)
    trouble: FlaggedError | None = None
    quiet: float = 0.0
    """The quiet time after which it last counted as stopped. If it returns, that was too short."""
    chronic: int = len(PACES)
    """The pace at which it may always have repeated. Only a faster pace is flagged."""


class ErrorRuns(Struct):
    runs: dict[str, ErrorRun] = {}
    began: float | None = None
    """The time of the log's first line."""
    booted: float | None = None


class PersistentErrors:
    def __init__(
        self, source: str, memory: ErrorRuns, exits: Exits, novelty: Novelty, closed: list[Recovered]
    ) -> None:
        """A warning that is evicted can never recover, so its end is added to `closed`."""
        self._closed = closed
        self._source = source
        self._memory = memory
        self._exits = exits
        self._novelty = novelty
        self.watched: dict[str, list[FlaggedError]] = {}
        """The flagged errors by program. `note_activity` must be given these programs' other lines."""
        self._flagged: list[tuple[str, ErrorRun, FlaggedError]] = []
        self._index()

    def note(
        self,
        record: LogRecord,
        features: LineFeatures,
        level: Level,
        event: MultilineEvent | None,
        lines: Lines,
        is_past: bool,
    ) -> Flag | None:
        """Count an error or a warning. Call it right after `Novelty.check` for the same line.

        A line that `is_past` is too old to be flagged. If the error continues, a later line will be.
        """
        template = self._novelty.known[features]
        at, name, booted = record.at, f"{template.name} {record.host}", self._memory.booted
        if booted is not None and 0 <= at - booted < _BOOT_GRACE:
            return None
        run = self._memory.runs.get(name)
        if run is None or (at - run.last > _NEW_FOR and not run.trouble):
            is_error = level == Level.ERROR or (event and event.traced) or mentions_error(record.message)
            absent = template.born - (self._memory.began or at)
            run = self._add(name, ErrorRun(at, level if is_error else Level.PLAIN, absent, at - HOUR))
        pause, run.last = at - run.last, at
        run.lines += 1
        is_due = not -_CHECK_EVERY < at - run.looked < _CHECK_EVERY
        if is_due:
            run.looked = at
        if trouble := run.trouble:
            trouble.record, trouble.event = record, event and _copy_event(event)
            trouble.file = lines.file or self._source
            if not is_due:
                return None
            trouble.quiet = min(
                max(trouble.quiet, _QUIET_IN_PAUSES * min(pause, trouble.quiet / 2)), _MAX_QUIET
            )
            trouble.grown = trouble.grown and (run.growth.note(record.message, at) or trouble.grown)
            needs_update = trouble.in_doubt or is_update_due(trouble.since, trouble.told, at)
            return self._flag(name, run, trouble) if needs_update else None
        if not is_due:
            return None
        if pause < -HOUR:  # The clock has been set back.
            run.streaks = []
        elif pause > PACES[-1].pause:
            run.streaks, run.growth, run.chronic = [], Growth(), len(PACES)
        pace = None
        if advance(run.streaks, at, pause, run.lines) and run.level != Level.PLAIN:
            is_new = at - template.born < _NEW_FOR or run.quiet > 0
            pace = reached(run.streaks, run.lines, run.level, is_new=is_new)
        grown = run.growth.note(record.message, at)
        if is_past or (not grown and (pace is None or pace >= run.chronic)):
            return None
        if is_noise(record):
            run.streaks, run.growth = [], Growth()
            return None
        return self._begin(name, run, record, event, lines, pace, grown)

    def boot(self, at: float) -> None:
        self._memory.booted = at

    def note_activity(self, record: LogRecord, file: str) -> None:
        for trouble in self.watched[record.program]:
            is_its_log = record.program or trouble.file == file or log_name(trouble.file) == log_name(file)
            if is_its_log and trouble.record.host == record.host:
                trouble.alive = record.at

    def may_have_ended(self, at: float) -> bool:
        return any(at - run.last >= trouble.quiet for _, run, trouble in self._flagged)

    def check_recovery(self, at: float, written: float) -> Iterator[Flag | Recovered]:
        """Yield the results for errors that have stopped by `at`. `written` is the time of the last line."""
        for name, run, trouble in self._flagged:
            if at - run.last < trouble.quiet:
                continue
            quiet = f"none for {span(at - run.last)}"
            if not self._has_stopped(run, trouble, at, written):
                if not trouble.in_doubt:
                    yield self._flag(name, run, trouble, f"; {quiet}, but no sign yet that it works")
                    trouble.in_doubt = True
                continue
            if run.lines > trouble.told_lines:
                yield self._flag(name, run, trouble)
            run.trouble, run.streaks, run.growth, run.quiet = None, [], Growth(), trouble.quiet
            self._index()
            if trouble.lasting:
                yield _recovery(name, trouble, at, f"has stopped ({quiet})")

    def flush(self, at: float) -> Iterator[Flag]:
        """Update the counts of errors that have paused."""
        for name, run, trouble in self._flagged:
            if run.lines > trouble.told_lines and at - run.last >= MINUTE:
                yield self._flag(name, run, trouble)

    def _begin(
        self,
        name: str,
        run: ErrorRun,
        record: LogRecord,
        event: MultilineEvent | None,
        lines: Lines,
        pace: int | None,
        grown: tuple[int, int] | None,
    ) -> Flag:
        streak, file = run.streaks[-1 if pace is None else pace], lines.file or self._source
        is_old = lines.backlog and streak.since < lines.at - DAY
        by_request = is_about_a_request(record.message)
        key = (
            web_key(self._source, record, file) if by_request else self._key(record, name, streak.since, file)
        )
        quiet = min(max(_MIN_QUIET, 2 * run.quiet, _QUIET_IN_PAUSES * streak.longest_pause), _MAX_QUIET)
        facts = streak.since, streak.lines_before, quiet, not by_request, grown
        trouble = FlaggedError(
            key, file, record, event and _copy_event(event), *facts, told_lines=streak.lines_before
        )
        if pace is not None and not grown and (is_old or (pace > 1 and run.absent < PACES[pace].pause)):
            run.chronic, trouble.lasting = pace, False
            is_sure = run.level == Level.ERROR and not is_old
            return self._flag(name, run, trouble, floor="alert" if is_sure else "digest")
        run.trouble = trouble
        self._index()
        return self._flag(name, run, trouble)

    def _has_stopped(self, run: ErrorRun, trouble: FlaggedError, at: float, written: float) -> bool:
        """Silence is not enough: a dead program, or a machine that is off, writes no errors either."""
        since = max(run.last, self._memory.booted or run.last)
        quiet = at - since
        if not trouble.lasting or (quiet >= trouble.quiet and trouble.alive >= since + trouble.quiet / 2):
            return True
        if (crashed := self._exits.troubles.get(trouble.key)) and not crashed.running:
            return False
        is_live = written >= since + quiet / 2
        return quiet >= max(trouble.quiet, _QUIET_IN_A_LIVE_LOG if is_live else _QUIET_IN_A_SILENT_LOG)

    def _key(self, record: LogRecord, name: str, since: float, file: str) -> str:
        """Where no service is named, errors that began together are one incident."""
        for other in self.watched.get(record.program, ()) if record.program != "systemd" else ():
            together = abs(other.since - since) <= MINUTE and other.lasting
            if together and (other.file, other.record.host) == (file, record.host):
                return other.key
        return key_of(self._source, record, _template_id(name))

    def _flag(
        self, name: str, run: ErrorRun, trouble: FlaggedError, more: str = "", floor: Floor = "alert"
    ) -> Flag:
        how = f"{counted(run.lines - trouble.lines_before, 'time')} in {span(abs(run.last - trouble.since))}"
        if trouble.grown:
            how = f"up from {trouble.grown[0]:,} to {trouble.grown[1]:,}; {how}"
        program = _program_name(trouble)
        summary = f"{program}: {_text(trouble)} ({how}{more})"
        claim = FlagDetails(
            "persistent_error", program, "warning", summary, floor, "", _fact(name), trouble.lasting
        )
        count = run.lines - trouble.told_lines
        trouble.told_lines, trouble.told, trouble.in_doubt = run.lines, run.last, False
        quotes = trouble.event.quotes() if trouble.event else None
        flag = flag_of(self._source, trouble.record, trouble.key, claim, quotes)
        return changed(flag, count=count, file="" if trouble.file == self._source else trouble.file)

    def _add(self, name: str, new: ErrorRun) -> ErrorRun:
        runs = self._memory.runs
        if len(runs) >= MAX_RUNS:
            # Evict errors that came only once before those that have repeated.
            priority = {
                x: (bool(run.trouble), any(y.times > 1 for y in run.streaks), run.last)
                for x, run in runs.items()
            }
            for evicted in sorted(runs, key=priority.__getitem__)[: MAX_RUNS // 4]:
                if (trouble := runs.pop(evicted).trouble) and trouble.lasting:
                    end = _recovery(evicted, trouble, new.last, "is no longer tracked (too many others)")
                    self._closed.append(changed(end, unproven=True))
            self._index()
        runs[name] = new
        return new

    def _index(self) -> None:
        self._flagged = [(name, run, run.trouble) for name, run in self._memory.runs.items() if run.trouble]
        self.watched.clear()
        for _, _, trouble in self._flagged:
            self.watched.setdefault(trouble.record.program, []).append(trouble)


def _recovery(name: str, trouble: FlaggedError, at: float, how: str) -> Recovered:
    host = f"{trouble.record.host}: " if trouble.record.host else ""
    summary = f"{host}{_program_name(trouble)}: this error {how}: {_text(trouble)}"
    return Recovered(trouble.key, at, summary, facts=[_fact(name)])


def _copy_event(event: MultilineEvent) -> MultilineEvent:
    return structs.replace(event, frames=list(event.frames), flag=None)


def _template_id(name: str) -> str:
    return f"{int(name.partition(' ')[0]):08x}"


def _fact(name: str) -> str:
    return f"persistent_error {_template_id(name)}"


def _program_name(trouble: FlaggedError) -> str:
    return service_name(trouble.record.program) or trouble.file.rpartition("/")[2]


def _text(trouble: FlaggedError) -> str:
    return headline(trouble.record.message)
