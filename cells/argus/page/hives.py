"""The hives of argus in a colony, and how the page names one."""

from msgspec import Struct

from cells.argus.receipts.reader import argus_paths
from colony.page import Record


class ArgusHive(Struct, frozen=True):
    path: str
    at: str | None
    """What to give as `--at`, and as `at` in an address. None if it is the only one."""

    def address(self, view: str, name: str) -> dict[str, str]:
        return {view: name} if self.at is None else {view: name, "at": self.at}

    def prefixed(self, text: str) -> str:
        return text if self.at is None else f"{self.at}: {text}"


def argus_hives(record: Record, at: str = "") -> list[ArgusHive]:
    """Return every argus hive, or only the one at the path `at`."""
    paths = argus_paths(record.graph)
    wanted = (x for x in paths if not at or x.strip("/") == at.strip("/"))
    return [ArgusHive(x, (x or "/") if paths[1:] else None) for x in wanted]
