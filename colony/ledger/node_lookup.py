"""Looking up a node's id by its path."""

from colony import paths
from colony.errors import ColonyError
from colony.ledger.database import Database
from colony.words import did_you_mean


class NoSuchCell(ColonyError):
    pass


async def find_node(database: Database, path: str) -> int:
    """Return the node at a path, or else the one that was last removed from there."""
    path = paths.join(paths.ROOT, path)
    rows = await database.read(
        "SELECT id FROM nodes WHERE path = ? ORDER BY removed_in IS NULL DESC, removed_in DESC", path
    )
    if not rows:
        near = await database.read("SELECT path FROM nodes WHERE removed_in IS NULL LIMIT 1000")
        known = [each for (each,) in near]
        raise NoSuchCell(f"there is no cell at {path}{did_you_mean(path, known)}")
    return int(rows[0][0])
