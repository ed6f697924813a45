"""Telling a memory that is kept up from one that only looks it."""
