"""Applying the owner's rules and the built-in rules to a line. No I/O."""

import re
from collections.abc import Sequence

from msgspec import Struct, field, structs

from cells.alerts.incident_keys import service_key, service_name
from cells.alerts.messages import RANK, Flag, Recovered, changed
from cells.alerts.redaction import redact
from cells.text import span
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.container_restarts import container_event_in
from cells.watch.sentinel.flags import FlagDetails, flag_of
from cells.watch.sentinel.hard_rules import HardRuleMatch, hard_rule
from cells.watch.sentinel.open_faults import OpenFaults
from cells.watch.sentinel.own_rule_config import OwnRule
from cells.watch.sentinel.own_rule_matching import Match, compiled, flag_for
from cells.watch.sentinel.re2_patterns import plain_spaces
from cells.watch.sentinel.service_events import KERNEL, service_event_in
from cells.watch.sentinel.service_failures import Exits
from cells.watch.sentinel.window_counts import Tallies, tally
from colony import seconds

_Messages = list[Flag | Recovered]

_BROKEN_RULE_INTERVAL = 86400.0
_SAME_FAULT = 10.0
_MAX_NAMES = 64
_CRON = frozenset(("CRON", "cron", "/USR/SBIN/CRON"))
_COMMAND = re.compile(r"\(\S+\) CMD \((?:\[(\d+)\] )?\s*(.*)\)$").match
_COMMAND_FAILED = re.compile(r"\(CRON\) error \(grandchild #(\d+) failed with (exit status \d+)").match
_SCSI = re.compile(r"sd ([\d:]+): \[(sd[a-z]+)\]").match


class RuleMemory(Struct):
    """The rules' stored state for one log."""

    report: float = 0.0
    """When the kernel last began a report of a kill or a fault. The lines that follow are not flagged."""
    states: OpenFaults = field(default_factory=OpenFaults)
    hard_tallies: Tallies = {}
    own_tallies: Tallies = {}
    complained: float | None = None
    """When rules that cannot run were last flagged."""
    commands: dict[str, str] = {}
    """The process id under which cron last ran each command."""
    drives: dict[str, str] = {}
    """The drive at each ATA port and SCSI address, where the log has shown it."""
    port: tuple[str, float] | None = None
    """The ATA port that last had an error, and when."""


class RuleJudge:
    def __init__(self, source: str, memory: RuleMemory, exits: Exits, rules: Sequence[OwnRule]) -> None:
        self._source = source
        # A glob such as `/var/log/redis/*` is named after its folder.
        self._name = next((x for x in reversed(source.split("/")) if x and "*" not in x), "a log")[:100]
        self._memory = memory
        self._exits = exits
        self._own = compiled(tuple(rules)) if rules else None
        self._service: str | None = None
        """The key of the service whose exit the current line reports."""

    def judge(self, record: LogRecord, may_match_rule: bool) -> _Messages | None:
        """Return None if no rule matches the line."""
        if not record.text.isascii():
            record = structs.replace(
                record, text=plain_spaces(record.text), message=plain_spaces(record.message)
            )
        if self._own is None:
            return self._built_in(record) if may_match_rule else None
        match = self._own.first(record, self._memory.own_tallies)
        if match and match.rule.severity == "ignore":
            return []
        self._service = None
        messages = self._built_in(record) if may_match_rule else None
        if match:
            messages = self._with_own(record, match, messages or [])
        last = self._memory.complained
        if self._own.broken and (last is None or abs(record.at - last) >= _BROKEN_RULE_INTERVAL):
            self._memory.complained = record.at
            return [*self._own.broken_rule_flags(self._source, record), *(messages or ())]
        return messages

    def _with_own(self, record: LogRecord, match: Match, messages: _Messages) -> _Messages:
        """If a built-in rule also flags the line, make one flag with the higher severity."""
        own = flag_for(self._source, record, match, self._service)
        if self._service and own.floor == "alert":
            self._exits.require_stable_run(self._service)
        built_in = next((each for each in messages if isinstance(each, Flag)), None)
        if built_in is None:
            return [*messages, own]
        if own.floor != "alert":
            return messages
        if built_in.floor != "alert":
            both = changed(own, key=built_in.key)
        else:
            host = f"{record.host}: " if record.host else ""
            summary = f"{host}{match.rule.name}: {built_in.summary.removeprefix(host)}"
            both = changed(
                built_in, summary=summary, severity=max(own.severity, built_in.severity, key=RANK.__getitem__)
            )
        return [both if each is built_in else each for each in messages]

    def _built_in(self, record: LogRecord) -> _Messages | None:
        if record.program in _CRON:
            return self._cron(record)
        if record.program in KERNEL and " invoked oom-killer" in record.message[:60]:
            self._memory.report = record.at
            return []
        if record.program in KERNEL and record.message.startswith("Linux version "):
            return list(self._memory.states.boot(record)) or None
        if event := container_event_in(record):
            return self._exits.note_container(self._source, record, event)
        if (ending := service_event_in(record)) and (
            messages := self._exits.note(self._source, record, ending)
        ) is not None:
            if ending.event in ("exit", "gave_up"):
                self._service = service_key(record.host, ending.name)
            return messages
        hit = hard_rule(record, self._name)
        return self._apply_hard_rule(record, hit) if hit else None

    def _apply_hard_rule(self, record: LogRecord, hit: HardRuleMatch) -> _Messages | None:
        rule, fields, memory = hit.rule, hit.fields, self._memory
        if rule.service:
            program = fields["program"]
            fields["job"] = self._exits.units.running_backup(record.host, program) or program
        if fields["drive"]:
            self._name_the_drive(record, hit)
        about = redact(hit.fill(rule.about))
        key = service_key(record.host, about if rule.service else f"({about})")
        if rule.ends:
            return list(memory.states.recover(record, hit, key))
        if record.program in KERNEL and not rule.routine:
            memory.report = record.at
        subject = redact(hit.fill(rule.subject)) or about.split()[-1]
        summary, fact = redact(hit.fill(rule.summary)), hit.fill(rule.fact)
        if rule.kind == "disk_full" and record.program and subject != fields["program"]:
            summary += f", says {service_name(record.program)}"
        claim = FlagDetails(
            rule.kind, subject, rule.severity, summary, "alert", fact=fact, lasting=rule.lasting
        )
        if rule.count > 1:
            name, within, times = f"{key} {rule.kind} {fact}", seconds(rule.within), int(fields["times"] or 1)
            count = tally(memory.hard_tallies, name, record.at, within, times, seconds(rule.apart))
            if count < rule.count:
                if rule.routine:
                    return None
                claim = claim._replace(severity="notice", fact=f"{fact or rule.kind}, so far rare")
            else:
                claim = claim._replace(summary=f"{summary}, {count:,} times within {span(within)}")
        if claim.severity == "notice":
            claim = claim._replace(floor="digest")
        if rule.lasting:
            key, claim = memory.states.begin(record, hit, key, claim)
        return [flag_of(self._source, record, key, claim)]

    def _name_the_drive(self, record: LogRecord, hit: HardRuleMatch) -> None:
        """libata names a port. When it gives up on a command, the next error names the drive on that port."""
        memory, fields, host_prefix = self._memory, hit.fields, service_key(record.host, "")
        drive = fields["drive"]
        if drive.startswith("ata") and drive[3:].isdigit():
            memory.port = host_prefix + drive, record.at
        elif hit.rule.kind == "disk_error" and drive.startswith("sd"):
            if (
                memory.port
                and memory.port[0].startswith(host_prefix)
                and abs(record.at - memory.port[1]) <= _SAME_FAULT
            ):
                _put_bounded(memory.drives, memory.port[0], drive)
            if scsi := _SCSI(record.message):
                _put_bounded(memory.drives, host_prefix + scsi[1], drive)
        if known := memory.drives.get(host_prefix + drive):
            fields["drive"], fields["disk"] = known, f"{drive} ({known})"

    def _cron(self, record: LogRecord) -> _Messages | None:
        """Debian's cron, when run with `-L 5` or more, reports a failed job by its process id."""
        commands = self._memory.commands
        if began := _COMMAND(record.message):
            _put_bounded(commands, began[2][:200], began[1] or record.pid)
        elif failed := _COMMAND_FAILED(record.message):
            command = next((redact(x) for x, pid in reversed(commands.items()) if pid == failed[1]), "")
            summary = f"a cron job failed with {failed[2]}{': ' * bool(command)}{command[:120]}"
            claim = FlagDetails("job_failed", command or "cron", "warning", summary, "alert")
            return [flag_of(self._source, record, service_key(record.host, f"(cron {command})"), claim)]
        return None


def _put_bounded(names: dict[str, str], name: str, value: str) -> None:
    names.pop(name, None)
    names[name] = value
    if len(names) > _MAX_NAMES:
        del names[next(iter(names))]
