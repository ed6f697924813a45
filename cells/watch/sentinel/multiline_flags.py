"""Making one flag from a multi-line event. No I/O.

Rules see every line of the event. If none matches, its key line (`MultilineEvent.telling`) is judged once
the event has been read. Lines that arrive in a later batch only add frames to the flag, with a count of 0.
"""

import zlib
from collections.abc import Callable, Iterator

from cells.alerts.incident_keys import service_name
from cells.alerts.messages import Flag, Recovered, changed
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.flags import FlagDetails, flag_of, key_of
from cells.watch.sentinel.headlines import headline
from cells.watch.sentinel.line_features import LineFeatures
from cells.watch.sentinel.multiline import EventSpan, MultilineEvent

_HIDDEN = ""


def with_frames(
    span: EventSpan, record: LogRecord, ruled: list[Flag | Recovered]
) -> Iterator[Flag | Recovered]:
    """Yield the rules' results for one line, with the event's frames. Skip repeats within the event."""
    event = span.event
    if not ruled and (record is event.telling or record.text == event.frames[0].text):
        event.ruled.append(_HIDDEN)
    for each in ruled:
        if isinstance(each, Recovered):
            yield each
        elif (name := f"{each.key} {each.fact_name} {each.severity}") not in event.ruled:
            event.ruled = [*event.ruled[-15:], name]
            event.flag = changed(each, quotes=event.quotes(each.quotes[0])) if len(each.quotes) == 1 else each
            span.told = True
            yield event.flag


def flag_event(
    source: str,
    span: EventSpan,
    judge: Callable[[LogRecord, LineFeatures, MultilineEvent | None], list[Flag]],
) -> list[Flag]:
    """Return the event's flags. Call it at the event's last line in the batch."""
    event, earlier, flags = span.event, span.event.flag, []
    if event.unfinished and span.open and not event.ruled:
        return []
    if not (event.ruled or event.judged):
        is_one_line = len(event.frames) == 1 and not event.traced
        whole = None if is_one_line else event
        flags = (
            judge(event.telling, span.features, whole)
            if span.features
            else [flag_incomplete_trace(source, event)]
        )
    event.judged = True
    for index, flag in enumerate(flags):
        if earlier and flag.kind == earlier.kind:
            flags[index] = changed(flag, key=earlier.key, fact=earlier.fact, count=0)
        if flag.kind == "new_error":
            event.flag = flags[index]
    if earlier and not (flags or span.told) and len(earlier.quotes) < len(event.frames):
        quotes = event.quotes(earlier.quotes[-1] if event.ruled else None)
        event.flag = changed(earlier, quotes=quotes, count=0)
        return [event.flag]
    return flags


def flag_incomplete_trace(source: str, event: MultilineEvent) -> Flag:
    """Flag a trace whose last line never came. It is still an error, but has no template."""
    record, text = event.telling, headline(event.telling.message)
    name, checksum = service_name(record.program), f"{zlib.crc32(text.encode()):08x}"
    summary = f"{name}: {text}" if name else text
    claim = FlagDetails("new_error", name or text, "warning", summary, fact=f"new_error {checksum}")
    flag = flag_of(source, record, key_of(source, record, checksum), claim, event.quotes())
    return changed(flag, file=event.file)
