"""What one cell has stored, as plain data."""

from colony.ledger.database import Database


class CellContents:
    def __init__(self, database: Database) -> None:
        self._database = database
