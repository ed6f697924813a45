"""A running colony, as the program that opened it sees it."""

import signal

import anyio

from colony import paths
from colony.cell import Cell
from colony.door.entrance import Door
from colony.door.submissions import Submission, source_of
from colony.errors import ColonyError, did_you_mean
from colony.ledger.queries import Ledger
from colony.messages import Headers, Message
from colony.receipts import Receipt, accepted
from colony.runtime.context import CellT
from colony.runtime.engine import Runtime
from colony.runtime.post import body_of, checked_headers
from colony.runtime.refs import Ref


class Colony:
    """What `open_colony` gives. Once its block has ended, calls raise `ColonyClosed`."""

    def __init__(self, runtime: Runtime, door: Door) -> None:
        self._runtime = runtime
        self._door = door

    @property
    def ledger(self) -> Ledger:
        """The record. It shows what is committed, so call `flush` first to see everything."""
        return self._runtime.ledger

    async def spawn(self, path: str, cell: CellT) -> Ref[CellT]:
        """Add a cell through the door, or pick up the one of this type that is there, with its state.

        Raises `MutationRejected`. Cancellation is as for `apply`.
        """
        if not isinstance(cell, Cell):
            raise TypeError(f"spawn takes an instance of a subclass of colony.Cell, not {cell!r:.80}")
        return Ref(self._runtime.intake, await self._door.spawn(path, cell))

    def ref(self, path: str, cls: type[CellT]) -> Ref[CellT]:
        """Return the address of a cell that is there already, or raise `ColonyError`."""
        path, graph = paths.join(paths.ROOT, path), self._runtime.graph
        node, kind = graph.node(path), self._door.standing.shelf.types.learn(cls)
        if node is None:
            raise ColonyError(
                f"there is no cell at {path}{did_you_mean(path, graph.children(paths.parent(path)))}"
            )
        if node.type != kind:
            raise ColonyError(f"{path} is a {node.type}, not a {kind}")
        self._door.residents.start_type(kind)
        return Ref(self._runtime.intake, self._runtime.actors[node.id])

    async def apply(self, mutation: Submission, *, dry_run: bool = False) -> Receipt:
        """Submit a mutation or a manifest, as a dict, as JSON or in the typed form of `colony.diff`.

        Returns once the change is on disk, or raises `MutationRejected`. If cancelled, the change is made
        wholly or not at all, and the mutation log says which.
        """
        return accepted(await self._door.apply(source_of(mutation), dry_run=dry_run))

    async def revert(self, mutation: int, *, dry_run: bool = False) -> Receipt:
        """Submit the inverse of the mutation with this id. Raises `MutationRejected` if it has none."""
        return accepted(await self._door.revert(mutation, dry_run=dry_run))

    async def tell(self, path: str, message: Message, *, context: Headers | None = None) -> int:
        """Queue a message for a cell or a hive's rim, and return its trace's id.

        Raises `Undeliverable` if nothing is there to take it. If cancelled, nothing was sent.
        """
        emission = type(message).__name__, body_of(message), checked_headers(context), None
        return await self._runtime.intake.tell_path(paths.join(paths.ROOT, path), emission)

    async def wait_idle(self) -> None:
        """Wait until all that is due has been handled, but for the mail of dormant and resting cells."""
        await self._runtime.wait_idle()

    async def flush(self) -> None:
        """Wait until all that has happened so far is on disk. It then survives `kill -9` and a power cut."""
        await self._runtime.journal.flush()

    @property
    def next_due(self) -> float | None:
        """The time of the next timer. A program that drives the colony's `clock` need not stop before it."""
        due = self._runtime.timers.next_due
        return None if due == float("inf") else due

    async def wait_for_signal(self) -> None:
        """Wait for SIGTERM or SIGINT, so that leaving the `async with` then shuts down cleanly."""
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            await anext(signals)


def parts_of(colony: Colony) -> tuple[Runtime, Door]:
    """For colony's own front ends, which pass on bytes that a program would pass as objects."""
    return colony._runtime, colony._door
