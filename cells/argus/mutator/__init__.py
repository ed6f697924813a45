"""The one cell that changes anything."""
