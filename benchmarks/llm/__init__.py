"""Benchmarks of the inference engine."""
