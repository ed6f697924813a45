"""Finding out, before a new version runs, what stored data it could not read."""

from colony.upgrades.check import check_db

__all__ = ["check_db"]
