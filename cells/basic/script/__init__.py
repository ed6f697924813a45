"""Cells whose Python is a param, run in a sandboxed child process."""

from cells.basic.script.cell import Script

__all__ = ["Script"]
