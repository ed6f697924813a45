"""The parts of an `Extension`."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from colony.errors import ColonyError
from colony.messages import Message
from colony.page.commands import Command
from colony.page.record import Record
from colony.page.values import Entry, Listing, Page

MessageT = TypeVar("MessageT", bound=Message)
QueryT = TypeVar("QueryT", bound=Struct)


class NotFound(ColonyError):
    """A view has nothing at the address that it was given."""


class Panel(Struct, frozen=True):
    """A list on the first page, which `colony status` prints too."""

    title: str
    cell_type: str | None
    """The panel is shown where the colony has a cell of this type, or with None everywhere."""
    read: Callable[[Record], Awaitable[Sequence[Entry] | Listing]]
    empty: str
    """What to say when there is no entry. With no such text the panel is then left out."""
    in_status: bool = True
    """False keeps it out of `colony status`, and so out of "What needs me"."""


@dataclass(frozen=True)
class View(Generic[QueryT]):
    """A page for each thing of one kind, at `/?NAME=...`."""

    name: str
    query: type[QueryT]
    """The address's parameters are converted to this. Its first field is called as the view is."""
    read: Callable[[Record, QueryT], Awaitable[Page]]
    """May raise `NotFound`."""


class Search(Struct, frozen=True):
    """What to find. An empty field matches all."""

    cell: str = ""
    """The path of a cell, or of a hive around it."""
    type: str = ""
    key: str = ""
    text: str = ""
    """Matches anywhere, in either case."""
    since: float = -math.inf
    until: float = math.inf
    after: str = ""
    """The `Listing.cursor` of the page before. It comes from an address, and may be anything."""
    limit: int = 50


class Finder(Struct, frozen=True):
    """A search, at `/?find=NAME`. It lists the newest first."""

    name: str
    title: str
    cell_type: str | None
    find: Callable[[Record, Search], Awaitable[Listing]]
    """May raise `ColonyError` for a search that makes no sense."""
    labels: Mapping[str, str] = field(
        default_factory=lambda: {"cell": "Cell", "type": "Message type", "key": "Key"}
    )
    """What to call the fields `cell`, `type` and `key`. One that is not here is not offered."""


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
    views: Sequence[View[Any]] = ()
    finders: Sequence[Finder] = ()
    commands: Sequence[type[Command]] = ()
    """Those of its buttons. The server runs no others."""
    status_json: Callable[[Record], Awaitable[Mapping[str, object]]] | None = None
    """Gives its keys of `colony status --json`."""
