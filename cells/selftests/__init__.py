"""Self-tests for `colony doctor`: simulate a failure for each monitor, and check that it raises an alert."""
