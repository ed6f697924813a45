"""The requests and replies of `submit` and the builder."""

import hashlib
from typing import Literal, Self

from colony import Message
from colony.views import Fault


def digest_of(manifest: str) -> str:
    return hashlib.sha256(manifest.encode()).hexdigest()


class Submission(Message):
    """Ask `submit` for a change. The requester is the envelope's sender."""

    manifest: str
    """A mutation or a manifest, in JSON."""
    digest: str
    """SHA-256 of the manifest's UTF-8 bytes, in hex, as computed by whoever wrote or reviewed it."""

    @classmethod
    def of(cls, manifest: str) -> Self:
        return cls(manifest, digest_of(manifest))


class Submitted(Message):
    """The receipt for a submission. It is the reply, and also goes to a requester that handles it."""

    digest: str
    outcome: Literal["committed", "rejected", "parked"]
    revision: int
    id: int | None = None
    """The row of the mutation log. A parked submission has none yet."""
    error_code: str | None = None
    details: tuple[Fault, ...] = ()
    changes: tuple[str, ...] = ()


class Settle(Message):
    """The operator's decision on a parked submission."""

    digest: str
    approve: bool
    ticket: int | None = None
    """Which submission of this manifest. Another, made earlier or later, may have another plan."""


class IsStale(Message):
    """The operator asks whether what a parked submission touches has changed."""

    ticket: int


class Wish(Message):
    """Ask the builder for a manifest."""

    text: str


class Draft(Message):
    """The builder's reply to a wish. The manifest has not been applied."""

    manifest: str | None
    """None if no attempt passed the dry run."""
    attempts: int
    changes: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    """What was wrong with the last attempt."""
