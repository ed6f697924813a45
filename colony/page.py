"""How a package adds to the page and to /metrics: an `Extension` in the entry-point group `colony.pages`.

An extension gives plain values and never markup, so that text from a log or a model stays text.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from colony.ledger.queries import Ledger
from colony.ledger.views import GraphView
from colony.messages import Message

__all__ = [
    "Badge",
    "Bar",
    "Block",
    "Count",
    "Entry",
    "Extension",
    "Gauge",
    "Link",
    "Panel",
    "Record",
    "Time",
    "Tone",
    "Value",
    "Verbatim",
]

MessageT = TypeVar("MessageT", bound=Message)
Tone = Literal["plain", "good", "warn", "bad"]


class Badge(Struct, frozen=True):
    text: str
    tone: Tone = "plain"


class Time(Struct, frozen=True):
    at: float


class Bar(Struct, frozen=True):
    part: float
    whole: float
    text: str


class Verbatim(Struct, frozen=True):
    """Text to show in a fixed font, with its line breaks."""

    text: str


class Link(Struct, frozen=True):
    """A link to the page itself, with these query parameters."""

    text: str
    query: Mapping[str, str | int]


Value = str | int | Badge | Time | Bar | Verbatim | Link


class Block(Struct, frozen=True):
    """A table."""

    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[Value]]


class Entry(Struct, frozen=True):
    """One line of a panel, which opens to show its blocks."""

    key: str
    """Unique in the panel, and the same from one look to the next."""
    badge: Badge
    title: str
    note: str = ""
    at: float | None = None
    blocks: Sequence[Block] = ()
    opened: bool = False


class Record(Struct, frozen=True):
    """What an extension may read."""

    ledger: Ledger
    graph: GraphView
    now: float

    def paths_of(self, cell_type: str) -> list[str]:
        """Return the first 20 cells of a type."""
        return [node.path for node in self.graph.nodes if node.type == cell_type][:20]


class Panel(Struct, frozen=True):
    title: str
    cell_type: str
    """The panel is shown where the colony has a cell of this type."""
    read: Callable[[Record], Awaitable[Sequence[Entry]]]
    empty: str
    """What to say when there is no entry."""


@dataclass(frozen=True)
class Count(Generic[MessageT]):
    """A counter of the messages of one type that cells of these types emit, by one label."""

    name: str
    help: str
    cell_types: tuple[str, ...]
    message: type[MessageT]
    label: str
    values: Sequence[str]
    """All that `of` returns. Anything else is counted as `other`."""
    of: Callable[[MessageT], str]


class Gauge(Struct, frozen=True):
    """Read at each scrape, where the colony has a cell of `cell_type`."""

    name: str
    help: str
    cell_type: str
    labels: Sequence[str]
    read: Callable[[Record], Awaitable[Mapping[tuple[str, ...], float]]]


class Extension(Struct, frozen=True):
    panels: Sequence[Panel] = ()
    counts: Sequence[Count[Any]] = ()
    gauges: Sequence[Gauge] = ()
