"""Joining the lines of a traceback, or of another multi-line event. No I/O.

Lines belong together only if one process wrote them, with no pause. Other processes may write between them.
An event that is open at the end of a batch goes on in the next.
"""

import re
from typing import Literal

from msgspec import Struct

from cells.alerts.messages import Flag, Quote
from cells.alerts.redaction import redact
from cells.watch.reading.message_shapes import Level
from cells.watch.reading.records import LogRecord
from cells.watch.reading.tracebacks import TracebackPart
from cells.watch.sentinel.flags import quote
from cells.watch.sentinel.line_features import LineBatch, LineFeatures, level_of

PAUSE = 3.0
"""Seconds. It allows for a source that gives unstamped lines the time at which it looked."""
MAX_OPEN = 16
_MAX_BETWEEN = 50
_FIRST_FRAMES, _LAST_FRAMES = 7, 5
_MAX_LOOSE, _MAX_INDENTED = 10, 100
_MAX_KERNEL_LINES = 200

TraceStage = Literal["frames", "python", "chained", "node", "rust", "kernel"]
"""In `python`, `node` and `rust` the key line (`MultilineEvent.telling`) is still to come."""
_STAGES: dict[TracebackPart, TraceStage] = {
    TracebackPart.PYTHON: "python",
    TracebackPart.NODE: "node",
    TracebackPart.RUST: "rust",
    TracebackPart.KERNEL: "kernel",
    TracebackPart.CALL_TRACE: "kernel",
}
_KERNEL = "", "kernel", "vmunix"
_BLANK = "", "(no message)"
_UNMARKED = Level.PLAIN, Level.SUSPECT
_EXCEPTION_LINE = re.compile(r"(?:\| )?(?:[\w.<>]+\.)?[A-Z_]\w*[a-z]\w*(?::|$)").match
_KERNEL_FRAME = re.compile(r"(?:\[<\w+>\] )?[\w.]+\+0x|RIP: |CPU: |Call [Tt]race|Workqueue").match
_KERNEL_END = re.compile(r"---\[ end |</TASK>").match
_AFTER_THE_STACK = re.compile(
    r"---\[ end |Modules linked in|CR2: |[A-Z][A-Z0-9]{1,2}: +[0-9a-f]{4}|Code: "
).match


class MultilineEvent(Struct):
    file: str
    telling: LogRecord
    """The key line, which says what went wrong: the exception, its root cause, or else the first line."""
    level: Level
    at: float
    frames: list[Quote] = []
    stage: TraceStage = "frames"
    traced: bool = False
    """It has a trace, so another trace is another event."""
    loose: int = 0
    """How many lines were included only because of their position."""
    judged: bool = False
    """The key line has been judged."""
    ruled: list[str] = []
    """The facts that rules have found in it. An empty one stands for a rule that hides it."""
    flag: Flag | None = None
    """The latest flag made for it."""

    @property
    def writer(self) -> tuple[str, str, str]:
        return _writer(self.telling)

    @property
    def unfinished(self) -> bool:
        return self.stage in ("python", "node", "rust")

    def quotes(self, last: Quote | None = None) -> list[Quote]:
        """Return its lines, with the key line last."""
        last = last or quote(self.telling)
        frames = (Quote(each.line, redact(each.text)[:400]) for each in self.frames)
        return [*(each for each in frames if each != last), last]


class EventSpan(Struct):
    """The part of an event that lies in one batch."""

    event: MultilineEvent
    last: int
    """The index of its last line."""
    features: LineFeatures | None = None
    """The features of the key line, if it is in this batch."""
    open: bool = True
    told: bool = False
    """A rule's flag has already quoted these lines."""


def join(
    batch: LineBatch, carried: list[MultilineEvent], file: str
) -> tuple[dict[int, EventSpan], list[MultilineEvent]]:
    """Return the events by the index of each of their lines, and those that the next batch must be given."""
    spans: dict[int, EventSpan] = {}
    active = {each.writer: EventSpan(each, -1) for each in carried if each.file == file}
    for index, (record, features) in enumerate(batch):
        if not (active or features.part or record.indented or record.unstamped):
            continue
        for writer in [x for x, span in active.items() if abs(record.at - span.event.at) > PAUSE]:
            active.pop(writer).open = False
        writer = _writer(record)
        span, before = active.pop(writer, None), None
        if span is None and (features.part or record.indented or record.unstamped):
            before = _line_before(batch, index)
            span = None if before is None or before in spans else _begin(batch, before, file)
        if span and _try_add(span, batch, index):
            if before is not None:
                spans[before] = span
        else:
            if span:
                span.open = False
            if features.part < TracebackPart.EXCEPTION or (
                features.part >= TracebackPart.KERNEL and record.program not in _KERNEL
            ):
                continue
            span = _begin(batch, index, file)
        spans[index] = active[writer] = span
        if len(active) > MAX_OPEN:
            active.pop(next(iter(active))).open = False
    if batch and (last := len(batch) - 1) not in spans and _level(*batch[last]) >= Level.WARNING:
        spans[last] = active[_writer(batch[last][0])] = _begin(batch, last, file)
    still_open = [span.event for span in active.values()]
    seen = {id(span.event) for span in (*spans.values(), *active.values())}
    # Keep an incomplete trace for the caller to report, and another file's event, which may continue.
    left = [each for each in carried if id(each) not in seen and (each.file != file or not each.judged)]
    return spans, [*left, *still_open][-2 * MAX_OPEN :]


def _writer(record: LogRecord) -> tuple[str, str, str]:
    return record.host, record.program, record.pid


def _level(record: LogRecord, features: LineFeatures) -> Level:
    return Level.INFO if features.request else level_of(record, features)


def _line_before(batch: LineBatch, index: int) -> int | None:
    record = batch[index][0]
    for earlier in range(index - 1, max(index - _MAX_BETWEEN, 0) - 1, -1):
        other = batch[earlier][0]
        if abs(record.at - other.at) > PAUSE:
            break
        if _writer(other) == _writer(record):
            return earlier
    return None


def _begin(batch: LineBatch, index: int, file: str) -> EventSpan:
    record, features = batch[index]
    event = MultilineEvent(
        file, record, _level(record, features), record.at, [Quote(record.line, record.text)]
    )
    if features.part >= TracebackPart.EXCEPTION and (
        features.part < TracebackPart.KERNEL or record.program in _KERNEL
    ):
        event.stage, event.traced = _STAGES.get(features.part, "frames"), True
        event.level = Level.ERROR if features.part != TracebackPart.CALL_TRACE else event.level
    return EventSpan(event, index, features)


def _try_add(span: EventSpan, batch: LineBatch, index: int) -> bool:
    """Add the line to the event, if it belongs there."""
    event, (record, features) = span.event, batch[index]
    role = "blank" if record.message in _BLANK else _role(event, batch, index)
    if role is None:
        return False
    span.last, event.at = index, record.at
    if role == "key":
        event.telling, event.judged, span.features = record, False, features
    if role != "blank":
        event.frames.append(Quote(record.line, record.text))
        if len(event.frames) > _FIRST_FRAMES + _LAST_FRAMES:
            del event.frames[_FIRST_FRAMES]
    return True


Role = Literal["key", "frame", "blank"]
"""A blank line belongs to the event, but is not quoted."""


def _role(event: MultilineEvent, batch: LineBatch, index: int) -> Role | None:
    """Move the event on to its next stage. Return None if the line is not part of it."""
    record, features = batch[index]
    if event.stage == "kernel":
        return _role_in_kernel_report(event, record, features)
    if event.unfinished:
        return _role_before_key_line(event, record, features)
    part, is_severe = features.part, event.level >= Level.WARNING
    if part == TracebackPart.CALL_TRACE and record.program in _KERNEL:
        event.stage, event.traced, event.level = "kernel", True, max(event.level, Level.SUSPECT)
        return _role_in_kernel_report(event, record, features)
    if part == TracebackPart.CHAIN:
        event.stage = "chained"
        return "blank"
    if part == TracebackPart.CAUSE:
        return "key"
    if part == TracebackPart.FRAME:
        event.traced |= record.message.startswith(("at ", "#011at "))
        return "frame"
    # A logger writes its own message first, and the trace after it.
    announced = is_severe and not event.traced
    if part == TracebackPart.PYTHON and (announced or event.stage == "chained"):
        event.stage, event.traced, event.level = "python", True, max(event.level, Level.SUSPECT)
        return "frame"
    if part == TracebackPart.EXCEPTION and announced and (record.unstamped or _has_frames(batch, index)):
        event.traced, event.level = True, max(event.level, Level.SUSPECT)
        return "key"
    if not is_severe or features.request:
        return None
    # Some logs pad their levels, or indent every message by two spaces.
    has_level = features.shape.level not in _UNMARKED and not (event.traced and record.message[:1].islower())
    if record.indented and not has_level and record.program != "kernel":
        event.loose += 1
        all_indented = event.telling.indented and not event.telling.message.startswith("|")
        return "frame" if event.loose <= _MAX_INDENTED and not all_indented else None
    if event.traced and record.message in ("}", "]"):
        return "blank"
    if record.unstamped and not (part or has_level) and event.loose < _MAX_LOOSE:
        event.loose += 1
        return "frame"
    return None


def _has_frames(batch: LineBatch, index: int) -> bool:
    writer = _writer(batch[index][0])
    following = (
        features for record, features in batch[index + 1 : index + _MAX_BETWEEN] if _writer(record) == writer
    )
    if features := next(following, None):
        return features.part == TracebackPart.FRAME
    return "." in batch[index][0].message.partition(":")[0]  # Java. Its frames may be in the next batch.


def _role_before_key_line(event: MultilineEvent, record: LogRecord, features: LineFeatures) -> Role | None:
    message = record.message
    match event.stage:
        case "python" if features.part == TracebackPart.FRAME or message.startswith("|  "):
            event.loose = 0
            return "frame"
        case "python" if (not record.indented or event.telling.indented) and _EXCEPTION_LINE(message):
            pass
        case "node" if features.part == TracebackPart.EXCEPTION:
            pass
        case "rust":
            pass
        case _:  # A line of source or of carets, whose indent a log may have dropped.
            event.loose += 1
            if event.loose > (_MAX_LOOSE if record.indented else 3):
                return None
            return "frame" if message.strip("^~ ") else "blank"
    # A group of exceptions says less than its first member.
    event.stage, event.loose = "python" if "ExceptionGroup: " in message else "frames", 0
    return "key"


def _role_in_kernel_report(event: MultilineEvent, record: LogRecord, features: LineFeatures) -> Role | None:
    """A kernel report is written all at once, and its lines have no common form. `loose` counts them."""
    message, first = record.message, event.telling.message
    ended = event.loose >= _MAX_KERNEL_LINES
    if ended and not _AFTER_THE_STACK(message):
        return None
    if record.at - event.at > 1 or (features.part == TracebackPart.KERNEL and message[:5] == first[:5]):
        return None
    event.loose = _MAX_KERNEL_LINES if _KERNEL_END(message) else event.loose + 1
    if first.startswith("---") and not ended:
        return "key"
    has_room = len(event.frames) < _FIRST_FRAMES + _LAST_FRAMES
    return (
        "frame" if has_room and (features.part == TracebackPart.KERNEL or _KERNEL_FRAME(message)) else "blank"
    )
