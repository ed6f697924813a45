"""Sinks: the cells that deliver the gate's alerts, to the console or through Apprise."""
