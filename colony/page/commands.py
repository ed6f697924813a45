"""What a button does."""

from collections.abc import Sequence

from msgspec import Struct

from colony.ledger.queries import Ledger
from colony.remote import Remote


class Command(Struct, frozen=True, forbid_unknown_fields=True):
    """An action of the operator. A subclass's fields are its arguments, and must be plain JSON values."""

    def words(self) -> Sequence[str]:
        """Return the command line that does the same, after `colony` and without `--db`."""
        raise NotImplementedError

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        """Run the command, and return a message that says what was done. Raise `ColonyError` to refuse."""
        raise NotImplementedError
