"""Converting entries of `journalctl -o json` and of Docker's JSON log files to syslog lines."""

import re
from datetime import UTC, datetime

import msgspec
from msgspec import Struct, field

from cells.alerts.redaction import redact

_HEAD, _TAIL = 1200, 500
"""How many characters to keep from each end of a long message. A traceback has its cause at the end."""
_CHARACTER = rb'(?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u])'
_BYTE = rb"(?:\d{1,3}, ?)"
_LONG_VALUE = re.compile(
    rb'("%b{0,8000})(%b*)("|(?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z)|(\[%b{8000})(%b*)'
    % (_CHARACTER, _CHARACTER, _BYTE, _BYTE)
)
_RAW_TAIL = 4000
"""Far more than `_TAIL`, so that redaction still sees the name of a secret near the end."""

# The journal writes binary data as an array of bytes, a repeated field as an array, and a huge one as null.
Value = str | list[int | str | list[int] | None] | int | None


class JournalEntry(Struct):
    cursor: str | None = field(name="__CURSOR", default=None)
    microseconds: str | int | None = field(name="__REALTIME_TIMESTAMP", default=None)
    message: Value | msgspec.UnsetType = field(name="MESSAGE", default=msgspec.UNSET)
    priority: Value = field(name="PRIORITY", default=None)
    host: Value = field(name="_HOSTNAME", default=None)
    identifier: Value = field(name="SYSLOG_IDENTIFIER", default=None)
    command: Value = field(name="_COMM", default=None)
    unit: Value = field(name="_SYSTEMD_UNIT", default=None)
    transport: Value = field(name="_TRANSPORT", default=None)
    pid: Value = field(name="_PID", default=None)
    log: str | None = None
    time: str | float | None = None


_decode = msgspec.json.Decoder(JournalEntry).decode


def read_entry(line: str) -> JournalEntry | None:
    try:
        return _decode(line)
    except (msgspec.DecodeError, RecursionError):
        return None


def shortened(partial: bytes) -> bytes:
    """Cut the middle out of the long values of a partly received entry, keeping it valid JSON."""
    return _LONG_VALUE.sub(_without_middle, partial)


def _without_middle(value: re.Match[bytes]) -> bytes:
    head, rest, end, array_head, array_rest = value.groups(b"")
    tail = re.findall(_CHARACTER, rest) if head else re.findall(_BYTE, array_rest)
    return b"".join([head or array_head, *tail[-_RAW_TAIL:], end])


def same_entry(cursor: str, other: str) -> bool:
    """Compare cursors without their sequence numbers, which change when journald flushes to disk."""
    first, second = ({x for x in each.split(";") if x[:2] not in ("s=", "i=")} for each in (cursor, other))
    return first == second


def _message(value: Value | msgspec.UnsetType) -> str:
    if value is None:
        return "(a long message, which journalctl leaves out without --all)"
    text = " ".join(_text(value).splitlines())
    if len(text) > _HEAD + _TAIL:
        text = redact(text)  # Redact first: truncation could separate a secret from its name.
    return f"{text[:_HEAD]} [...] {text[-_TAIL:]}" if len(text) > _HEAD + _TAIL else text or "(no message)"


def _text(value: Value | msgspec.UnsetType) -> str:
    if not isinstance(value, list):
        return str(value) if isinstance(value, str | int) else ""
    if all(isinstance(each, int) for each in value):
        return bytes(each & 255 for each in value if isinstance(each, int)).decode(errors="replace")
    return " ".join(_text(list(each) if isinstance(each, list) else each) for each in value)


def _word(value: Value) -> str:
    return "_".join(_text(value).replace(":", " ").split())


def as_syslog(line: str) -> str:
    """Convert a journal or Docker entry to a syslog line. Return any other line unchanged."""
    entry = read_entry(line)
    if entry is None:
        return line
    if entry.log is not None and isinstance(entry.time, str):
        return " ".join([entry.time, *entry.log.splitlines()])
    if entry.microseconds is None:
        return line
    try:
        stamp = datetime.fromtimestamp(int(entry.microseconds) / 1e6, UTC).isoformat(timespec="microseconds")
    except (ValueError, OverflowError, OSError):
        return line
    unnamed = "kernel" if entry.transport == "kernel" else "unknown"
    tag = _word(entry.identifier) or _word(entry.command) or _word(entry.unit) or unnamed
    pid = f"[{entry.pid}]" if _text(entry.pid).isdigit() else ""
    # All output of a service gets priority 6, so only the more severe priorities carry information.
    priority = f"<{entry.priority}>" if _text(entry.priority) in ("0", "1", "2", "3", "4") else ""
    return f"{priority}{stamp} {_word(entry.host) or 'localhost'} {tag}{pid}: {_message(entry.message)}"
