"""Parsing the lines in which the kernel and service managers report exits, starts and stops."""

import re
from itertools import accumulate
from typing import Literal, NamedTuple

from cells.alerts.incident_keys import service_name
from cells.watch.reading.records import LogRecord

ServiceEventKind = Literal[
    "exit",
    "clean_exit",
    "gave_up",
    "restarting",
    "starting",
    "started",
    "start_failed",
    "stopping",
    "stopped",
    "deactivated",
    "finished",
]
OOM = "out of memory"
SIGNAL = "a fatal signal"

KERNEL = frozenset(("", "kernel", "vmunix"))
_INIT = KERNEL | {"systemd", "init"}
_UNIT = r"(?:systemd\[\d+\]: )?(?P<unit>[\w@.:\\-]+)\.service"
_PID = r"(?P<pid>\d+)"
_SUPERVISOR = _INIT | {"supervisord"}
_VERBS: dict[str, ServiceEventKind] = {
    "Starting": "starting",
    "Started": "started",
    "Failed to start": "start_failed",
    "Stopping": "stopping",
    "Stopped": "stopped",
    "Finished": "finished",
}
_CHANGE = re.compile(
    rf"(systemd\[\d+\]: )?({'|'.join(_VERBS)}) (?:([\w@.:\\-]+)\.([a-z]+)(?: - .*|\.*)|(.*[^.])\.*)$"
).match


class ServiceEvent(NamedTuple):
    event: ServiceEventKind
    name: str
    managed: bool
    """The name is a service manager's name for the service, not just a process name."""
    pid: str
    cause: str
    form: int
    """Which kind of line it was. One exit writes each kind at most once."""
    down: bool = False
    """The service itself has ended, and its manager will say so if it starts again."""
    described: bool = False
    """`name` is a unit's description, which on many systems is all that a start or a stop gives."""


class _Form(NamedTuple):
    programs: frozenset[str]
    pattern: str
    cause: str = ""
    event: ServiceEventKind = "exit"
    variant: bool = False
    """One exit writes either this line or the previous one in `_FORMS`, never both."""
    down: bool = False


_FORMS = (
    _Form(
        KERNEL,
        r"oom-kill:.*?(?:task_memcg=\S*?(?:/(?!user@)(?P<unit>[^/,]+)\.service[^,@]*)?,)?task=(?P<name>[^,]+),pid="
        + _PID,
        OOM,
    ),
    _Form(KERNEL, rf"(?:Memory cgroup o|O)ut of [Mm]emory[^:]*: Kill process {_PID} \((?P<name>.+?)\)", OOM),
    _Form(
        KERNEL,
        rf"(?:(?:Memory cgroup o"
        rf"|O)ut of [Mm]emory[^:]*: )?Killed process {_PID}(?:, UID \d+,)? \((?P<name>.+?)\)",
        OOM,
    ),
    _Form(
        KERNEL,
        rf"(?:traps: )?(?P<name>[^\[]{{1,32}})\[{_PID}\]:? (?:segfault at|trap |general protection)",
        SIGNAL,
    ),
    _Form(_INIT, rf"{_UNIT}: A process of this unit has been killed by the OOM killer", OOM),
    _Form(_INIT, rf"{_UNIT}: systemd-oomd killed", OOM),
    # Java and shells exit with 143 when they are asked to stop.
    _Form(_INIT, rf"{_UNIT}: [Mm]ain process exited, code=exited, status=(?:0|143)\b", event="clean_exit"),
    _Form(
        _INIT,
        rf"{_UNIT}: [Mm]ain process exited, code=exited, (?P<cause>status=\S+)",
        variant=True,
        down=True,
    ),
    _Form(
        _INIT,
        rf"{_UNIT}: [Mm]ain process exited, code=(?:killed|dumped), status=(?P<signal>\S+)",
        variant=True,
        down=True,
    ),
    _Form(_INIT, rf"{_UNIT}: Failed with result 'oom-kill'", OOM, down=True),
    _Form(_INIT, rf"{_UNIT}: Failed with result '(?P<cause>[\w-]+)'", variant=True, down=True),
    _Form(_INIT, rf"{_UNIT}: Start request repeated too quickly", event="gave_up"),
    _Form(_INIT, rf"{_UNIT}: (?:Scheduled restart job|Service .* scheduling restart)", event="restarting"),
    _Form(_INIT, rf"{_UNIT}: (?:Deactivated successfully|Succeeded)", event="deactivated"),
    _Form(_SUPERVISOR, r"(?:[A-Z]{4} )?gave up: (?P<unit>\S+) entered FATAL state", event="gave_up"),
    _Form(
        frozenset(("systemd-coredump",)),
        rf"Process {_PID} \((?P<name>.+?)\) of user \d+ (?:dumped core|terminated)",
        SIGNAL,
    ),
    _Form(frozenset(("earlyoom",)), rf'sending SIG\w+ to process {_PID} uid \d+ "(?P<name>.+?)"', OOM),
    _Form(
        _INIT,
        rf"(?:init: )?(?P<unit>\S+) main process \({_PID}\) (?:terminated with"
        rf"|killed by(?! TERM)) (?P<cause>.+)",
    ),
    _Form(_SUPERVISOR, r"(?:[A-Z]{4} )?exited: (?P<unit>\S+) \((?P<cause>[^;]+); not expected\)", down=True),
    _Form(_INIT, r"container die \w+ \(.*?(?P<cause>exitCode=(?!0|143)\d+).*?[ (]name=(?P<unit>[\w.-]+)"),
    # Docker Compose numbers its containers, unless they are named by hand.
    _Form(
        frozenset(("",)),
        r"(?=\S+[-_]\d+ |.*\(restarting\)$)(?P<unit>[\w.-]+) exited with (?P<cause>code (?!0|143)\d+)",
    ),
    _Form(_INIT, r"(?:init: )?(?P<unit>\S+) main process ended, respawning", event="restarting"),
    _Form(_SUPERVISOR, r"(?:[A-Z]{4} )?success: (?P<unit>\S+) entered RUNNING state", event="restarting"),
    _Form(_INIT, r"container start \w+ \(.*?\bname=(?P<unit>[\w.-]+)", event="restarting"),
)
# The kinds' numbers are stored with recent exits, so add a form at the end.
_KINDS = accumulate(int(not form.variant) for form in _FORMS)
_COMPILED = [(kind, form, re.compile(form.pattern).match) for kind, form in zip(_KINDS, _FORMS, strict=True)]
_PROGRAMS = frozenset(name for form in _FORMS for name in form.programs)
_ANY_FORM = re.compile("|".join(re.sub(r"\?P<\w+>", "?:", form.pattern) for form in _FORMS)).match


def service_event_in(record: LogRecord) -> ServiceEvent | None:
    if record.program in _INIT and (change := _CHANGE(record.message)):
        prefix, verb, unit, suffix, description = change.groups()
        if suffix == "service":
            return ServiceEvent(_VERBS[verb], unit[:100], True, "", "", 0)
        if description and (prefix or record.program == "systemd"):
            return ServiceEvent(_VERBS[verb], description[:100], True, "", "", 0, described=True)
        return None
    if record.program not in _PROGRAMS or not _ANY_FORM(record.message):
        return None
    for kind, form, match in _COMPILED:
        if record.program in form.programs and (found := match(record.message)):
            parts = found.groupdict("")
            name = service_name(parts.get("unit") or parts["name"])
            signal = parts.get("signal") and f"signal {parts['signal']}"
            cause = form.cause or signal or parts.get("cause", "").replace("=", " ")
            managed, pid = bool(parts.get("unit")), parts.get("pid", "")
            return ServiceEvent(form.event, name, managed, pid, cause[:60], kind, form.down)
    return None
