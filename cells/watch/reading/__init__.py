"""From bytes to lines, records and series."""
