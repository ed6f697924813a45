"""Benchmarks of the watch. docs/watch-benchmarks.md has their commands and figures."""
