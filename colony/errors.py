"""Colony's exceptions, split by who is to blame."""

import difflib
from collections.abc import Iterable


class ColonyError(Exception):
    """A refusal or failure whose message names the cause. The `colony` command prints it as one line."""


class LedgerError(ColonyError):
    """The colony.db cannot be opened, read or written."""


class ColonyClosed(ColonyError):
    """The colony has stopped, or is stopping."""


class Undeliverable(ColonyError):
    """A message did not get its turn or its reply. `code` is the dead letter's code."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


def closest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that `name` most likely misspells."""
    folded = {each.casefold(): each for each in known}
    return next((folded[x] for x in difflib.get_close_matches(name.casefold(), folded, n=1)), None)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return the tail of an error message, or nothing when no known name is close."""
    guess = closest(name, known)
    return "" if guess is None else f"; did you mean {guess!r}?"
