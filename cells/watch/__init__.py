"""The watch: sources, a sentinel, a council and a gate between a machine and its owner."""
