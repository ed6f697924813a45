"""The watch's subcommands of `colony`. Each delays its slow imports until it runs."""
