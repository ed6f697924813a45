"""The retry policy: classifying a failure, how long to back off, and when to give up. No I/O.

A bug in the code or the message fails the same way each time, so it gets a few quick tries and then a dead
letter. Anything else is treated as a transient fault, such as a service that is down, and is retried with
backoff.
"""

import math
import re
import sys

import msgspec
from msgspec import Struct

from colony.errors import ColonyError, Undeliverable, WaitTimedOut

_BUGS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    NotImplementedError,
    RecursionError,
    StopAsyncIteration,
    SyntaxError,
    TypeError,
    ValueError,
    msgspec.MsgspecError,
    re.error,
)
_LONGEST_WAIT_FOR_AN_ASKER = 5.0

SHORTEST_WAIT = 0.01
"""The minimum delay after the quick tries, whatever the policy says. It prevents a busy loop in an outage."""


class Retry(Exception):
    """Raise it in a handler to have the message tried again: in `after` seconds, or else with backoff."""

    def __init__(self, cause: str = "", *, after: float | None = None) -> None:
        if after is not None and not math.isfinite(after):
            raise ValueError(f"after is a finite number of seconds, not {after!r}")
        super().__init__(cause)
        self.after = None if after is None else max(float(after), 0.0)


class Supervision(Struct, frozen=True, kw_only=True):
    """What happens when a cell's handler fails or hangs. Times are in seconds."""

    attempts: int | None = None
    """When given, the turns that a message gets before it is a dead letter, whatever was raised."""
    quick_tries: int = 3
    """The attempts that a message gets when it hits a bug, or when someone waits for its reply."""
    retry_for: float = 86400.0
    """How long a transient fault is retried. Time in which the colony is down does not count."""
    backoff: float = 0.05
    """The first wait before a retry. It doubles with each one, up to `rest`."""
    restarts: int = 30
    """The bugs in a row after which the cell rests, so that its whole queue does not become dead letters."""
    rest: float = 60.0
    timeout: float = 3600.0
    """How long a turn may run, apart from its waits for replies."""
    stuck_after: float = 300.0
    """How long one message may run or fail before the cell is reported as stuck."""
    ordered: bool = True
    """False lets later mail pass a message that waits for its retry."""
    bugs: tuple[type[BaseException], ...] = ()
    """More exception classes to treat as bugs."""
    transient: tuple[type[BaseException], ...] = ()
    """Exception classes to treat as transient faults. They take precedence over `bugs`."""

    def __post_init__(self) -> None:
        for name in "attempts", "quick_tries", "restarts", "timeout", "stuck_after":
            value = 1 if name == "attempts" and self.attempts is None else getattr(self, name)
            if not (isinstance(value, int | float) and value > 0):
                raise ValueError(f"{name} must be a number above 0, not {value!r}; math.inf sets no limit")
        for name in "retry_for", "backoff", "rest":
            if not (isinstance(value := getattr(self, name), int | float) and value >= 0):
                raise ValueError(f"{name} must be 0 or more seconds, not {value!r}")
        for name in "bugs", "transient":
            classes = getattr(self, name)
            if not (isinstance(classes, tuple) and all(issubclass(x, BaseException) for x in classes)):
                raise TypeError(f"{name} must be a tuple of exception classes, not {classes!r}")


def backoff(failures: int, first: float, longest: float) -> float:
    """Return the seconds to wait after so many failures in a row: `first`, doubling up to `longest`."""
    return min(longest, first * 2.0 ** min(max(failures - 1, 0), 64))


def is_transient(error: BaseException, policy: Supervision) -> bool:
    """Whether a later retry may succeed, as opposed to a bug in the code or the message."""
    if isinstance(error, (Retry, *policy.transient)):
        return True
    if isinstance(error, (WaitTimedOut, *policy.bugs)):
        return False
    if isinstance(error, BaseExceptionGroup):  # Any bug in the group is raised alone after the outage.
        return any(is_transient(each, policy) for each in error.exceptions)
    if isinstance(error, OSError):  # Some, such as certificate errors, are ValueErrors too.
        return True
    if isinstance(error, _BUGS) or not isinstance(error, Exception):
        return False
    return error.transient if isinstance(error, ColonyError) else True


def requested_wait(error: BaseException) -> float | None:
    """Return the delay that a `Retry` asked for, including one raised by the callee of an ask."""
    if isinstance(error, BaseExceptionGroup):
        return max((x for x in map(requested_wait, error.exceptions) if x is not None), default=None)
    if not isinstance(error, Retry | Undeliverable):
        return None
    # A subclass may skip `__init__`, or set any value.
    wait = getattr(error, "after" if isinstance(error, Retry) else "retry_after", None)
    return float(wait) if isinstance(wait, int | float) and 0 <= wait <= sys.float_info.max else None


class AttemptFailure(Struct, frozen=True, kw_only=True):
    """A failed attempt. The counts include it."""

    transient: bool
    requested_wait: float | None
    awaited: bool
    attempts: int
    bugs: int
    seconds: float
    """How long the message has been failing."""


def next_wait(policy: Supervision, failure: AttemptFailure) -> float | None:
    """Return the seconds until the next attempt, or None if the message is now a dead letter."""
    wait = failure.requested_wait
    if policy.attempts is not None:
        give_up = failure.attempts >= policy.attempts
    elif failure.awaited:
        give_up = failure.attempts >= policy.quick_tries or (wait or 0) > _LONGEST_WAIT_FOR_AN_ASKER
    elif failure.transient:
        give_up = failure.seconds >= policy.retry_for
    else:
        give_up = failure.bugs >= policy.quick_tries
    if give_up:
        return None
    shortest = SHORTEST_WAIT if failure.attempts >= policy.quick_tries else 0.0
    if wait is not None:
        return max(wait, policy.backoff, shortest)
    is_quick = policy.attempts is None and not failure.transient
    return max(backoff(failure.bugs if is_quick else failure.attempts, policy.backoff, policy.rest), shortest)
