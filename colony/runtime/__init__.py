"""Mailboxes, turns, routing and supervision."""
