"""The model that chooses the next step."""
