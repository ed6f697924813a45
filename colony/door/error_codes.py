"""The door's error codes, and the collection of a document's faults."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto

from colony.door.limits import MAX_FAULTS
from colony.receipts import Fault

_MAX_MESSAGE_CHARACTERS = 600


class Code(StrEnum):
    """Error codes. Codes may be added, but never removed or renamed."""

    SCHEMA = auto()
    LIMIT_EXCEEDED = auto()
    STALE_REVISION = auto()
    SCOPE_OUT_OF_BOUNDS = auto()
    MATCH_NO_HIT = auto()
    NAMING_COLLISION = auto()
    TEMPLATE_MISSING = auto()
    TEMPLATE_REF_CYCLE = auto()
    INVALID_TEMPLATE_NAME = auto()
    TEMPLATE_NAME_TAKEN = auto()
    ENV_VAR_MISSING = auto()
    UNSUPPORTED_SUBSTITUTION = auto()
    CTX_KEY_MISSING = auto()
    REQUIREMENT_MISSING = auto()
    UNKNOWN_CELL_TYPE = auto()
    INVALID_PARAMS = auto()
    RESUME_REQUIRES_STOPPED_CELL = auto()
    RESUME_TYPE_MISMATCH = auto()
    EDGE_SCHEMA = auto()
    EDGE_TYPE_MISMATCH = auto()
    HIVE_PORT_BOUNDARY = auto()
    HIVE_CONTRACT = auto()
    REQUIRED_DRAIN_MISSING = auto()
    SEED_TARGET_NOT_A_STORE = auto()
    SEED_TABLE_UNDECLARED = auto()
    KV_BUDGET_EXCEEDED = auto()
    TERM_TIMEOUT = auto()
    SHUTDOWN_DRAINING = auto()


def fault(code: Code, place: str, message: str) -> Fault:
    return Fault(code=code.value, place=_clipped(place), message=_clipped(message))


def _clipped(text: str) -> str:
    """Shorten and escape a text. Faults quote the document, which may be huge or invalid Unicode."""
    if len(text) > _MAX_MESSAGE_CHARACTERS:
        half = _MAX_MESSAGE_CHARACTERS // 2
        text = f"{text[:half]}...{text[-half:]}"
    return text.encode(errors="backslashreplace").decode()


class DoorRefusal(Exception):
    """Aborts one entry of a document. If it has no faults, the cause has already been reported."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = faults


def refuse(code: Code, place: str, message: str) -> DoorRefusal:
    return DoorRefusal(fault(code, place, message))


class TooManyFaults(Exception):
    """Aborts planning of the whole document."""


class Faults:
    """Collects all the faults of a document, so that its author sees them at once."""

    def __init__(self) -> None:
        self.found: list[Fault] = []

    def add(self, *faults: Fault) -> None:
        for each in faults:
            if each not in self.found:
                self.found.append(each)
            if len(self.found) >= MAX_FAULTS or each["code"] == Code.LIMIT_EXCEEDED:
                raise TooManyFaults

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except DoorRefusal as refusal:
            self.add(*refusal.faults)

    def ranked(self) -> tuple[Fault, ...]:
        """Return the faults in the order found, but with limit and scope faults first: those matter most."""
        first = Code.LIMIT_EXCEEDED, Code.SCOPE_OUT_OF_BOUNDS
        return tuple(sorted(self.found, key=lambda each: each["code"] not in first))


def at(place: str, key: str | int) -> str:
    """Return the place of a key or an index inside the value at `place`."""
    if isinstance(key, int):
        return f"{place}[{key}]"
    return f"{place}{key}" if not place or place.endswith(":") else f"{place}.{key}"
