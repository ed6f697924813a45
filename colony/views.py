"""The types that colony's methods return, for annotations. They may gain fields."""

from colony.ledger.rehearsal_views import RecordedTurn, Rehearsal
from colony.ledger.views import (
    DeadLetter,
    EdgeView,
    GraphView,
    HeldMessage,
    Hop,
    KeyView,
    ModelUse,
    MutationRecord,
    NodeView,
    Retried,
    Score,
    Stats,
    StepView,
    Totals,
    Wait,
)
from colony.receipts import Catalog, Fault, Offer, Preview
from colony.runtime.reply_stream import Stream
from colony.runtime.streams import Piece
from colony.tables import Rows

__all__ = [
    "Catalog",
    "DeadLetter",
    "EdgeView",
    "Fault",
    "GraphView",
    "HeldMessage",
    "Hop",
    "KeyView",
    "ModelUse",
    "MutationRecord",
    "NodeView",
    "Offer",
    "Piece",
    "Preview",
    "RecordedTurn",
    "Rehearsal",
    "Retried",
    "Rows",
    "Score",
    "Stats",
    "StepView",
    "Stream",
    "Totals",
    "Wait",
]
