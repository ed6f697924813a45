"""How a package adds to the page, to `colony status` and to /metrics.

The package names an `Extension` in the entry-point group `colony.pages`. An extension returns plain values,
never HTML, so that text from a log or a model is always escaped.
"""

from colony.page.commands import Command
from colony.page.extension import Count, Extension, Finder, Gauge, NotFound, Panel, Search, View
from colony.page.plans import plan_or_link
from colony.page.record import Record
from colony.page.values import (
    Badge,
    Bar,
    Block,
    Button,
    Chart,
    Entry,
    Link,
    Listing,
    Page,
    Period,
    Section,
    Series,
    Span,
    Time,
    Tone,
    Value,
    Verbatim,
)

__all__ = [
    "Badge",
    "Bar",
    "Block",
    "Button",
    "Chart",
    "Command",
    "Count",
    "Entry",
    "Extension",
    "Finder",
    "Gauge",
    "Link",
    "Listing",
    "NotFound",
    "Page",
    "Panel",
    "Period",
    "Record",
    "Search",
    "Section",
    "Series",
    "Span",
    "Time",
    "Tone",
    "Value",
    "Verbatim",
    "View",
    "plan_or_link",
]
