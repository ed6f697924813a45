"""Benchmarks of the cells for agents. Each module runs by itself."""
