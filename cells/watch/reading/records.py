"""Parsing a log line into its time, host, program and message."""

import re
from collections.abc import Callable
from functools import cache

from msgspec import Struct

from cells.watch.messages import Lines
from cells.watch.reading.message_shapes import LEVEL_WORDS
from cells.watch.reading.timestamps import STYLES, Style, latest_plausible, start_of_minute

# Host, program and process id. The kernel repeats its uptime after them.
# The host has letters of any script, digits and "_.@/-". A class that lists them is slow to compile.
_HOST = r"([^\x00-,:-?\[-^`{-\xa0]{1,100}+)"
_HEADER = (
    rf"(?:\s++(?:{_HOST}\s++)?" + r"([\w./@()-]{1,100}+)(?:\[(\d{1,9})\])?:(?!\S)(?: \[ *\d+\.\d+\])?)?\s*"
)
# Caddy's seconds since the epoch, and Traefik's time, which comes after the whole request.
_JSON_STAMPS = (
    r"""()(?=\{.{0,200}?"(?:ts|time|timestamp)": ?()(1\d{9}(?:\.\d{1,9})?)()[,}])""",
    r"""()(?=\{.*"time": ?"(\d{4}-\d\d-\d\dT\d\d:\d\d):(\d\d(?:\.\d{1,9})?)(Z|[+-]\d\d:\d\d)")""",
)
_STYLES = [*STYLES, *(Style(each, None) for each in _JSON_STAMPS)]
_ISO = 0
# Recognise the kernel and systemd by name, even after a timestamp in an unknown format.
_UNKNOWN_STAMP = r"(?:(?:[^\s:]{1,12} {1,2}){0,4}\d\d?:\d\d:\d\d\S{0,16}(?: [AP]M)? )?"
_UNSTAMPED = re.compile(
    rf"(?:{_UNKNOWN_STAMP}(?:([\w.-]{{1,100}}) )?(kernel|systemd(?=\[))(?:\[(\d{{1,9}})\])?: )?\s*"
).match
_RFC_5424 = re.compile(r"(\S+) (\S+) (?:(\d{1,9})|\S+) \S+ (?:-|(?:\[[^\]]*\])+) ?\ufeff?").match
_UPTIME = [style.clock for style in STYLES].index("uptime")
_NOT_A_NAME = frozenset(f"{LEVEL_WORDS}|failed|exception|refused|denied|log".split("|"))
_COLOUR = re.compile(r"(?:\x1b|#033)\[[0-9;]*m")
_NO_BREAK = str.maketrans("\u00a0\u2007\u202f", "   ", "\u2060\u200b")


class LogRecord(Struct, gc=False):
    line: int
    at: float
    host: str
    program: str
    pid: str
    priority: int
    """The syslog priority, from 0 to 7."""
    message: str
    text: str
    indented: bool = False
    unstamped: bool = False
    """The line has no timestamp, although other lines of its log do."""


class ParserState(Struct):
    """The parser's state for one log, kept from one batch to the next."""

    style: int = 0
    at: float | None = None
    stamped: int = 0
    """How many lines had a timestamp."""
    uptime: float = 0.0
    boot: float | None = None
    read: float | None = None
    """When the last batch was read."""


def read_records(state: ParserState, lines: Lines) -> list[LogRecord]:
    """Parse a batch. A line with no timestamp gets the time of the previous line.

    In a log with no timestamps at all, lines count as one second apart, unless the log is read live.
    """
    records = []
    style, at, stamped = state.style, state.at, state.stamped
    match, minute_now, tail_now, start = _matcher(style), "", "", None
    whole = "\n".join(lines.texts)
    has_escapes, is_plain = "#0" in whole, whole.isascii() and "\x1b" not in whole and "#033" not in whole
    for number, text in enumerate(lines.texts if is_plain else map(_plain, lines.texts), lines.first):
        found = match(text)
        if found is None:
            style, found = _find_style(text, style)
            match, start = _matcher(style), None
        if found is not None:
            priority, minute, seconds, tail, host, program, pid = found.groups("")
            if minute != minute_now or tail != tail_now or start is None or style == _UPTIME:
                # The minute is always the last two digits. Within one hour, add the difference instead of
                # parsing the date again.
                same_hour = minute[:-2] == minute_now[:-2] and tail == tail_now
                if start and minute and same_hour and minute[-2] < "6":
                    start += 60 * (int(minute[-2:]) - int(minute_now[-2:]))
                else:
                    state.at = at if stamped else state.at
                    latest = latest_plausible(at if stamped and not lines.live else None, lines.at)
                    start = _base_time(state, style, minute, seconds, tail, latest, lines)
                minute_now, tail_now = minute, tail
            if start is not None:
                at = start + float(seconds.replace(",", ".") if "," in seconds else seconds)
                stamped += 1
                if not pid and program != "kernel" and (program or priority or style == _UPTIME):
                    found, host, program, pid = _ambiguous_header(style, text, found, host, program)
                level, end = int(priority) & 7 if priority else 6, found.end()
                message = text[end:]
                has_indent = end > 1 and (text[end - 2] == " " or text[end - 1] == "\t")
                indented = has_indent or (has_escapes and message[:4] == "#011")
                records.append(LogRecord(number, at, host, program, pid, level, message, text, indented))
                continue
        if at is None or not stamped:
            at = lines.at if lines.live or at is None else at + 1
        found = _UNSTAMPED(text)
        assert found is not None
        (host, program, pid), end = found.groups(""), found.end()
        indented = text[end - 2 : end].isspace() if program else end > 0
        records.append(LogRecord(number, at, host, program, pid, 6, text[end:], text, indented, stamped > 0))
    if lines.live and at is not None and state.read is not None and 0 < stamped == state.stamped:
        at += max(lines.at - state.read, 0)  # No timestamp in this batch: add the elapsed time.
        for record in records:
            record.at = at
    state.style, state.at, state.stamped, state.read = style, at, stamped, lines.at
    return records


def _plain(text: str) -> str:
    """Remove colour codes, and replace non-breaking spaces."""
    text = text if text.isascii() else text.translate(_NO_BREAK)
    return _COLOUR.sub("", text) if "\x1b" in text or "#033" in text else text


@cache
def _matcher(style: int, after: str = _HEADER) -> Callable[[str], re.Match[str] | None]:
    return re.compile(_STYLES[style].pattern + after, re.ASCII).match


def _find_style(text: str, current: int) -> tuple[int, re.Match[str] | None]:
    for style in range(len(_STYLES)):
        if style != current and (found := _matcher(style)(text)):
            return style, found
    return current, None


def _base_time(
    state: ParserState, style: int, minute: str, seconds: str, tail: str, latest: float, lines: Lines
) -> float | None:
    """Return the time from which the stamp's seconds count."""
    if minute:
        return start_of_minute(style if style < len(STYLES) else _ISO, minute, tail, latest)
    if _STYLES[style].clock == "wall":
        return 0.0
    uptime = float(seconds)
    if state.boot is None or uptime < state.uptime - 60:  # The machine has rebooted.
        state.boot = (lines.at if lines.live or state.at is None else state.at) - uptime
    state.uptime = uptime
    return state.boot


def _ambiguous_header(
    style: int, text: str, found: re.Match[str], host: str, program: str
) -> tuple[re.Match[str], str, str, str]:
    """Decide whether `word word:` with no process id is a syslog header.

    It is only in formats that usually have one, and never in a case such as `ERROR main:`.
    """
    if (
        host
        and _STYLES[style].syslog
        and host.lower() not in _NOT_A_NAME
        and program.lower() not in _NOT_A_NAME
    ):
        return found, host, program, ""
    bare = (_matcher(style, r"\s*")(text) if program else None) or found
    if text[:1] == "<" and ">1 " in text[:7] and (header := _RFC_5424(text, bare.end())):
        return header, header[1], header[2], header[3] or ""
    return bare, "", "kernel" if _STYLES[style].clock == "uptime" else "", ""
