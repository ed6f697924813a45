"""A durable actor framework for LLM agents that run unattended."""

from colony.cell import Cell, background, handler
from colony.colony import Colony
from colony.durations import seconds
from colony.errors import ColonyClosed, ColonyError, LedgerError, Undeliverable
from colony.ledger.queries import Ledger, open_ledger
from colony.messages import DiskAlarm, Envelope, Message, Started, State, Tune
from colony.opening import open_colony
from colony.receipts import MutationRejected, Proposal, Receipt
from colony.remote import Remote, connect
from colony.runtime.context import Context
from colony.runtime.refs import Ref
from colony.supervision import Supervision
from colony.tables import Table

__all__ = [
    "Cell",
    "Colony",
    "ColonyClosed",
    "ColonyError",
    "Context",
    "DiskAlarm",
    "Envelope",
    "Ledger",
    "LedgerError",
    "Message",
    "MutationRejected",
    "Proposal",
    "Receipt",
    "Ref",
    "Remote",
    "Started",
    "State",
    "Supervision",
    "Table",
    "Tune",
    "Undeliverable",
    "background",
    "connect",
    "handler",
    "open_colony",
    "open_ledger",
    "seconds",
]
