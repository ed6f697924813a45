"""The request that the push cell sends to its Apprise child process."""

from typing import Literal

from msgspec import Struct

AlertKind = Literal["critical", "warning", "recovered", "digest", "reply"]

ATTEMPT_SECONDS = 120
"""The longest that an attempt takes, with all its parts and recipients."""


class AppriseJob(Struct, frozen=True):
    url: str
    title: str = ""
    """If empty, the URL is only validated."""
    body: str = ""
    kind: AlertKind = "reply"
    key: str = ""
    """The idempotency key, which is the same on every attempt."""
    rest: str = ""
    """The command that shows the full text."""
    notes: list[str] = []
    """Lines for the end. Unlike the body they may change between attempts."""
    attempt: int = 1
    delivered: list[str] = []
    """The pieces that earlier attempts delivered."""
    leave_out: list[str] = []
    """Recipients that still wait for an earlier message."""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.body, *self.notes)))
