"""Which item of a queue is sent first, and which is dropped first. No I/O.

Urgent items go first and are dropped last. But two items about one incident never change places, and the
later is never dropped while the earlier waits. Otherwise the last message about it could be out of date.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol, TypeVar


class Queued(Protocol):
    def is_urgent(self) -> bool: ...

    def incidents(self) -> Collection[str] | None:
        """Return the keys of the incidents that it is about, or None if it may be about any."""


QueuedT = TypeVar("QueuedT", bound=Queued)


def sending_order(queue: Sequence[QueuedT]) -> list[QueuedT]:
    """`queue` is oldest first."""
    ahead = _going_ahead(queue)
    return [queue[place] for place in sorted(range(len(queue)), key=lambda place: place not in ahead)]


def first_to_drop(queue: Sequence[QueuedT]) -> QueuedT:
    kept = _with_related(enumerate(queue), _going_ahead(queue))
    return next((item for place, item in enumerate(queue) if place not in kept), queue[0])


def _going_ahead(queue: Sequence[Queued]) -> set[int]:
    urgent = {place for place, item in enumerate(queue) if item.is_urgent()}
    return _with_related(reversed(list(enumerate(queue))), urgent)


def _with_related(items: Iterable[tuple[int, Queued]], places: set[int]) -> set[int]:
    """Add the place of each item that shares an incident with one chosen before it."""
    chosen, incidents, everything = set[int](), set[str](), False
    for place, item in items:
        own = item.incidents()
        if own is None:
            related = everything or bool(incidents)
        else:
            related = (everything and bool(own)) or not incidents.isdisjoint(own)
        if related or place in places:
            chosen.add(place)
            incidents.update(own or ())
            everything |= own is None
    return chosen
