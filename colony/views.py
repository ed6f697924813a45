"""The types that colony's methods return, for annotations. They may gain fields."""

from colony.ledger.views import (
    DeadLetter,
    EdgeView,
    GraphView,
    Hop,
    MutationRecord,
    NodeView,
    Score,
    Stats,
    Totals,
)
from colony.receipts import Catalog, Fault, Offer, Preview
from colony.tables import Rows

__all__ = [
    "Catalog",
    "DeadLetter",
    "EdgeView",
    "Fault",
    "GraphView",
    "Hop",
    "MutationRecord",
    "NodeView",
    "Offer",
    "Preview",
    "Rows",
    "Score",
    "Stats",
    "Totals",
]
