"""Searching the ledger by scanning it. There is no search index, since one would slow every write."""
