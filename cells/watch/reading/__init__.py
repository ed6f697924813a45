"""Parsers that turn bytes into lines, log records and metric series."""
