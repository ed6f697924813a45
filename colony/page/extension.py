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
    """A list on the overview, which `colony status` prints too."""

    title: str
    cell_type: str | None
    """The panel is shown only if the colony has a cell of this type. With None it is always shown."""
    read: Callable[[Record], Awaitable[Sequence[Entry] | Listing]]
    empty: str
    """The text to show when there are no entries. If this is "", an empty panel is hidden."""
    in_status: bool = True
    """False keeps it out of `colony status`, and so out of "What needs me"."""


@dataclass(frozen=True)
class View(Generic[QueryT]):
    """A kind of page, such as that of a trace or a cell, at `/?NAME=...`."""

    name: str
    query: type[QueryT]
    """The URL's query parameters are converted to this type. Its first field has the view's name."""
    read: Callable[[Record, QueryT], Awaitable[Page]]
    """May raise `NotFound`."""


class Search(Struct, frozen=True):
    """What to find. An empty field matches all."""

    cell: str = ""
    """The path of a cell, or of a hive that contains it."""
    type: str = ""
    key: str = ""
    text: str = ""
    """A substring to match, ignoring case."""
    since: float = -math.inf
    until: float = math.inf
    after: str = ""
    """The `Listing.cursor` of the previous page. It comes from the URL, so it must be validated."""
    limit: int = 50


class Finder(Struct, frozen=True):
    """A search, at `/?find=NAME`. It lists the newest first."""

    name: str
    title: str
    cell_type: str | None
    find: Callable[[Record, Search], Awaitable[Listing]]
    """May raise `ColonyError` for an invalid search."""
    labels: Mapping[str, str] = field(
        default_factory=lambda: {"cell": "Cell", "type": "Message type", "key": "Key"}
    )
    """The form's labels for the fields `cell`, `type` and `key`. A field with no label is hidden."""


@dataclass(frozen=True)
class Count(Generic[MessageT]):
    """A counter of the messages of one type that cells of these types emit, by one label."""

    name: str
    help: str
    cell_types: tuple[str, ...]
    message: type[MessageT]
    label: str
    values: Sequence[str]
    """The values that `of` may return. Anything else is counted as `other`."""
    of: Callable[[MessageT], str]


class Gauge(Struct, frozen=True):
    """A metric that is read at each scrape, if the colony has a cell of `cell_type`."""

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
    """The commands of its buttons. The server runs no others."""
    status_json: Callable[[Record], Awaitable[Mapping[str, object]]] | None = None
    """Returns the extension's keys of `colony status --json`."""
