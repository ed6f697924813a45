"""The searches, as `Ledger.search`."""

import math

from colony import paths
from colony.ledger.batch import storable
from colony.ledger.database import Database
from colony.ledger.mutations import read_mutations
from colony.ledger.node_lookup import find_node
from colony.ledger.search.dead_letters import DeadLetterSet, dead_letter_set, find_dead_letters
from colony.ledger.search.failures import FoundFailure, find_failures
from colony.ledger.search.hops import FoundHop, find_hops
from colony.ledger.search.mutations import find_mutations
from colony.ledger.search.scan import SEARCH_SECONDS, Criteria, Matches
from colony.ledger.views import DeadLetter, MutationRecord


class Searches:
    """Each search returns one page. After `seconds` it returns what it has, but it always makes progress."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def traces(self, wanted: Criteria, seconds: float = SEARCH_SECONDS) -> Matches[FoundHop]:
        """For each trace with a hop that meets all the criteria, give the newest such hop."""
        return await find_hops(self._database, wanted, seconds)

    async def latest_traces(self, limit: int) -> Matches[FoundHop]:
        """Read only the newest segments, even if they have fewer than `limit` traces."""
        return await find_hops(self._database, Criteria(limit=limit), math.inf, pieces=1)

    async def dead_letters(self, wanted: Criteria, seconds: float = SEARCH_SECONDS) -> Matches[DeadLetter]:
        return await find_dead_letters(self._database, wanted, seconds)

    async def dead_letter_set(self, wanted: Criteria) -> DeadLetterSet | None:
        return await dead_letter_set(self._database, wanted)

    async def failures(self, wanted: Criteria, seconds: float = SEARCH_SECONDS) -> Matches[FoundFailure]:
        return await find_failures(self._database, wanted, seconds)

    async def mutations(self, wanted: Criteria, seconds: float = SEARCH_SECONDS) -> Matches[MutationRecord]:
        return await find_mutations(self._database, wanted, seconds)

    async def mutation(self, number: int) -> MutationRecord | None:
        return next(iter(await read_mutations(self._database, "id = ?", [number], 1)), None)

    async def check_cell(self, path: str) -> None:
        """Raise `NoSuchCell` unless a cell or a hive is at the path, or was removed from there."""
        if path != paths.ROOT:
            await find_node(self._database, storable(path))

    async def pruned_until(self) -> float | None:
        """Return the time up to which the quota has dropped the record of hops, if it has dropped any."""
        rows = await self._database.read("SELECT value FROM meta WHERE key = 'horizon'")
        return float(rows[0][0]) if rows else None

    async def dead_letters_lost(self) -> int:
        rows = await self._database.read("SELECT value FROM meta WHERE key = 'dead_letters_lost'")
        return int(rows[0][0]) if rows else 0
