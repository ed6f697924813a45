"""Cells that have tools, which an ego or a council may call."""
