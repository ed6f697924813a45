"""Checking, before a deploy, which stored data the new code could not read."""

from colony.upgrades.check import check_db

__all__ = ["check_db"]
