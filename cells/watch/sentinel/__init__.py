"""The cheap, continuous part that flags too much on purpose."""
