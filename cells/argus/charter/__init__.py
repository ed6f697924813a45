"""What the operator wants improved, and within which limits."""
