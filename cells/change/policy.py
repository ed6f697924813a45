"""The broker's policy: which requester may change which paths. No I/O.

Each path that a manifest touches is decided by the most specific row: the longest scope, then the longest
requester, and among equals the strictest. A path that matches no row is denied. The strictest of those
verdicts is the answer.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Capability = Literal["mutate", "code.author"]
PolicyVerdict = Literal["allow", "ask", "deny"]

OUTSIDE = "outside"
"""The requester of a message that no cell sent."""

_STRICTNESS: dict[PolicyVerdict, int] = {"allow": 0, "ask": 1, "deny": 2}


class PolicyRow(Struct, frozen=True, forbid_unknown_fields=True):
    requester: str
    """A cell's path, a hive's for all the cells in it, or `outside`."""
    capability: Capability
    scope: str
    """The row covers this path and all below it."""
    verdict: PolicyVerdict

    def __post_init__(self) -> None:
        if self.requester != OUTSIDE and not _is_path(self.requester):
            raise ValueError(f"a requester is a path such as /agents/a, or {OUTSIDE}; not {self.requester!r}")
        if not _is_path(self.scope):
            raise ValueError(f"a scope is a path such as /sandbox, or / for all; not {self.scope!r}")


def _is_path(text: str) -> bool:
    return text.startswith("/") and "*" not in text and not {".", ".."} & set(text.split("/"))


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def _covers(prefix: str, path: str) -> bool:
    if OUTSIDE in (prefix, path):
        return prefix == path
    return _names(path)[: len(_names(prefix))] == _names(prefix)


def _rank(row: PolicyRow) -> tuple[int, int, int]:
    return len(_names(row.scope)), len(_names(row.requester)), _STRICTNESS[row.verdict]


def decide(
    policy: Sequence[PolicyRow], requester: str, capability: Capability, paths: Sequence[str]
) -> tuple[PolicyVerdict, str]:
    """Return the verdict and the path that decided it. With no paths: may the requester do this anywhere?"""
    rows = [row for row in policy if row.capability == capability and _covers(row.requester, requester)]
    rows.sort(key=_rank, reverse=True)
    if not paths:
        return min((row.verdict for row in rows), key=_STRICTNESS.__getitem__, default="deny"), "any path"

    def verdict_at(path: str) -> PolicyVerdict:
        return next((row.verdict for row in rows if _covers(row.scope, path)), "deny")

    return max(((verdict_at(path), path) for path in paths), key=lambda each: _STRICTNESS[each[0]])
