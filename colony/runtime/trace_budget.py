"""Ending a trace that branches in a loop, which would multiply long before it ran out of hops. No I/O.

Only what a loop adds is counted: the messages beyond one that a cell sends when the trace has come back to
it. A straight conversation costs nothing, nor does fan-out in a pipeline, however wide. A return is detected
from the hops that are left, so a cell that is reached by routes of unequal length counts as a loop too.
"""

import logging
from dataclasses import dataclass, field

from colony.codec import decoder, encode
from colony.ledger.committer import Committer
from colony.ledger.records import StoredMessage

logger = logging.getLogger("colony")

DEFAULT_TRACE_BUDGET = 250_000
META_KEY = "trace_budgets"

_MAX_TRACES = 4096
_MAX_CELLS = 250_000
"""Of all recent traces together."""
_SAVED_EVERY = 1000
_MAX_SAVED = _MAX_TRACES


@dataclass(slots=True)
class _TraceSpending:
    spent: int = 0
    first_ttl: dict[int, int] = field(default_factory=dict)
    """For each cell that has branched, the hops that were left when it first did."""


class TraceBudget:
    def __init__(self, committer: Committer, limit: int, stored: bytes | None) -> None:
        self.detail = (
            f"the trace branches in a loop, and has used up its {limit:,} messages; "
            "if that is meant, raise open_colony(trace_budget=) or --trace-budget"
        )
        self._committer = committer
        self._limit = limit
        self._saved_every = min(_SAVED_EVERY, limit // 16)
        self._cells = 0
        self._recent: dict[int, _TraceSpending] = {}
        self._saved: dict[int, int] = decoder(dict[int, int])(stored) if stored else {}
        """The stored spending of the costliest traces, so that a restart does not renew their budget."""

    def is_spent(self, trace: int) -> bool:
        return self._saved.get(trace, 0) >= self._limit

    def charge(self, cause: StoredMessage, node: int, extra: int, *, in_a_loop: bool) -> None:
        """Note that a turn sent `extra` messages beyond one."""
        trace = self._recent.pop(cause.trace, None) or _TraceSpending(self._saved.get(cause.trace, 0))
        self._recent[cause.trace] = trace
        if node not in trace.first_ttl:
            trace.first_ttl[node] = cause.ttl
            self._cells += 1
            if len(self._recent) > _MAX_TRACES or self._cells > _MAX_CELLS:
                self._forget_oldest()
        if in_a_loop or trace.first_ttl[node] != cause.ttl:
            trace.spent += extra
            if trace.spent >= min(self._saved.get(cause.trace, 0) + self._saved_every, self._limit):
                self._save(cause.trace, trace.spent)

    def _forget_oldest(self) -> None:
        traces = list(self._recent.items())
        self._recent = dict(traces[min(len(traces) // 4 + 1, len(traces) - 1) :])
        self._cells = sum(len(trace.first_ttl) for trace in self._recent.values())

    def renew(self, trace: int) -> None:
        self._recent.pop(trace, None)
        if self._saved.pop(trace, None):
            self._committer.edit().set_meta(META_KEY, encode(self._saved))

    def _save(self, trace: int, spent: int) -> None:
        if self.is_spent(trace):
            return
        if spent >= self._limit:
            logger.error("trace %d is ended: %s", trace, self.detail)
        self._saved.pop(trace, None)
        self._saved[trace] = spent
        if len(self._saved) > _MAX_SAVED:
            del self._saved[next(iter(self._saved))]
        self._committer.edit().set_meta(META_KEY, encode(self._saved))
