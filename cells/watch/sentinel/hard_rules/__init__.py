"""Hard rules: built-in patterns for lines whose meaning needs no judgement. The rules are the TOML files
here.

A pattern is anchored at the start of the message and applies only to the programs that its rule names. So an
outsider who gets text into a log, as a user name or a URL, cannot raise an alarm with it.
"""

import re
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from cells.alerts.incident_keys import service_name
from cells.alerts.messages import Severity
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.re2_patterns import PatternSet, captures
from cells.watch.sentinel.service_events import KERNEL

# Lines that quote untrusted text, or a command of the owner.
_QUOTING = re.compile(r"(?i)invalid user|command=| HTTP/\d|^\(\S+\) CMD ")
_PARTITION = re.compile(r"^((?:[shv]|xv)d[a-z]+)\d+$|^(nvme\d+)[cn]\d.*|^((?:mmcblk|md)\d+)p\d+$|-part\d+$")
_DISK = re.compile(r"(?:\S*/(?!\d))?(\S+)(?: \[(\w+_disk_\d+)\])?")
_PCI = re.compile(r"([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})(?:\.\d)?")
_PATH = re.compile(r"""(?:^|[\s"'=(\[`\u2018])(/(?!/)[^\s"':,;()\[\]\u2019\\]+)""")


class HardRule(Struct, frozen=True, forbid_unknown_fields=True):
    """`about`, `subject`, `fact`, `summary` and `ends` are filled in from the named groups of the pattern.

    They may also use `{program}`; `{drive}`, the whole drive of the group `disk`; `{slot}`, the whole card of
    the group `pci`; `{place}`, the last path in the line, or else the program; and `{job}`, the job that the
    program runs in, or else the program.
    """

    about: str
    """The thing that the line is about. Rules that name the same thing share an incident."""
    summary: str
    match: list[str]
    """Patterns, of which one must match. With the groups `have` and `want`, a fault needs `have < want`."""
    trips: list[str]
    """Example lines that must match, as `program: message`."""
    spares: list[str]
    """Similar lines that must match no rule."""
    kind: str = ""
    severity: Severity = "notice"
    """A notice goes to the digest, and the others are pushed."""
    ends: list[str] = []
    """The line reports a recovery, which ends these facts."""
    programs: list[str] = msgspec.field(default_factory=lambda: ["kernel"])
    """`*` is any program. A line that names no program is always accepted."""
    unless: str = ""
    subject: str = ""
    """By default the last word of `about`."""
    fact: str = ""
    service: bool = False
    """`about` is the name of a service, and shares that service's incident."""
    lasting: bool = False
    until_boot: bool = False
    """A reboot ends the fault. If it is still there afterwards, the log reports it again."""
    count: int = 1
    """It is a notice until it matches this often in `within`. The group `times` sets a match's count."""
    routine: bool = False
    """Below `count` it is not flagged at all."""
    within: str = "1h"
    apart: str = "0s"
    """Matches that are closer together count as one."""


class HardRuleMatch(NamedTuple):
    rule: HardRule
    fields: defaultdict[str, str]

    def fill(self, template: str) -> str:
        # Remove the spaces and parentheses around an empty group.
        return " ".join(template.format_map(self.fields).replace("()", "").split())


class _File(Struct, forbid_unknown_fields=True):
    rule: list[HardRule]


@cache
def hard_rules() -> list[HardRule]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return [x for file in files for x in msgspec.convert(tomllib.loads(file.read_text("utf-8")), _File).rule]


@cache
def _patterns() -> tuple[list[tuple[HardRule, str]], PatternSet]:
    pairs = [(rule, f"^(?:{pattern})") for rule in hard_rules() for pattern in rule.match]
    return pairs, PatternSet([pattern for _, pattern in pairs])


def hard_rule(record: LogRecord, log: str) -> HardRuleMatch | None:
    """Return the first rule that the line matches. `log` is the program's name if the line has none."""
    message, (pairs, patterns) = record.message, _patterns()
    for index in patterns.matching(message):
        rule, pattern = pairs[index]
        if not _applies_to(rule, record) or (rule.unless and captures(rule.unless, message) is not None):
            continue
        fields = defaultdict(str, captures(pattern, message) or {})
        if fields["have"] and (int(fields["have"]) < int(fields["want"])) == bool(rule.ends):
            continue
        _add_names(fields, record, log)
        return HardRuleMatch(rule, fields)
    return None


def _applies_to(rule: HardRule, record: LogRecord) -> bool:
    if "*" in rule.programs:
        return not _QUOTING.search(record.message)
    program = "kernel" if record.program in KERNEL else service_name(record.program)
    return not record.program or program in rule.programs


def _add_names(fields: defaultdict[str, str], record: LogRecord, log: str) -> None:
    """Normalise the names of drives, cards and arrays, which programs spell differently."""
    fields["program"] = service_name(record.program) or log
    paths = _PATH.findall(record.message)
    fields["place"] = paths[-1][:200] if paths else fields["program"]
    if disk := _DISK.match(fields["disk"]):
        fields["drive"] = disk[2] or _PARTITION.sub(r"\1\2\3", disk[1])
        fields["disk"] = " ".join(filter(None, (fields["disk"].split()[0], disk[2])))
    if address := _PCI.search(fields["pci"].lower()):
        fields["pci"], fields["slot"] = address[0], address[1]
    fields["array"] = re.sub(r"^md/(?=\d+$)", "md", fields["array"])
