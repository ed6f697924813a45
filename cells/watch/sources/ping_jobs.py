"""A job's schedule, and whether it has pinged in time. No I/O."""

import math
from zoneinfo import ZoneInfo

from cronsim import CronSimError
from msgspec import Struct

from cells.alerts.messages import Check
from cells.basic.cron import next_time
from cells.text import ago, moment, span
from cells.watch.sources.probe import CheckSeverity
from colony import seconds

_HOUR = 3600.0


class PingJob(Struct, frozen=True, forbid_unknown_fields=True):
    every: str | None = None
    cron: str | None = None
    timezone: str | None = None
    """For `cron`. The default is the machine's."""
    grace: str | None = None
    """How late a ping may be. None means an hour, or a tenth of `every` if that is less."""
    timeout: str | None = None
    """How long it may run after it has pinged `/start`."""
    severity: CheckSeverity = "warning"

    def __post_init__(self) -> None:
        if (self.every is None) == (self.cron is None):
            raise ValueError("a job needs either every or cron")
        if self.timezone is not None and self.cron is None:
            raise ValueError("timezone can only be set with cron")
        for length in self.every, self.grace, self.timeout:
            if length is not None:
                seconds(length)
        try:
            never = math.isinf(self.due(0))
        except CronSimError as error:
            raise ValueError(
                f"{self.cron!r} is not a cron schedule ({error}); try '30 2 * * mon-fri'"
            ) from None
        except (LookupError, OSError, ValueError):
            raise ValueError(f"{self.timezone!r} is not a time zone; write one like Europe/Berlin") from None
        if never:
            raise ValueError(f"the schedule {self.cron!r} matches no date")

    def due(self, last: float) -> float:
        if self.every is not None:
            return last + seconds(self.every)
        zone = None if self.timezone is None else ZoneInfo(self.timezone)
        return next_time(self.cron or "", zone, last) or math.inf

    def deadline(self, last: float) -> float:
        usual = _HOUR if self.every is None else min(_HOUR, seconds(self.every) / 10)
        return self.due(last) + (usual if self.grace is None else seconds(self.grace))


class PingHistory(Struct):
    last: float
    """When it last succeeded, or else when the watch began to wait for it."""
    succeeded: bool = False
    started: float | None = None
    """The earliest start since the last run ended."""
    failure: str | None = None
    """How its last run failed."""

    def note(self, status: int | None, output: str, now: float) -> None:
        """Record a ping. A status of None means a start."""
        if status is None:
            self.started = now if self.started is None else self.started
        elif status == 0:
            self.last, self.succeeded, self.started, self.failure = now, True, None, None
        else:
            self.started = None
            self.failure = f"failed with status {status} on {moment(now)}{': ' * bool(output)}{output}"

    def clamp(self, now: float) -> None:
        """Setting the clock back must not delay the deadline."""
        self.last = min(self.last, now)
        self.started = self.started and min(self.started, now)


def judge(name: str, job: PingJob, history: PingHistory, now: float) -> Check:
    last, started, failing = history.last, history.started, True
    seen = f"last pinged {ago(last, now)}" if history.succeeded else "has not pinged yet"
    if history.failure:
        summary = history.failure
    elif started is not None and job.timeout and now - started > seconds(job.timeout):
        summary = f"started {ago(started, now)} and has not ended; its timeout is {job.timeout}"
    elif now > job.deadline(last):
        summary = f"is {span(now - job.due(last))} late: it {seen}"
        summary += "" if started is None else f", apart from a start {ago(started, now)}"
    else:
        summary, failing = seen, False
    return Check("ping", name, failing, f"the job {name} {summary}", job.severity)
