"""The subcommands of `colony` that these cells bring."""
