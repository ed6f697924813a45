"""Detecting what is new in a log: a new template, a new error, or a jump in rate."""

import re

from msgspec import Struct

from cells.alerts.incident_keys import service_name
from cells.alerts.messages import Severity
from cells.alerts.redaction import redact
from cells.text import span
from cells.watch.reading.message_shapes import Level, mentions_error, shape_of
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel import templates
from cells.watch.sentinel.flags import NO_SERVICE, FlagDetails
from cells.watch.sentinel.headlines import headline
from cells.watch.sentinel.line_features import FEATURE_CACHE_SIZE, LineFeatures
from cells.watch.sentinel.templates import RATE_WINDOW, LogTemplate
from colony.words import counted

LEARN_LINES = 500
_FORGET_AFTER = 30 * 86400
_MIN_TEMPLATE_AGE = 3600.0
# While a log keeps showing new templates, as during a boot, do not flag one more.
_MAX_CHURN = 3.0
_CHURN_HALF_LIFE_LINES = 200
_SUSPECT = int(Level.SUSPECT)  # Looking up an enum's member is slow, and this is done for every line.


class Warmup(Struct):
    lines: int = 0
    churn: float = 0.0
    """The number of recent new templates. It decays with each line."""
    churn_line: int = 0


class Novelty:
    def __init__(self, warmup: Warmup, learn_lines: int) -> None:
        self.pages: dict[int, list[LogTemplate]] = {}
        self.known: dict[LineFeatures, LogTemplate] = {}
        """A cache. It always has the entry for the line last given to `check`."""
        self._warmup = warmup
        self._learn_lines = learn_lines

    def check(self, record: LogRecord, features: LineFeatures, is_trace: bool = False) -> FlagDetails | None:
        """Count a line, and return a claim if it is new.

        With `is_trace` it is an error, whatever its words.
        """
        template, fresh = self.known.get(features), False
        if template is None:
            template, fresh = self._find_or_add(record, features)
        at = record.at
        if at - template.last > _FORGET_AFTER:
            template.flagged, template.born, template.total = False, at, 0
        template.last = at
        template.total += 1
        if (window := at // RATE_WINDOW) > template.window:
            template.begin_window(int(window))
        if window == template.window:
            template.count += 1
        level = features.shape.level
        is_severe = level >= _SUSPECT or record.priority <= 3 or is_trace
        if is_severe and not template.flagged and (is_trace or _is_error(record, level)):
            template.flagged = True
            return self._claim(record, template, "new_error", "warning", "")
        if fresh and self._warmup.churn < _MAX_CHURN and self.learned and features.shape.words:
            return self._claim(record, template, "new_template", "notice", "")
        if template.count != template.flood or window != template.window or template.in_a_storm:
            return None
        if self.learned and (
            template.flagged or level == Level.WARNING or at - template.born > _MIN_TEMPLATE_AGE
        ):
            prefix = f"{template.count} lines in {span(RATE_WINDOW)} like: "
            severity: Severity = "warning" if template.flagged else "notice"
            return self._claim(record, template, "rate_shift", severity, prefix)
        return None

    @property
    def learned(self) -> bool:
        return self._warmup.lines > self._learn_lines

    def _find_or_add(self, record: LogRecord, features: LineFeatures) -> tuple[LogTemplate, bool]:
        page, warmup = self.pages.setdefault(features.page, []), self._warmup
        template = known = templates.find(page, features.program, features.shape)
        evicted = None
        if template is None:
            template, evicted = templates.add(page, features.program, features.shape, record.at)
            if self.learned:
                decay = 0.5 ** ((warmup.lines - warmup.churn_line) / _CHURN_HALF_LIFE_LINES)
                warmup.churn, warmup.churn_line = warmup.churn * decay + 1, warmup.lines
        if evicted or len(self.known) > FEATURE_CACHE_SIZE:
            self.known.clear()
        self.known[features] = template
        return template, known is None

    def _claim(
        self, record: LogRecord, template: LogTemplate, kind: str, severity: Severity, prefix: str
    ) -> FlagDetails:
        name, before = service_name(record.program), self._warmup.lines - 1
        history = f"No such line came in the {counted(before, 'line')} before it." if before else ""
        if kind == "rate_shift":
            history = f"Outside storms, at most {round(template.peak)} came in {span(RATE_WINDOW)}."
        subject = _wording(record, template) if name in NO_SERVICE else name
        summary = f"{name}{': ' if name else ''}{prefix}{headline(record.message)}"
        return FlagDetails(
            kind, subject, severity, summary, history=history, fact=f"{kind} {template.name:08x}"
        )


def _wording(record: LogRecord, template: LogTemplate) -> str:
    """Redact before masking: a template's truncated words may hide a secret from redaction."""
    redacted = redact(record.message)
    words = template.words if redacted == record.message else shape_of(re.sub("[1-9]", "0", redacted)).words
    return " ".join(words)[:120]


def _is_error(record: LogRecord, level: Level) -> bool:
    return level == Level.ERROR or record.priority <= 3 or mentions_error(record.message)
