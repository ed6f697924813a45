"""The sentinel: cheap, continuous detection. It flags too much on purpose; the council filters."""
