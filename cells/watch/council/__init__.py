"""Models that judge one flag at a time, within a budget. They cannot deliver."""
