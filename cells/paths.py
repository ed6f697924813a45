"""The paths that params give for other cells."""


def beside(path: str, name: str) -> str:
    """Return the path that `name` means to the cell at `path`: a whole path, or a cell of its own hive."""
    return name if name.startswith("/") else f"{path.rpartition('/')[0]}/{name}"
