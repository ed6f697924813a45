"""The mutator, the only cell of argus that changes another cell's params."""
