"""`colony brief`: four seats review a git repository, and report disagreements and unread code."""
