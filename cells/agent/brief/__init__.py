"""Four readers of a git repository, their disagreements, and what none of them read."""
