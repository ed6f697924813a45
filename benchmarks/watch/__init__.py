"""Benchmarks of the watch. docs/design/watch-benchmarks.md has their commands and figures."""
