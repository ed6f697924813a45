"""Detecting crashes, crash loops and failed jobs of services and containers, and their recoveries. No I/O.

| Kind | Begins with | Ends with |
|---|---|---|
| `exit` | A daemon dies | It is started again |
| `job_failed` | A job fails, or a daemon fails to start | It runs successfully, or it starts |
| `crash_loop` | Repeated abnormal exits within an hour | It has been running for an hour |

A crash is flagged at once. If a restart follows, the gate gets the recovery before it sends anything.
"""

from collections.abc import Iterator

from msgspec import Struct, field

from cells.alerts.incident_keys import service_key
from cells.alerts.messages import Flag, Quote, Recovered
from cells.text import span
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.container_restarts import ContainerEvent, ContainerTracker
from cells.watch.sentinel.exit_grouping import Exit, same_exit
from cells.watch.sentinel.flags import FlagDetails, flag_of, quote
from cells.watch.sentinel.service_events import OOM, ServiceEvent
from cells.watch.sentinel.service_units import Unit, Units

WINDOW = 3600.0
STABLE_RUN_SECONDS = 300.0
"""How long a service must run to count as recovered, when a start alone is not enough."""
_LATE_START_SECONDS = 240.0
_FORGET_AFTER = 7 * 86400.0
_MAX_EXITS = 128
_MAX_EXITS_A_SERVICE = 10
_MAX_SERVICES = 256
_FACT = "failing"
"""The three kinds share one fact, so that a crash loop replaces the exit that began it."""


class FailingService(Struct):
    name: str
    source: str
    last: float
    """When it last failed, or was seen to start since."""
    looping: bool = False
    running: bool = False
    lasting: bool = False
    """The gate waits for a recovery, so this must not be forgotten."""
    on_trial: bool = False
    """A restart is not enough: it must run for a while to count as recovered."""


class Exits(Struct):
    recent: list[Exit] = []
    troubles: dict[str, FailingService] = {}
    units: Units = field(default_factory=Units)
    containers: ContainerTracker = field(default_factory=ContainerTracker)

    def note(self, source: str, record: LogRecord, ending: ServiceEvent) -> list[Flag | Recovered] | None:
        """Return None if the line's service cannot be identified."""
        if (name := self.units.find(record, ending)) is None:
            return None
        key = service_key(record.host, name)
        unit = self.units.get(key, name)
        if ending.event in ("exit", "clean_exit"):
            return list(self._exit(source, record, ending, unit))
        if ending.event == "gave_up":
            return [self._gave_up(source, record, key, unit)]
        trouble = self.troubles.get(key)
        # Another log may report an old start after this one has reported a later exit.
        if trouble and record.at < trouble.last and source != trouble.source:
            return []
        if (recovery_text := self._change(record, ending, key, unit, trouble)) and trouble:
            return [self._recover(key, record.at, recovery_text)]
        return []

    def note_container(self, source: str, record: LogRecord, event: ContainerEvent) -> list[Flag | Recovered]:
        key = service_key(record.host, event.name)
        ends = self.containers.note(record, event)
        if trouble := self.troubles.get(key):
            trouble.running, trouble.last = event.change == "started", record.at
        if not ends:
            return []
        self._record_failure(key, source, record.at, event.name, looping=True)
        code = f" (exit code {event.code})" if event.code else ""
        summary = (
            f"{event.name} keeps restarting: it ended {len(ends)} times in {span(ends[-1] - ends[0])}{code}"
        )
        return [_crash_loop(source, record, event.name, summary, [quote(record)])]

    def require_stable_run(self, key: str) -> None:
        """Keep a restart from ending the incident before it is sent."""
        if trouble := self.troubles.get(key):
            trouble.on_trial = True

    def recoveries(self, source: str, now: float) -> Iterator[Recovered]:
        """Yield recoveries of services that have run for long enough. Silence alone is not a recovery."""
        for key, trouble in list(self.troubles.items()):
            if trouble.source != source:
                continue
            if trouble.running and now - trouble.last > (WINDOW if trouble.looping else STABLE_RUN_SECONDS):
                text = "has not crashed for an hour" if trouble.looping else "is running again"
                yield self._recover(key, now, text)
            elif not (trouble.lasting or trouble.looping) and now - trouble.last > _FORGET_AFTER:
                del self.troubles[key]

    def _recover(self, key: str, at: float, text: str) -> Recovered:
        return Recovered(key, at, f"{self.troubles.pop(key).name} {text}", facts=[_FACT])

    def _change(
        self, record: LogRecord, ending: ServiceEvent, key: str, unit: Unit, trouble: FailingService | None
    ) -> str:
        """Record a start or a stop. Return the recovery's text if it ends the failure, or else ""."""
        at, running, recovery_text = record.at, False, ""
        match ending.event:
            case "starting":
                unit.starting, unit.stopping, unit.began = True, None, at
            case "start_failed":
                unit.starting = True
            case "stopping":
                unit.stopping, unit.succeeded = at, unit.succeeded if unit.oneshot else None
            case "stopped":
                recovery_text = self._stopped(at, key, unit)
            case "deactivated" if unit.was_asked_to_stop(at):
                pass
            case "deactivated" | "finished":
                unit.oneshot |= ending.event == "finished"
                if unit.is_job or not unit.restarted:
                    unit.succeed(at)
                    recovery_text = "has run successfully" * unit.is_job
            case "restarting":
                unit.restarted, unit.late, unit.stopping = True, False, None
                unit.succeeded = unit.succeeded if unit.oneshot else None
                running = unit.may_be_a_daemon and not unit.starting
            case _:
                unit.late = bool(trouble and not unit.restarted and at - trouble.last >= _LATE_START_SECONDS)
                unit.starting, unit.stopping, unit.began = False, None, at
                running = unit.may_be_a_daemon
        if trouble:
            trouble.running, trouble.last = running, at if running else trouble.last
            if running and not (trouble.looping or trouble.on_trial or unit.late or unit.is_job):
                return "was started again"
        return recovery_text

    def _stopped(self, at: float, key: str, unit: Unit) -> str:
        """If a stop names its unit only by description, we may learn only now that an exit was requested."""
        if not unit.was_asked_to_stop(at) or unit.stopping is None:
            return ""
        if not unit.oneshot and unit.succeeded is not None and unit.succeeded >= unit.stopping:
            unit.succeeded = None
        own = [each for each in self.recent if each.key == key and each.abnormal]
        asked = [each for each in own if each.at >= unit.stopping and each.cause != OOM]
        for each in asked:
            each.abnormal = False
        return "was stopped on request" if asked and asked == own else ""

    def _gave_up(self, source: str, record: LogRecord, key: str, unit: Unit) -> Flag:
        manager = "supervisord" if "FATAL" in record.message else "systemd"
        summary = f"{unit.name} kept failing, and {manager} has given up on it"
        if unit.oneshot or unit.is_incidental:
            unit.fail(record.at)
            return self._flag_failure(source, record, unit, "job_failed", summary, [quote(record)])
        self._record_failure(key, source, record.at, unit.name, looping=True)
        return _crash_loop(source, record, unit.name, summary, [quote(record)])

    def _exit(
        self, source: str, record: LogRecord, ending: ServiceEvent, unit: Unit
    ) -> Iterator[Flag | Recovered]:
        key, known = service_key(record.host, ending.name), same_exit(self.recent, source, record, ending)
        abnormal = ending.event == "exit" and not (unit.was_asked_to_stop(record.at) and ending.cause != OOM)
        current = known or Exit(record.host, ending.name, ending.managed, record.at, ending.cause, abnormal)
        current.add(source, record, ending)
        is_new = known is None
        if known is None:
            self._remember(current)
        elif ending.managed and not current.managed and current.key != key:
            if (trouble := self.troubles.get(current.key)) and not trouble.looping:
                yield self._recover(current.key, record.at, f"was a process of {ending.name}")
            current.name, is_new = ending.name, True
        current.managed |= ending.managed
        if ending.down and abnormal and not current.down:
            # Its status may have looked clean, but its manager now says that it failed.
            current.down, current.abnormal, current.cause = True, True, current.cause or ending.cause
            unit.fail(record.at)
            is_new |= not (key in self.troubles and self.troubles[key].looping)
        if is_new and current.abnormal:
            yield self._flag_exit(source, record, current, unit)
        elif abnormal and (trouble := self.troubles.get(key)) and record.at >= trouble.last:
            trouble.running = False

    def _remember(self, current: Exit) -> None:
        own = [each for each in self.recent if each.key == current.key]
        if len(own) >= _MAX_EXITS_A_SERVICE:
            self.recent.remove(own[0])
        self.recent = [
            *(x for x in self.recent[-_MAX_EXITS:] if abs(current.at - x.at) <= 2 * WINDOW),
            current,
        ]

    def _record_failure(
        self, key: str, source: str, at: float, name: str, *, looping: bool = False
    ) -> FailingService:
        trouble = self.troubles.pop(key, FailingService(name, source, at))
        self.troubles[key] = trouble
        trouble.source, trouble.last, trouble.running = source, at, False
        trouble.looping |= looping
        if len(self.troubles) > _MAX_SERVICES:
            del self.troubles[
                min(self.troubles, key=lambda x: self.troubles[x].looping or self.troubles[x].lasting)
            ]
        return trouble

    def _flag_exit(self, source: str, record: LogRecord, current: Exit, unit: Unit) -> Flag:
        run = [
            x for x in self.recent if x.abnormal and x.key == current.key and abs(current.at - x.at) <= WINDOW
        ]
        if unit.is_loop(len(run)):
            self._record_failure(current.key, source, record.at, current.name, looping=True)
            took = span(max(each.at for each in run) - min(each.at for each in run))
            times = f"{len(run)}{' or more' if len(run) == _MAX_EXITS_A_SERVICE else ''} times in {took}"
            causes = ", ".join(list(dict.fromkeys(each.cause for each in run))[:3])
            quotes = [line for each in run[-3:] for line in each.quotes]
            return _crash_loop(
                source, record, current.name, f"{current.name} died {times} ({causes})", quotes
            )
        died, quotes = f"{current.name} died ({current.cause})", list(current.quotes)
        if current.down and (unit.is_job or unit.starting):
            again = f", {unit.failures} times in a row" if unit.failures > 1 and unit.is_job else ""
            return self._flag_failure(
                source, record, unit, "job_failed", f"{current.name} failed ({current.cause}){again}", quotes
            )
        if current.down:
            return self._flag_failure(source, record, unit, "exit", died, quotes)
        self._record_failure(current.key, source, record.at, current.name)
        claim = _minor("oom_kill" if current.cause == OOM else "exit", current.name, died)
        return flag_of(source, record, current.key, claim, quotes)

    def _flag_failure(
        self, source: str, record: LogRecord, unit: Unit, kind: str, summary: str, quotes: list[Quote]
    ) -> Flag:
        key, push = service_key(record.host, unit.name), unit.is_worth_a_push(record.at)
        self._record_failure(key, source, record.at, unit.name).lasting |= push
        claim = FlagDetails(kind, unit.name, "warning", summary, "alert", fact=_FACT, lasting=True)
        return flag_of(source, record, key, claim if push else _minor(kind, unit.name, summary), quotes)


def _minor(kind: str, name: str, summary: str) -> FlagDetails:
    """Use a separate fact, so that a later failure that needs a push does not count as a repeat."""
    return FlagDetails(kind, name, "warning", summary, "digest", fact=f"minor {kind}")


def _crash_loop(source: str, record: LogRecord, name: str, summary: str, quotes: list[Quote]) -> Flag:
    claim = FlagDetails("crash_loop", name, "critical", summary, "alert", fact=_FACT, lasting=True)
    return flag_of(source, record, service_key(record.host, name), claim, quotes)
