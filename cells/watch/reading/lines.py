"""Splitting bytes into physical lines, in bounded memory."""

import gzip
import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from cells.alerts.redaction import redact
from cells.watch.reading.journal_json import as_syslog
from colony import ColonyError

CHUNK_BYTES = 128 << 10
MAX_LINE_BYTES = 128 << 10
MAX_LINE_CHARACTERS = 2000
_TAIL, _GAP = 900, " [...] "
_JSON_DOCUMENT = re.compile(rb'\s*(?:\[\s*\{\s*"|\{\r?\n\s*")')
_ROTATION = re.compile(r"[-_.]?20\d\d[-_.]?\d\d[-_.]?\d\d(?:[-_T]\d+)?(?=[^/]*$)|(?:\.\d{1,3})?(?:\.gz)?$")


@lru_cache(maxsize=256)
def log_name(file: str) -> str:
    """Return a file's name without the date or the number that rotation gives it."""
    return _ROTATION.sub("", file)


def decode(data: bytes) -> list[str]:
    """Return the lines of `data`, whose final newline must already be removed."""
    # A file that was open during a power failure has runs of NUL in it.
    text = data.decode("utf-8-sig", errors="replace").replace("\0", "")
    lines = text.split("\n")
    if "{" in text:
        lines = [as_syslog(line) if line[:1] == "{" else line for line in lines]
    if "\r" in text:
        lines = [line.rstrip("\r") for line in lines]
    return [line if len(line) <= MAX_LINE_CHARACTERS else _truncate(line) for line in lines]


def _truncate(line: str) -> str:
    """Redact first: truncation could remove the quote or the `@` by which a secret is recognised."""
    line = redact(line)
    # A request in JSON has its status at the end, and a folded traceback its exception.
    if len(line) > MAX_LINE_CHARACTERS and (line[0] == "{" or "#012" in line):
        return f"{line[: MAX_LINE_CHARACTERS - _TAIL - len(_GAP)]}{_GAP}{line[-_TAIL:]}"
    return line[:MAX_LINE_CHARACTERS]


class Splitter:
    """Buffers a partial line until its newline arrives, and truncates a line that is too long."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> list[str]:
        whole, newline, rest = data.rpartition(b"\n")
        if not newline:
            self._partial = (self._partial + data)[:MAX_LINE_BYTES]
            return []
        whole, self._partial = self._partial + whole, rest
        return decode(whole)

    def finish(self) -> list[str]:
        return decode(self._partial) if self._partial else []


def why_not_a_log(head: bytes) -> str | None:
    """Return why a file that starts with `head` cannot be read as a text log, or None if it can."""
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "it is UTF-16 text; save it as UTF-8"
    if head.startswith(b"LPKSHHRH"):
        return "it is a binary journal; export it with journalctl --file FILE -o json"
    if head.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9", b"PK\x03\x04")):
        return "it is compressed; unpack it (scan and replay read gzip, under a name that ends in .gz)"
    if b"\r" in head.rstrip(b"\r") and b"\n" not in head:
        return "its lines end in a bare CR; save it with LF or CRLF"
    if _JSON_DOCUMENT.match(head):
        return "it is one JSON document; export one entry per line, as journalctl -o json does"
    return None


def read_file(path: Path) -> Iterator[list[str]]:
    """Yield a whole file's lines in batches, including an unterminated last line."""
    splitter = Splitter()
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(CHUNK_BYTES)
            if why := why_not_a_log(data):
                raise ColonyError(f"cannot read {path}: {why}")
            while data:
                if lines := splitter.feed(data):
                    yield lines
                data = file.read(CHUNK_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise ColonyError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if lines := splitter.finish():
        yield lines
