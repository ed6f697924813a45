"""Proposals that cells send to the door, and its replies: receipts, previews and the catalog."""

from typing import Any, Literal, TypedDict

from msgspec import Struct

from colony.errors import ColonyError
from colony.messages import Message


class Fault(TypedDict):
    """One reason for a refusal."""

    code: str
    place: str
    """Where it is in the document, as in `diff.add_nodes[0].template`."""
    message: str


class Receipt(Message):
    """The door's reply."""

    id: int | None
    """The row of the mutation log. A dry run has none."""
    outcome: Literal["committed", "rejected"]
    revision: int
    digest: str
    """SHA-256 of the bytes submitted, in hex."""
    details: tuple[Fault, ...] = ()
    changes: tuple[str, ...] = ()
    """What changed, or would, as lines for a person."""
    manifest: bool = False
    failed_at: int | None = None
    """The index in a manifest of the body that was refused."""

    @property
    def error_code(self) -> str | None:
        return self.details[0]["code"] if self.details else None


class Preview(Struct, frozen=True):
    """What the door would do with a cell's proposal."""

    receipt: Receipt
    touches: tuple[str, ...]
    """The paths that it names or changes."""
    authors: tuple[str, ...]
    """The ways in which it gives the host new behaviour or reads its environment."""
    effect: str = ""
    """A digest of what it would do, and of the present params, types and edges of what it touches."""
    guarded: str = ""
    """A digest of the guarded cells' params, the broker's policy among them."""


class Offer(Struct, frozen=True):
    """A cell type or a template that a diff may name."""

    name: str
    version: str | None
    """None for a cell type."""
    description: str
    params: dict[str, Any]
    """A JSON Schema. A hive has none: its params are those of its `cells`."""
    handles: tuple[str, ...]
    emits: tuple[str, ...]
    guarded: bool
    touches_host: bool
    cells: dict[str, str] = {}
    """A template's cell types, by inner path."""
    keyed_by: str | None = None
    awaits: tuple[str, ...] = ()


class Catalog(Struct, frozen=True):
    offers: tuple[Offer, ...]
    messages: dict[str, dict[str, Any]]
    """The JSON Schema of each message type."""


class Proposal(Message):
    """A change asked for by a cell that the root document wired to `/colony/mutations`."""

    manifest: str
    """A mutation or a manifest, in JSON."""
    requester: str | None = None
    """Who the sender is asking for."""
    base: int | None = None
    refusal: tuple[Fault, ...] = ()
    """When given, the door plans nothing, and only logs this refusal."""
    effect: str | None = None
    """Refuse with `stale_revision` unless a `Preview` would still give this `effect`."""
    guarded: str | None = None
    """The same for its `guarded`."""


class MutationRejected(ColonyError):
    """The door refused, and nothing has changed but the mutation log."""

    def __init__(self, receipt: Receipt) -> None:
        super().__init__(receipt)
        self.receipt = receipt
        self.code: str = receipt.details[0]["code"]
        self.details: list[Fault] = list(receipt.details)

    def __str__(self) -> str:
        more = len(self.details) - 1
        return explain(self.details[0]) + (f" (and {more} more)" if more else "")


def explain(fault: Fault) -> str:
    return ": ".join(
        part for part in (fault["code"], fault["place"].removesuffix(":"), fault["message"]) if part
    )


def accepted(receipt: Receipt) -> Receipt:
    if receipt.outcome == "rejected":
        raise MutationRejected(receipt)
    return receipt


def reply_of(receipt: Receipt, *, dry_run: bool = False) -> dict[str, Any]:
    """Give a receipt the form that the HTTP API and `--json` have."""
    optional = {
        "dry_run": dry_run or None,
        "changes": list(receipt.changes) or None,
        "error_code": receipt.error_code,
        "details": list(receipt.details) or None,
        "failed_at": receipt.failed_at,
    }
    reply: dict[str, Any] = {
        "id": receipt.id,
        "outcome": receipt.outcome,
        "revision": receipt.revision,
        "digest": receipt.digest,
    }
    reply |= {key: value for key, value in optional.items() if value is not None}
    return {"manifest" if receipt.manifest else "mutation": reply}
