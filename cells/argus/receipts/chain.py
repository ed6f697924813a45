"""The hash chain. A receipt is hashed as plain data, so that a later release can verify it. No I/O."""

import hashlib
import json
from typing import Any

import msgspec
from msgspec import Struct

from cells.argus.charter.model import Value
from cells.argus.messages import Act, Change, Effect, Entry, GateResult, Outcome, Reading
from colony import Table

GENESIS = "0" * 64


class Head(Struct, frozen=True):
    """The end of the chain. Stored separately, since the hashes alone cannot detect missing last rows."""

    seq: int = 0
    hash: str = GENESIS
    name: str = "head"


class Link(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One receipt."""

    seq: int
    at: float
    tick: int | None
    outcome: Outcome
    reason: str
    detail: str
    goal: str | None = None
    trial: int | None = None
    change: Change | None = None
    also: list[Change] = []
    effect: Effect | None = None
    gates: list[GateResult] = []
    settings: dict[str, Value] = {}
    draft: str | None = None
    rehearsal: str = ""
    dead_letters: int = 0
    readings: list[Reading] = []
    acts: list[Act] = []
    prev: str
    hash: str

    @property
    def changes(self) -> list[Change]:
        return [self.change, *self.also] if self.change else []


RECEIPTS = Table("receipts", Link, key="seq")
PLAIN_RECEIPTS = Table(RECEIPTS.name, dict[str, Any])
HEAD = Table("head", Head, key="name")


def digest(row: dict[str, Any]) -> str:
    rest = {key: value for key, value in row.items() if key != "hash"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def link(head: Head, at: float, entry: Entry) -> Link:
    cycle = entry.cycle
    unhashed = Link(
        seq=head.seq + 1,
        at=float(at),
        tick=cycle.tick if cycle else None,
        outcome=entry.outcome,
        reason=entry.finding.reason,
        detail=entry.finding.detail,
        goal=entry.goal,
        trial=entry.trial,
        change=entry.change,
        also=entry.also,
        effect=entry.effect,
        gates=entry.gates,
        settings=entry.settings,
        draft=entry.draft,
        rehearsal=entry.rehearsal,
        dead_letters=entry.dead_letters,
        readings=cycle.readings if cycle else [],
        acts=cycle.acts if cycle else [],
        prev=head.hash,
        hash="",
    )
    return msgspec.structs.replace(unhashed, hash=digest(msgspec.to_builtins(unhashed)))


class Broken(ValueError):
    """A receipt was edited, replaced or deleted."""


def follow(head: Head, row: dict[str, Any]) -> Head:
    """Return the head after the next row, or raise `Broken`."""
    seq = head.seq + 1
    try:
        hash_matches = row.get("hash") == digest(row)
    except TypeError:
        hash_matches = False
    if not hash_matches:
        raise Broken(f"receipt {seq} was edited: it does not match its hash")
    if row.get("seq") != seq:
        raise Broken(f"receipt {seq} is missing")
    if row.get("prev") != head.hash:
        raise Broken(f"receipt {max(head.seq, 1)} was replaced: the next one links to a different hash")
    return Head(seq, row["hash"])


def arrive(reached: Head, recorded: Head) -> None:
    """Raise `Broken` unless the rows have led to the recorded head."""
    if reached.seq < recorded.seq:
        raise Broken(f"receipt {reached.seq + 1} is missing, and the chain should end at {recorded.seq}")
    if reached != recorded:
        raise Broken(f"receipt {reached.seq} was replaced: the chain should end in another hash")
