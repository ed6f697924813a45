"""The runtime: mailboxes, turns, routing and supervision. pyproject.toml lists the import order."""
