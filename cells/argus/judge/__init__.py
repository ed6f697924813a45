"""The judge, which chooses the next change by a search or with a model."""
