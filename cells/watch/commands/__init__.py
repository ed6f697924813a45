"""Subcommands of `colony`. Each imports what is heavy only when it runs."""
