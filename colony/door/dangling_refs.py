"""Warnings for params that name a missing cell. The door allows these: the cell may be added later."""

from collections.abc import Collection, Iterable, Iterator

from colony import paths
from colony.cell import Cell
from colony.words import did_you_mean


def dangling_refs(cells: Iterable[tuple[str, Cell]], known: Collection[str]) -> Iterator[str]:
    for path, cell in cells:
        for name in cell.addressees():
            if (meant := paths.seen_from(path, name)) not in known:
                hint = did_you_mean(meant, known)
                yield f"{path} names {name!r}, and there is no cell at {meant}{hint}"
