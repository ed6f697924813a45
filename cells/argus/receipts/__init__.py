"""The hash-chained record of every tick."""
