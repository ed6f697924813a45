"""Following files through rotation. Blocking: call it in a thread.

A file is identified by its content, because rotation changes its name and copying changes its inode. A cursor
holds checksums of the file's first bytes and of the last bytes read; reading continues in whichever file
matches both. That covers renaming, copytruncate, a file that has regrown past the old offset, and any of
these while the watch was down. The inode only breaks ties.
"""

import glob
import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from msgspec import Struct
from msgspec.structs import replace

from cells.text import is_text
from cells.watch.reading.lines import CHUNK_BYTES, decode, why_not_a_log

MAX_FILES = 200
BACKLOG_BYTES = 1 << 20
_SAMPLE = 256
_ROTATIONS = 20
_OLD_FILE_GRACE = 60.0
READ_ERRORS = (OSError, EOFError, zlib.error)


class TailCursor(Struct, frozen=True):
    path: str
    inode: int = 0
    offset: int = 0
    line: int = 0
    """How many lines lie before the offset."""
    head: int = 0
    last: int = 0
    skipping: bool = False
    """The offset is inside an overlong line, whose start has been passed on."""
    backlog: int = 0
    """The file's size when the watch first saw it."""
    rotated: float = 0.0
    """When it was found under another name. A writer may add to it until it reopens its log."""
    modified: float = 0.0


class TailChunk(NamedTuple):
    path: str
    first: int
    texts: list[str]
    backlog: bool


class TailProgress(NamedTuple):
    cursors: list[TailCursor]
    pieces: list[TailChunk]
    blind: str | None
    more: bool


def matches(pattern: str) -> list[str]:
    path = str(Path(pattern).expanduser())
    if os.path.lexists(path):
        return [path]
    return sorted(each for each in glob.glob(path, recursive=True) if _is_plain(each))  # noqa: PTH207


def _is_plain(path: str) -> bool:
    return not path.endswith((".gz", ".xz", ".zst", ".bz2")) and not os.path.isdir(path)  # noqa: PTH112


def _open(path: str) -> BinaryIO:
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise OSError("it is not a regular file")
    return cast("BinaryIO", gzip.open(path)) if path.endswith(".gz") else Path(path).open("rb")


def _checksums(file: BinaryIO, offset: int) -> tuple[int, int]:
    size = min(offset, _SAMPLE)
    file.seek(0)
    head = zlib.crc32(file.read(size))
    file.seek(offset - size)
    return head, zlib.crc32(file.read(size))


def _continues(path: str, cursor: TailCursor) -> bool:
    try:
        with _open(path) as file:
            return _checksums(file, cursor.offset) == (cursor.head, cursor.last)
    except READ_ERRORS:
        return False


def _rotations(path: str) -> list[str]:
    """Return the files that `path` may have been rotated to, newest first."""
    here = Path(path)
    names = {
        *here.parent.glob(f"{glob.escape(here.name)}[._]*"),
        *here.parent.glob(f"{glob.escape(here.name)}-*"),
    }
    dated = set(here.parent.glob(f"{glob.escape(here.stem)}[.-][0-9]*")) - {here}
    return sorted(filter(is_text, map(str, names | dated)), key=lambda each: (-_modified(each), each))[
        :_ROTATIONS
    ]


def _modified(path: str) -> float:
    try:
        return Path(path).stat().st_mtime
    except OSError:
        return 0.0


def _inode(path: str) -> int:
    try:
        return Path(path).stat().st_ino % 2**63
    except OSError:
        return 0


def _relocated(cursors: list[TailCursor], paths: list[str], now: float) -> Iterator[TailCursor]:
    """Yield each cursor at the file that now holds what it was reading, oldest first."""
    # A cursor at offset 0 has no checksums, so only the inode identifies its file.
    stays = [x for x in cursors if (x.offset or x.inode == _inode(x.path)) and _continues(x.path, x)]
    taken = {cursor.path for cursor in stays}
    for cursor in (each for each in cursors if each not in stays):
        older = [each for each in _rotations(cursor.path) if each not in taken]
        candidates = sorted({*older, *paths} - taken, key=lambda each: (_inode(each) != cursor.inode, each))
        found = next(
            (
                x
                for x in candidates
                if (_continues(x, cursor) if cursor.offset else _inode(x) == cursor.inode)
            ),
            None,
        )
        if found:
            taken.add(found)
            yield replace(cursor, path=found, inode=_inode(found), rotated=0.0 if found in paths else now)
        # Files that were created and rotated since the last read.
        since = max(cursor.modified, _modified(found)) if found else cursor.modified
        for path in reversed(older):
            if path not in taken and path not in paths and _modified(path) > since:
                taken.add(path)
                yield TailCursor(path, _inode(path), rotated=now, modified=_modified(path))
    yield from stays


def _at_backlog(path: str) -> TailCursor:
    """Start near the end, at the beginning of a line."""
    with _open(path) as file:
        size = os.fstat(file.fileno()).st_size
        offset = line = 0
        while offset < size - BACKLOG_BYTES and (data := file.read(CHUNK_BYTES) + file.readline(CHUNK_BYTES)):
            offset, line = offset + len(data), line + data.count(b"\n")
        return TailCursor(path, _inode(path), offset, line, *_checksums(file, offset), backlog=size)


def _read(cursor: TailCursor, *, finished: bool) -> tuple[TailCursor, TailChunk, bool]:
    with _open(cursor.path) as file:
        if why := why_not_a_log(file.read(8)):
            raise OSError(why)
        file.seek(cursor.offset)
        backlog = cursor.offset < cursor.backlog
        data = file.read(CHUNK_BYTES)
        full = len(data) == CHUNK_BYTES
        if backlog and (end := data.rfind(b"\n", 0, cursor.backlog - cursor.offset)) >= 0:
            full, data = full or end + 1 < len(data), data[: end + 1]
        else:
            backlog = False
        whole, newline, rest = data.rpartition(b"\n")
        texts, used, skipping = decode(whole) if newline else [], len(whole + newline), False
        if not newline and (full or (finished and rest)):
            texts, used, skipping = decode(rest), len(rest), True
        if cursor.skipping:
            texts, skipping = texts[1:], skipping or not newline
        offset = cursor.offset + used
        head, last = _checksums(file, offset)
    moved = replace(
        cursor, offset=offset, line=cursor.line + len(texts), head=head, last=last, skipping=skipping
    )
    moved = replace(moved, inode=_inode(cursor.path), modified=_modified(cursor.path))
    return (
        moved,
        TailChunk(cursor.path, cursor.line + 1, texts, backlog),
        full or (finished and offset < cursor.offset + len(data)),
    )


def advance(pattern: str, cursors: list[TailCursor] | None, now: float) -> TailProgress:
    """Read some of what is new. No cursors means that the pattern has never been read."""
    paths = matches(pattern)
    blind = None if paths else "there is no such file"
    if odd := next((path for path in paths if not is_text(path)), None):
        blind, paths = f"the name {odd!a} is not UTF-8", list(filter(is_text, paths))
    if len(paths) > MAX_FILES:
        blind = f"it matches {len(paths):,} files, and only the {MAX_FILES} newest are read"
        paths = sorted(paths, key=_modified)[-MAX_FILES:]
    known = list(_relocated(cursors or [], paths, now))
    # Keep the cursor of a file that cannot be opened right now.
    known += [x for x in cursors or () if x.path in paths and not os.access(x.path, os.R_OK)]
    known += [TailCursor(path) for path in paths if path not in {cursor.path for cursor in known}]
    kept, pieces, more = [], [], False
    for cursor in known:
        # Read rotated files first, so that lines stay in order.
        if more and cursors is not None:
            kept.append(cursor)
            continue
        finished = bool(cursor.rotated) and abs(now - cursor.rotated) > _OLD_FILE_GRACE
        try:
            if cursors is None:
                cursor = _at_backlog(cursor.path)
            cursor, piece, unread = _read(cursor, finished=finished)
        except READ_ERRORS as error:
            name = "" if cursor.path == pattern else f"{cursor.path}: "
            blind, unread = f"{name}{getattr(error, 'strerror', None) or error}", False
        else:
            pieces += [piece] if piece.texts else []
        more |= unread
        if unread or not (finished or (cursor.path not in paths and not cursor.rotated)):
            kept.append(cursor)
    return TailProgress(kept, pieces, blind, more)
