"""Sampling a keyed cell's keys, in constant time however many there are."""

from colony.ledger.database import Database

KEYS_FROM_EACH_END = 8


def sample_keys(database: Database, node: int) -> list[str]:
    """Return the first and the last keys that have a state on disk."""
    end = "SELECT * FROM (SELECT key FROM instances WHERE node = ?1 AND key > '' ORDER BY key {} LIMIT ?2)"
    sql = f"{end.format('ASC')} UNION {end.format('DESC')}"
    return [key for (key,) in database.read_now(sql, node, KEYS_FROM_EACH_END)]
