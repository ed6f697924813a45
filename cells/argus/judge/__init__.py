"""What chooses the next change."""
