"""Reads the first line of each of an agent's commitments, in bounded memory."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cells.text import uncoloured

MAX_BYTES = 64 << 20
MAX_KEPT = 1000
_MAX_LINE = 1 << 20
_MAX_JSON_BYTES = 8 << 20
_MAX_FILES = 100_000

_ITEM = re.compile(r" ?(?:[-*+\u2022\u2013]|\d{1,6}[.)])\s+(?:\[([ xX])\]\s+)?(\S.*)")
_HEADING = re.compile(r"(#{1,6})\s+(\S.*)")
_FIELDS = "title", "text", "commitment", "summary", "subject", "content", "description"


@dataclass
class FirstLines:
    kept: list[str] = field(default_factory=list)
    count: int = 0

    def add(self, line: str) -> None:
        self.count += 1
        if len(self.kept) < MAX_KEPT:
            self.kept.append(line.strip()[:400])


@dataclass
class Commitments:
    lines: FirstLines
    size: int
    changed: float


def read_commitments(place: str) -> Commitments:
    path = Path(place).expanduser()
    if path.is_dir():
        return _of_folder(path)
    status = path.stat()
    limit = _MAX_JSON_BYTES if path.suffix.lower() == ".json" else MAX_BYTES
    if status.st_size > limit or not path.is_file():
        raise ValueError(f"{place} must be a folder, or a regular file of at most {limit >> 20} MiB")
    match path.suffix.lower():
        case ".json":
            entries = _json(path.read_text("utf-8-sig"), place)
            if not isinstance(entries, list):
                raise ValueError(f"{place} must hold a list")
            lines = _of_entries(entries)
        case ".jsonl":
            numbered = enumerate(_lines(path), 1)
            lines = _of_entries(_json(line, f"{place}:{at}") for at, line in numbered if line.strip())
        case _:
            lines = of_text(_lines(path))
    return Commitments(lines, status.st_size, status.st_mtime)


def of_text(lines: Iterable[str]) -> FirstLines:
    """Take the headings and list items, or else the paragraphs, or the lines of a single paragraph."""
    marked, paragraphs, plain = FirstLines(), FirstLines(), FirstLines()
    after_gap, titled, titles, ticked = True, False, 0, False
    for line in map(uncoloured, lines):
        if item := _ITEM.match(line):
            if item[1] in ("x", "X"):
                ticked = True
            else:
                marked.add(item[2])
        elif heading := _HEADING.match(line):
            titles += heading[1] == "#"
            if heading[1] == "#" and not (marked.count or plain.count):
                titled = True
            marked.add(heading[2])
        elif line.strip() and not (line[0].isspace() and plain.count):
            plain.add(line)
            if after_gap or not paragraphs.count:
                paragraphs.add(line)
        after_gap = not line.strip()
    if titled and titles == 1:
        marked = FirstLines(marked.kept[1:], marked.count - 1)
    return marked if marked.count or ticked else paragraphs if paragraphs.count > 1 else plain


def _of_folder(folder: Path) -> Commitments:
    files = []
    for path in folder.iterdir():
        if not path.name.startswith(".") and path.is_file():
            files.append(path.name)
        if len(files) > _MAX_FILES:
            raise ValueError(f"{folder} holds over {_MAX_FILES:,} files")
    found = Commitments(FirstLines(), 0, folder.stat().st_mtime)
    for name in sorted(files):
        status, first = (folder / name).stat(), ""
        if found.lines.count < MAX_KEPT:
            with (folder / name).open(encoding="utf-8-sig", errors="replace") as file:
                first = file.read(4096).strip().partition("\n")[0].lstrip("# ")
        found.lines.add(f"{name}: {first}")
        found.size, found.changed = found.size + status.st_size, max(found.changed, status.st_mtime)
    return found


def _of_entries(entries: Iterable[object]) -> FirstLines:
    lines = FirstLines()
    for entry in entries:
        if isinstance(entry, dict):
            entry = next((entry[name] for name in _FIELDS if entry.get(name)), entry)
        text = entry if isinstance(entry, str) else json.dumps(entry, ensure_ascii=False)
        lines.add(text.strip().partition("\n")[0])
    return lines


def _json(text: str, place: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{place} is not JSON: {error}") from None


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        try:
            while line := file.readline(_MAX_LINE):
                yield line
                while line and not line.endswith("\n"):
                    line = file.readline(_MAX_LINE)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8; save it as that") from None
