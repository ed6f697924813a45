"""Paths of nodes: `/` is the root hive, and `/watch/gate` is the cell `gate` in the hive `watch`."""

import unicodedata
from collections.abc import Iterator

ROOT = "/"
RESERVED = "/colony"
DOOR = "/colony/mutations"


def join(scope: str, name: str) -> str:
    """Resolve `name` against a hive. `.` is the hive itself."""
    whole = unicodedata.normalize("NFC", f"{scope}/{name}")  # So that é is one name however it was typed.
    return "/" + "/".join(part for part in whole.split("/") if part not in ("", "."))


def parent(path: str) -> str:
    return path.rpartition("/")[0] or ROOT


def seen_from(cell: str, path: str) -> str:
    """Resolve a path that a cell gives: absolute, or relative to the cell's own hive."""
    return join(ROOT if path.startswith("/") else parent(cell), path)


def ancestors(path: str) -> Iterator[str]:
    """Yield the hives around `path`, from the nearest to the root."""
    while path != ROOT:
        path = parent(path)
        yield path


def is_inside(path: str, hive: str) -> bool:
    return path != hive and (hive == ROOT or path.startswith(hive + "/"))


def is_within(path: str, hive: str) -> bool:
    return path == hive or is_inside(path, hive)


def relative(path: str, hive: str) -> str:
    return path.removeprefix(hive).lstrip("/") or "."
