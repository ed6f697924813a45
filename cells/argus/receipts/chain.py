"""The hash chain. A receipt is hashed as plain data, so that a later release can verify it. No I/O."""

import hashlib
import json
from typing import Any

import msgspec
from msgspec import Struct

from cells.argus.charter_schema import Value
from cells.argus.messages import Act, Effect, Entry, GateResult, GoalReading, Outcome, ParamChange
from colony import Table

GENESIS = "0" * 64


class ChainHead(Struct, frozen=True):
    """The end of the chain. Stored separately, since the hashes alone cannot detect missing last rows."""

    seq: int = 0
    hash: str = GENESIS
    name: str = "head"


class ArgusReceipt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One receipt."""

    seq: int
    at: float
    tick: int | None
    outcome: Outcome
    reason: str
    detail: str
    goal: str | None = None
    trial: int | None = None
    change: ParamChange | None = None
    also: list[ParamChange] = []
    effect: Effect | None = None
    gates: list[GateResult] = []
    settings: dict[str, Value] = {}
    draft: str | None = None
    rehearsal: str = ""
    dead_letters: int = 0
    readings: list[GoalReading] = []
    acts: list[Act] = []
    prev: str
    hash: str

    @property
    def changes(self) -> list[ParamChange]:
        return [self.change, *self.also] if self.change else []


RECEIPTS = Table("receipts", ArgusReceipt, key="seq")
PLAIN_RECEIPTS = Table(RECEIPTS.name, dict[str, Any])
HEAD = Table("head", ChainHead, key="name")


def digest(row: dict[str, Any]) -> str:
    rest = {key: value for key, value in row.items() if key != "hash"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def next_receipt(head: ChainHead, at: float, entry: Entry) -> ArgusReceipt:
    cycle = entry.cycle
    unhashed = ArgusReceipt(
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


class BrokenChain(ValueError):
    """A receipt was edited, replaced or deleted."""


def verify_next(head: ChainHead, row: dict[str, Any]) -> ChainHead:
    """Return the head after the next row, or raise `BrokenChain`."""
    seq = head.seq + 1
    try:
        hash_matches = row.get("hash") == digest(row)
    except TypeError:
        hash_matches = False
    if not hash_matches:
        raise BrokenChain(f"receipt {seq} was edited: it does not match its hash")
    if row.get("seq") != seq:
        raise BrokenChain(f"receipt {seq} is missing")
    if row.get("prev") != head.hash:
        raise BrokenChain(f"receipt {max(head.seq, 1)} was replaced: the next one links to a different hash")
    return ChainHead(seq, row["hash"])


def verify_head(reached: ChainHead, recorded: ChainHead) -> None:
    """Raise `BrokenChain` unless the rows have led to the recorded head."""
    if reached.seq < recorded.seq:
        raise BrokenChain(f"receipt {reached.seq + 1} is missing, and the chain should end at {recorded.seq}")
    if reached != recorded:
        raise BrokenChain(f"receipt {reached.seq} was replaced: the chain should end in another hash")
