"""Classifying the lines of a traceback or other multi-line event."""

import re
from enum import IntEnum

from msgspec import structs

from cells.watch.reading.records import LogRecord


class TracebackPart(IntEnum):
    NONE = 0
    FRAME = 1
    """It adds detail to the line before it."""
    CAUSE = 2
    """Java's `Caused by:`."""
    CHAIN = 3
    """Python's line between two tracebacks."""
    EXCEPTION = 4
    PYTHON = 5
    """This member and the following ones start a trace."""
    NODE = 6
    RUST = 7
    PANIC = 8
    """Go's, or Rust's before 1.73. The message is on the same line."""
    KERNEL = 9
    CALL_TRACE = 10
    """The body of a kernel report. Any line may come before it."""
    FOLDED = 11
    """It holds a whole trace, as one syslog message or journal entry can."""


_EXCEPTION = r"[\w.$]{0,200}(?:Error|Exception|Throwable)(?: \[\w+\])?(?::|$)"
# These are matched after every digit is replaced by 0, so rsyslog's #011 for a tab is #000.
_PARTS = {
    TracebackPart.FRAME: r"""at (?:(?:async |new )?\S+(?: \[as \w+\])? ?\(.*\)|\S+:0+(?::0+)?$)"""
    r"""|File ".*", line 0"""
    r"|\.\.\. 0+ (?:more|common frames)|Suppressed: |Node\.js v0"
    r"|goroutine 0+ .*\]:$|created by \S+( in goroutine 0+)?$|\[signal SIG|runtime stack:|exit status 0$"
    r"|[\w/-]+\.[\w./*()\[\]-]+\((?:[{.0][^()]*)?\)$|panic\(\{|\S+\.(?:go|s):0+(?: \+0x|$)"
    r"|stack backtrace:|0+: +(?:0x\w+ - )?\S*(?:::|rust_)|note: .*RUST_BACKTRACE|\[0+-0+\] #000",
    TracebackPart.CAUSE: r"Caused by: ",
    TracebackPart.CHAIN: r"During handling of the above exception|The above exception was the direct cause",
    TracebackPart.EXCEPTION: rf'{_EXCEPTION}|Exception in thread "',
    TracebackPart.PYTHON: r"(?:\+ Exception Group )?Traceback \(most recent call last\):$",
    TracebackPart.NODE: r"(?:node:[\w/]+|(?:/|file:///)\S+\.[cm]?[jt]s):0+$",
    TracebackPart.RUST: r"thread '.*' (?:\(0+\) )?panicked at \S+:$",
    TracebackPart.PANIC: r"panic: |fatal error: |thread '.*' panicked at '",
    TracebackPart.KERNEL: r"-+\[ cut here \]|WARNING: CPU: |Oops: |INFO: task .* blocked for"
    r"|(?:rcu: )?INFO: rcu_"
    r"|(?:watchdog: )?BUG: (?:unable to|kernel|Bad |soft lockup|K[A-Z]+: |scheduling|sleeping|stack guard)"
    r"|general protection fault|Unable to handle kernel |Kernel panic",
    TracebackPart.CALL_TRACE: r"CPU: 0+ (?:UID|PID): |Modules linked in:|Call [Tt]race:",
}
_PART = re.compile("(?:#000)*(?:" + "|".join(f"(?P<{x.name}>{y})" for x, y in _PARTS.items()) + ")").match
_POSTGRES = re.compile(r"(?<![\w\"'])([A-Z]{3,9}):  ").search
_POSTGRES_DETAILS = frozenset(("DETAIL", "HINT", "QUERY", "CONTEXT", "LOCATION", "STATEMENT", "BACKTRACE"))
# rsyslog writes a line break as #012. In a journal entry it has become a space.
_FOLDED = re.compile(
    r'\(most recent call last\):(?:#000| ) +File "|\S(?:#000#000| \t|#000    |     )at \S|#000goroutine 0'
).search
_BREAK = re.compile(
    r"#012| (?=\t|    at |  File \"|Traceback \(most|Caused by: |During handling of the|The above exception)"
    r"|(?<![:\"^~]) (?<!  )(?=[a-z]\w{0,40}(?:\.[\w$]{1,80}){2,12}(?:Exception|Error)(?:: | \t))"
)
_LAST_FRAME = re.compile(r" (?=(?:[a-z_][\w.]{0,200}\.)?[A-Z][a-z]\w{2,80}(?:: |$))")
_SOURCE = re.compile(r"(?<=\S) (?=    \S)")


def part_of(zeroed: str) -> TracebackPart:
    """`zeroed` is a message with every digit replaced by 0."""
    if ("at " in zeroed or 'File "' in zeroed or "#000g" in zeroed) and _FOLDED(zeroed):
        return TracebackPart.FOLDED
    if found := _PART(zeroed):
        return TracebackPart[found.lastgroup or ""]
    if ":  " in zeroed and (found := _POSTGRES(zeroed, 0, 200)) and found[1] in _POSTGRES_DETAILS:
        return TracebackPart.FRAME
    return TracebackPart.NONE


def unfold(record: LogRecord) -> list[LogRecord]:
    """Split a trace that arrived as one message into lines. All keep its line number and header."""
    pieces: list[str] = []
    for piece in _BREAK.split(record.message):
        is_python = piece.startswith('  File "') and "#012" not in record.message
        frame, *exception = _LAST_FRAME.split(piece, 1) if is_python else [piece]
        pieces += [*_SOURCE.split(frame, 1), *exception] if is_python else [piece]
    header = record.text.removesuffix(record.message)
    lines = [piece.replace("#011", "\t").rstrip() for piece in pieces if piece.strip()]
    return [
        structs.replace(record, message=line.lstrip(), text=header + line, indented=line[0].isspace())
        for line in lines
    ]
