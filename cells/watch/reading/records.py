"""A line's time, host, program and message."""

import re

from msgspec import Struct

from cells.watch.messages import Lines
from cells.watch.reading.shapes import LEVEL_WORDS
from cells.watch.reading.stamps import STYLES, latest_plausible, start_of_minute

# Host, program and process id. The kernel repeats its uptime after them.
_HOST = r"([\w.@/\xa1-\uffff-]{1,100})"
_HEADER = rf"(?:\s+(?:{_HOST}\s+)?" + r"([\w./@()-]{1,100})(?:\[(\d{1,9})\])?:(?!\S)(?: \[ *\d+\.\d+\])?)?\s*"
_MATCHERS = [re.compile(style.pattern + _HEADER, re.ASCII).match for style in STYLES]
_STAMP_ONLY = [re.compile(style.pattern + r"\s*", re.ASCII).match for style in STYLES]
# The kernel and systemd are known by name, also after a time that cannot be read.
_STRANGE_STAMP = r"(?:(?:[^\s:]{1,12} {1,2}){0,4}\d\d?:\d\d:\d\d\S{0,16}(?: [AP]M)? )?"
_UNSTAMPED = re.compile(
    rf"(?:{_STRANGE_STAMP}(?:([\w.-]{{1,100}}) )?(kernel|systemd(?=\[))(?:\[(\d{{1,9}})\])?: )?\s*"
).match
_RFC_5424 = re.compile(r"(\S+) (\S+) (?:(\d{1,9})|\S+) \S+ (?:-|(?:\[[^\]]*\])+) ?\ufeff?").match
_UPTIME = [style.clock for style in STYLES].index("uptime")
_NO_NAME = frozenset(f"{LEVEL_WORDS}|failed|exception|refused|denied|log".split("|"))
_COLOUR = re.compile(r"(?:\x1b|#033)\[[0-9;]*m")


class Record(Struct, gc=False):
    line: int
    at: float
    host: str
    program: str
    pid: str
    priority: int
    """Syslog's, from 0 to 7."""
    message: str
    text: str


class Place(Struct):
    """What reading a log has to remember from one batch to the next."""

    style: int = 0
    at: float | None = None
    stamped: int = 0
    """How many lines gave their time."""
    uptime: float = 0.0
    boot: float | None = None


def read_records(place: Place, lines: Lines) -> list[Record]:
    """Parse a batch. A line with no time of its own has that of the line before it.

    In a log with no times at all, lines count as a second apart, unless they are read as they are written.
    """
    records = []
    style, at = place.style, place.at
    minute_now, tail_now, start = None, None, None
    for number, text in enumerate(lines.texts, lines.first):
        if "[" in text and ("\x1b" in text or "#033" in text):
            text = _COLOUR.sub("", text)
        found = _MATCHERS[style](text)
        if found is None:
            style, found = _find_style(text, style)
            minute_now = None
        if found is not None:
            priority, minute, seconds, tail, host, program, pid = found.groups("")
            if minute != minute_now or tail != tail_now or style == _UPTIME:
                previous = at if place.stamped and not lines.live else None
                start = _start(
                    place, style, minute, seconds, tail, latest_plausible(previous, lines.at), lines
                )
                minute_now, tail_now = minute, tail
        if found is None or start is None:
            if at is None or not place.stamped:
                at = lines.at if lines.live or at is None else at + 1
            found = _UNSTAMPED(text)
            assert found is not None
            priority, (host, program, pid) = "", found.groups("")
        else:
            at = place.at = start + float(seconds.replace(",", "."))
            place.stamped += 1
            if not pid and program != "kernel" and (program or priority or style == _UPTIME):
                found, host, program, pid = _doubtful_header(style, text, found, host, program)
        level = int(priority) & 7 if priority else 6
        records.append(Record(number, at, host, program, pid, level, text[found.end() :], text))
    place.style, place.at = style, at
    return records


def _find_style(text: str, current: int) -> tuple[int, re.Match[str] | None]:
    for style, matcher in enumerate(_MATCHERS):
        if style != current and (found := matcher(text)):
            return style, found
    return current, None


def _start(
    place: Place, style: int, minute: str, seconds: str, tail: str, latest: float, lines: Lines
) -> float | None:
    """Return the time from which the stamp's seconds count."""
    if minute:
        return start_of_minute(style, minute, tail, latest)
    if STYLES[style].clock == "wall":
        return 0.0
    uptime = float(seconds)
    if place.boot is None or uptime < place.uptime - 60:  # The machine has started again.
        place.boot = (lines.at if lines.live or place.at is None else place.at) - uptime
    place.uptime = uptime
    return place.boot


def _doubtful_header(
    style: int, text: str, found: re.Match[str], host: str, program: str
) -> tuple[re.Match[str], str, str, str]:
    """With no process id, `word word:` is a header only where headers are usual, and not in `ERROR main:`."""
    if host and STYLES[style].syslog and host.lower() not in _NO_NAME and program.lower() not in _NO_NAME:
        return found, host, program, ""
    bare = (_STAMP_ONLY[style](text) if program else None) or found
    if text[:1] == "<" and ">1 " in text[:7] and (header := _RFC_5424(text, bare.end())):
        return header, header[1], header[2], header[3] or ""
    return bare, "", "kernel" if STYLES[style].clock == "uptime" else "", ""
