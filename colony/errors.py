"""Colony's exception classes."""

import re

_MAX_CAUSE_CHARACTERS = 300
_FRAME = re.compile(r'([ |]*)  File ".*", line \d+')


class ColonyError(Exception):
    """A refusal or failure whose message names the cause. The `colony` command prints it as one line."""

    transient = False
    """Whether a later retry may succeed. If a handler raises it, the message is retried for a long time."""


class LedgerError(ColonyError):
    """The colony.db cannot be opened, read or written."""

    transient = True


class ColonyClosed(ColonyError):
    """The colony has stopped, or is stopping."""

    transient = True


class Undeliverable(ColonyError):
    """A message did not get its turn or its reply. `code` is the dead letter's code."""

    def __init__(
        self, code: str, detail: str, *, transient: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.transient = transient
        self.callee: str | None = None
        """The path of the cell whose turn failed."""
        self.retry_after = retry_after
        """The delay in seconds that the callee's `Retry` asked for."""

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class CannotRehearse(ColonyError):
    """`ctx.rehearse` cannot run this turn again. It says nothing about the values that were to be tried."""


class WaitTimedOut(TimeoutError):
    """A `ctx.wait_for` timed out. The timeout is recorded, so a retry would time out too."""


class Crash(BaseException):
    """Raise it in a `simulate` block or a handler, and the colony ends as if killed: it commits no more."""


def without_traceback(detail: str) -> str:
    """Return the line of a dead letter's detail that names the last exception."""
    lines = detail.splitlines()
    frames = [(index, found[1]) for index, line in enumerate(lines) if (found := _FRAME.match(line))]
    if not frames:
        return detail
    index, margin = frames[-1]  # An exception group indents its members.
    after = (line.removeprefix(margin) for line in lines[index + 1 :])
    return next((x for x in after if x[:1].strip()), "the handler failed")[:_MAX_CAUSE_CHARACTERS]
