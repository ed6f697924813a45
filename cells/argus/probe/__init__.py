"""Trials: old and new values in randomised blocks."""
