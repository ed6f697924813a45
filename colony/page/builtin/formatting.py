"""Values that several of the built-in pages show."""

import msgspec

from colony.ledger.views import format_address
from colony.messages import Envelope
from colony.page.values import Link, Verbatim


def cell_link(path: str, key: str = "") -> Link:
    return Link(format_address(path, key), {"cell": path, "key": key} if key else {"cell": path})


def trace_link(number: int) -> Link:
    return Link(f"trace {number}", {"trace": number})


def from_and_to(envelope: Envelope) -> str:
    return f"{envelope.sender or 'outside'} → {format_address(envelope.target, envelope.key) or 'nowhere'}"


def duration(seconds: float) -> str:
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{round(1000 * seconds, 3):.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def as_json(value: object, *, whole: bool = False) -> Verbatim:
    """Format a value as JSON: on one line if it is short, otherwise indented."""
    data = msgspec.json.encode(value)
    return Verbatim(msgspec.json.format(data, indent=2 if len(data) > 100 else 0).decode(), whole)
