"""The features of a line's wording that the sentinel uses.

They are cached, and computed once for lines that differ only in their digits.
"""

import re
from functools import lru_cache

from msgspec import Struct

from cells.alerts.incident_keys import service_name
from cells.watch.reading.access_log import request_in
from cells.watch.reading.message_shapes import Level, MessageShape, shape_of
from cells.watch.reading.records import LogRecord
from cells.watch.reading.tracebacks import TracebackPart, part_of
from cells.watch.sentinel.prefilter import RULE_KEYWORDS
from cells.watch.sentinel.templates import page_of

FEATURE_CACHE_SIZE = 8192

_ZEROED = bytes.maketrans(b"123456789", b"000000000")
_SERVED = MessageShape(("HTTP", "request"), Level.INFO)
_SERVER_ERROR = MessageShape(("HTTP", "request", "answered", "with", "a", "server", "error"), Level.ERROR)
_MAY_HAVE_FAILED = re.compile(r'(?:" |\| |tatus": ?"?)5\d\d').search
_BOOT = re.compile(r"Linux version 0|Booting Linux on|PM: suspend exit").match


class LineFeatures(Struct, eq=False, gc=False):
    program: str
    shape: MessageShape
    page: int
    may_match_rule: bool
    """A hard rule may match."""
    part: TracebackPart
    is_severe: bool
    """Its words make its level a warning or higher."""
    request: bool
    """It is a line of an access log."""
    boot: bool
    """The machine is starting or waking."""


LineBatch = list[tuple[LogRecord, LineFeatures]]


def features_of(records: list[LogRecord]) -> list[LineFeatures]:
    result = [_features_of_text(each.program, each.message.encode().translate(_ZEROED)) for each in records]
    for index in [index for index, features in enumerate(result) if features.request]:
        message = records[index].message
        if _MAY_HAVE_FAILED(message) and (request := request_in(message)) and request.failed:
            result[index] = _features(records[index].program, _SERVER_ERROR, False, TracebackPart.NONE, False)
    return result


def level_of(record: LogRecord, features: LineFeatures) -> Level:
    """Return the higher of the level in the line's words and its syslog priority."""
    if record.priority > 4:
        return features.shape.level
    return Level.ERROR if record.priority <= 3 else max(features.shape.level, Level.WARNING)


@lru_cache(maxsize=FEATURE_CACHE_SIZE)
def _features_of_text(program: str, zeroed: bytes) -> LineFeatures:
    text = zeroed.decode()
    if request_in(text):
        return _features(program, _SERVED, False, TracebackPart.NONE, False)
    boot = program in ("", "kernel") and bool(_BOOT(text))
    return _features(program, shape_of(text), any(map(text.__contains__, RULE_KEYWORDS)), part_of(text), boot)


@lru_cache(maxsize=FEATURE_CACHE_SIZE // 2)
def _features(
    program: str, shape: MessageShape, may_match_rule: bool, part: TracebackPart, boot: bool
) -> LineFeatures:
    name = re.sub(r"\d+", "0", service_name(program))
    is_severe, request = shape.level >= Level.WARNING, shape in (_SERVED, _SERVER_ERROR)
    return LineFeatures(name, shape, page_of(name, shape), may_match_rule, part, is_severe, request, boot)
