"""How a command reaches a running colony: a socket beside its file, open to the owner alone."""
