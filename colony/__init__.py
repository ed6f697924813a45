"""A durable actor framework for LLM agents that run unattended."""

from importlib import import_module as _import
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from colony.cell import Cell, background, handler, rehearsable
    from colony.colony import Colony
    from colony.door.toml import parse_toml
    from colony.durations import seconds
    from colony.errors import CannotRehearse, ColonyClosed, ColonyError, LedgerError, Undeliverable
    from colony.ledger.queries import Ledger, open_ledger
    from colony.messages import DiskAlarm, Envelope, Message, Started, State, StuckAlarm, Tune
    from colony.opening import open_colony
    from colony.receipts import MutationRejected, Proposal, Receipt
    from colony.remote import Remote, connect, is_running
    from colony.retry import Retry, Supervision, backoff
    from colony.runtime.context import Context
    from colony.runtime.refs import Ref
    from colony.runtime.run_step import step_key
    from colony.tables import Table

__all__ = [
    "CannotRehearse",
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
    "Retry",
    "Started",
    "State",
    "StuckAlarm",
    "Supervision",
    "Table",
    "Tune",
    "Undeliverable",
    "background",
    "backoff",
    "connect",
    "handler",
    "is_running",
    "open_colony",
    "open_ledger",
    "parse_toml",
    "rehearsable",
    "seconds",
    "step_key",
]

# Each name is imported when it is first used, so that a command or a child process loads only what it needs.
_NAMES_BY_MODULE = {
    "cell": "Cell background handler rehearsable",
    "colony": "Colony",
    "door.toml": "parse_toml",
    "durations": "seconds",
    "errors": "CannotRehearse ColonyClosed ColonyError LedgerError Undeliverable",
    "ledger.queries": "Ledger open_ledger",
    "messages": "DiskAlarm Envelope Message Started State StuckAlarm Tune",
    "opening": "open_colony",
    "receipts": "MutationRejected Proposal Receipt",
    "remote": "Remote connect is_running",
    "retry": "Retry Supervision backoff",
    "runtime.context": "Context",
    "runtime.refs": "Ref",
    "runtime.run_step": "step_key",
    "tables": "Table",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                globals()[name] = found = getattr(_import(f"colony.{module}"), name)
                return found
        raise AttributeError(f"module 'colony' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
