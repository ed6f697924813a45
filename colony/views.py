"""The types that colony's methods return, for annotations. They may gain fields."""

from colony.ledger.views import (
    DeadLetter,
    EdgeView,
    GraphView,
    HeldMessage,
    Hop,
    MutationRecord,
    NodeView,
    Retried,
    Score,
    Stats,
    StepView,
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
    "HeldMessage",
    "Hop",
    "MutationRecord",
    "NodeView",
    "Offer",
    "Preview",
    "Retried",
    "Rows",
    "Score",
    "Stats",
    "StepView",
    "Totals",
]
