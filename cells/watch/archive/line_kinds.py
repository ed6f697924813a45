"""Classify lines into kinds.

A template is too coarse for a history: all of cron's jobs share one, and so may two units or two drives.
So each is split by its first few wordings, which are its lines without the words that hold digits.
"""

import re
import zlib

from cells.alerts.incident_keys import service_key, service_name
from cells.alerts.redaction import redact
from cells.text import short_line
from cells.watch.archive.rows import DAY, MAX_TEXT, ArchiveTemplatePage
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel import templates
from cells.watch.sentinel.headlines import headline
from cells.watch.sentinel.line_features import LineFeatures

MAX_WORDINGS = 16
OTHER = "0" * 8
"""The catch-all name: for wordings beyond `MAX_WORDINGS`, and for templates beyond a log's limit."""

_DATES = "Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_VARYING = re.compile(rf"(?<!\S)(?:[^\s\d]*+\d\S*+(?<!\.service)(?<!\.service:)|(?:{_DATES})\b)")
_DIGITS = re.compile(r"\d+")
_INSTANCE = re.compile(r"(?<!\S)([\w.-]{1,60}@(?:\d{1,3}|[a-z][\w-]{0,30}))\.service\b").search


def short_host(host: str) -> str:
    return service_key(host, "")[:-1]


def program_of(record: LogRecord) -> str:
    if record.program == "systemd" and "@" in record.message and (unit := _INSTANCE(record.message)):
        return unit[1]
    return service_name(record.program)


def text_of(record: LogRecord) -> str:
    """Return the line as it is stored. Redact it again: removing colour codes may have exposed a secret."""
    name, message = record.program, redact(record.message)
    room = MAX_TEXT - len(name) - 2
    if len(message) > room and (said := headline(message))[:40] not in message[: room // 2]:
        message = f"{said} ... {message}"
    return short_line(f"{name}: {message}" if name else message, MAX_TEXT)


def template_of(kind: str) -> str:
    return kind[:8]


def wording_of(kind: str) -> str:
    return kind[8:16]


def is_about_one_job(text: str) -> bool:
    """Whether its template's other wordings are about other units, or other cron jobs."""
    return ".service" in text or ") CMD (" in text


def classify(
    page: ArchiveTemplatePage, record: LogRecord, features: LineFeatures, age: float, days: int
) -> str:
    """Return the names of the line's template and wording, which the page learns if they are new."""
    template = templates.find(page.templates, features.program, features.shape)
    if template is None:
        template, evicted = templates.add(page.templates, features.program, features.shape, age)
        if evicted:
            page.wordings.pop(evicted.name, None)
    template.last = page.filed = age
    wordings, message = page.wordings.setdefault(template.name, {}), record.message[:400]
    words = "" if features.request else message if ") CMD (" in message else _VARYING.sub("", message)
    wording = zlib.crc32(" ".join(_DIGITS.sub("0", words).split()).encode()) or 1
    if wording not in wordings and len(wordings) >= MAX_WORDINGS:
        stalest = min(wordings, key=wordings.__getitem__)
        if age - wordings[stalest] <= days * DAY:
            return f"{template.name:08x}{OTHER}"
        del wordings[stalest]
    wordings[wording] = age
    return f"{template.name:08x}{wording:08x}"


def forget_old(page: ArchiveTemplatePage, age: float, days: int) -> None:
    for template in [each for each in page.templates if age - each.last > days * DAY]:
        page.templates.remove(template)
        page.wordings.pop(template.name, None)
