"""Searching the record. No index serves this, since one would slow every write."""
