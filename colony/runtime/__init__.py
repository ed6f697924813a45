"""Mailboxes, turns and their failures. pyproject.toml lists the order in which these modules may import."""
