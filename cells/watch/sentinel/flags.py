"""Building a `Flag` from a log record."""

import re
from typing import NamedTuple

from cells.alerts.incident_keys import service_key, service_name, source_key
from cells.alerts.messages import Flag, Floor, Quote, Severity
from cells.alerts.redaction import redact
from cells.watch.reading.records import LogRecord

# These programs log about many things, so their name does not identify an incident.
NO_SERVICE = frozenset(("", "kernel", "systemd", "vmunix", "unknown"))
_UNIT = re.compile(r"(?<!\S)([\w@.:\\-]{1,100})\.service\b")


class FlagDetails(NamedTuple):
    kind: str
    subject: str
    severity: Severity
    summary: str
    floor: Floor = "none"
    history: str = ""
    fact: str = ""
    lasting: bool = False


def quote(record: LogRecord) -> Quote:
    return Quote(record.line, redact(record.text)[:400])


def key_of(source: str, record: LogRecord, fallback: str) -> str:
    name = service_name(record.program)
    if name == "systemd" and (unit := _UNIT.search(record.message)):
        name = unit[1]
    return source_key(source, fallback) if name in NO_SERVICE else service_key(record.host, name)


def flag_of(
    source: str, record: LogRecord, key: str, claim: FlagDetails, quotes: list[Quote] | None = None
) -> Flag:
    kind, subject, severity, summary, floor, history, fact, lasting = claim
    summary = f"{record.host}: {summary}" if record.host else summary
    facts = kind, subject, severity, key, summary, quotes or [quote(record)], floor
    return Flag(
        source, record.line, record.at, *facts, history=history, host=record.host, fact=fact, lasting=lasting
    )
