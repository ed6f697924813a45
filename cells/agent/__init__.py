"""Cells for agents that run for months: a mind, its senses, and the monitors that keep it honest."""
