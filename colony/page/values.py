"""The values that make up a page. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from colony.page.commands import Command

Tone = Literal["plain", "good", "warn", "bad"]
Query = Mapping[str, str | int]
"""An address on the page. Its first key names the view, as in `{"trace": 7}` or `{"cell": "/shop"}`."""


class Badge(Struct, frozen=True):
    text: str
    tone: Tone = "plain"


class Time(Struct, frozen=True):
    at: float
    label: str = ""
    """Goes before the time, as in "until"."""


class Bar(Struct, frozen=True):
    part: float
    whole: float
    text: str


class Verbatim(Struct, frozen=True):
    """Text to show in a fixed font, with its line breaks."""

    text: str
    whole: bool = False
    """Show all of it, with invisible characters as escapes. Otherwise it is cut at 4,000 characters."""


class Link(Struct, frozen=True):
    """A link to the page itself, with these query parameters."""

    text: str
    query: Query


class Button(Struct, frozen=True):
    """Runs a command. A read-only page shows the command line instead."""

    label: str
    command: Command
    confirm: str = ""
    """A confirmation question, for an action that cannot be undone."""


Value = str | int | Badge | Time | Bar | Verbatim | Link | Button


class Block(Struct, frozen=True):
    """A table. With no `head`, the first value of each row is its label."""

    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[Value]]
    note: Sequence[Value] = ()
    """A line under the table, for example to say which rows are omitted."""


class Span(Struct, frozen=True):
    """A bar of a waterfall. The times are fractions of the whole, from 0 to 1."""

    sent: float
    began: float
    ended: float
    tone: Tone = "plain"
    depth: int = 0


class Entry(Struct, frozen=True):
    """One line of a list, which opens to show its blocks."""

    key: str
    """Unique in the list, and the same at every refresh."""
    badge: Badge
    title: str
    note: str | Sequence[Value] = ""
    at: float | None = None
    blocks: Sequence[Block] = ()
    opened: bool = False
    link: Query | None = None
    """The address that the title links to."""
    buttons: Sequence[Button] = ()
    """Shown even while the entry is closed. If the details must be read first, put the button in a block."""
    needs_operator: bool = False
    """If true, a panel's entry is shown first, under "What needs me"."""
    span: Span | None = None


class Listing(Struct, frozen=True):
    """A list of entries, with a note about any that are omitted."""

    entries: Sequence[Entry]
    note: str = ""
    more: Link | None = None
    """A link to the omitted entries."""
    command: str = ""
    """The command that lists the omitted entries, for `colony status`."""
    cursor: str | None = None
    """If a search has more results, the `Search.after` of its next page."""
    buttons: Sequence[Button] = ()


class Series(Struct, frozen=True):
    label: str
    points: Sequence[tuple[float, float]]
    """(time, value) pairs, oldest first."""


class Period(Struct, frozen=True):
    start: float
    end: float
    label: str
    """Periods with one label share a line of the legend."""
    tone: Tone = "plain"
    detail: str = ""


class Chart(Struct, frozen=True):
    """Values over time, with shaded periods and horizontal lines."""

    title: str
    series: Sequence[Series]
    periods: Sequence[Period] = ()
    levels: Sequence[tuple[str, float]] = ()
    note: str = ""


class Section(Struct, frozen=True):
    title: str
    parts: Sequence[Listing | Block | Chart]
    empty: str = ""
    """The text to show when all parts are empty. If this is "", an empty section is hidden."""


class Page(Struct, frozen=True):
    """What a `View` returns, such as the page of one cell."""

    title: str
    sections: Sequence[Section]
    badge: Badge | None = None
    note: Sequence[Value] = ()
    buttons: Sequence[Button] = ()
