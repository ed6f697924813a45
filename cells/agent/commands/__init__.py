"""The `colony` subcommands for agents."""
