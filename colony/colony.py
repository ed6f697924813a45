"""The `Colony` class: the API of a running colony for the program that opened it."""

import signal

import anyio

from colony import paths
from colony.admin import Admin, EnvelopeSelector
from colony.cell import Cell
from colony.door.door import Door
from colony.door.submissions import Submission, source_of
from colony.errors import ColonyError
from colony.ledger.queries import Ledger
from colony.ledger.views import DeadLetterFilter, Retried
from colony.messages import Headers, Message
from colony.receipts import Receipt, accepted
from colony.runtime.context import CellT
from colony.runtime.outgoing import checked_headers, outgoing
from colony.runtime.refs import Ref
from colony.runtime.runtime import Runtime
from colony.shutdown import ExitDeadline
from colony.words import did_you_mean


class Colony:
    """What `open_colony` gives. Once its block has ended, calls raise `ColonyClosed`."""

    def __init__(self, runtime: Runtime, door: Door) -> None:
        self._runtime = runtime
        self._door = door
        self._admin = Admin(runtime, door)

    @property
    def ledger(self) -> Ledger:
        """Read access to the ledger.

        It shows only committed data, so call `flush` first to see everything.
        """
        return self._runtime.ledger

    async def spawn(self, path: str, cell: CellT) -> Ref[CellT]:
        """Add a cell through the door, or reuse the existing cell of this type at `path`, with its state.

        Raises `MutationRejected`. Cancellation is as for `apply`.
        """
        if not isinstance(cell, Cell):
            raise TypeError(f"spawn takes an instance of a subclass of colony.Cell, not {cell!r:.80}")
        return Ref(self._runtime.sender, await self._door.spawn(path, cell))

    def ref(self, path: str, cls: type[CellT]) -> Ref[CellT]:
        """Return the address of a cell that is there already, or raise `ColonyError`."""
        path, graph = paths.join(paths.ROOT, path), self._runtime.graph
        node, kind = graph.node(path), self._door.state.registry.types.learn(cls)
        if node is None:
            raise ColonyError(
                f"there is no cell at {path}{did_you_mean(path, graph.children(paths.parent(path)))}"
            )
        if self._door.state.registry.types.current(node.type) != kind:
            raise ColonyError(f"{path} is a {node.type}, not a {kind}")
        self._door.loader.start_type(kind)
        live = self._runtime.directory.cells[node.id]
        if live.cell is None and (why := self._door.loader.why_incompatible(node)):
            raise ColonyError(f"{path}: {why}")
        return Ref(self._runtime.sender, live)

    async def apply(self, mutation: Submission, *, dry_run: bool = False) -> Receipt:
        """Submit a mutation or a manifest, as a dict, as JSON or in the typed form of `colony.diff`.

        Returns once the change is on disk, or raises `MutationRejected`. If cancelled, the change is made
        wholly or not at all, and the mutation log says which.
        """
        return accepted(await self._door.apply(source_of(mutation), dry_run=dry_run))

    async def revert(self, mutation: int, *, dry_run: bool = False) -> Receipt:
        """Submit the inverse of the mutation with this id. Raises `MutationRejected` if it has none."""
        return accepted(await self._door.revert(mutation, dry_run=dry_run))

    async def tell(
        self,
        path: str,
        message: Message,
        *,
        context: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> int:
        """Queue a message for a cell or a hive's rim, and return its trace's id. Otherwise as `Ref.tell`.

        Raises `Undeliverable` if nothing is there to take it.
        """
        payload = outgoing(message, checked_headers(context))
        return await self._runtime.sender.tell(paths.join(paths.ROOT, path), payload, None, idempotency_key)

    async def retry(
        self,
        envelope: EnvelopeSelector,
        *,
        cell: str | None = None,
        code: str | None = None,
        type: str | None = None,
        since: float | None = None,
        forget: str | None = None,
    ) -> Retried:
        """Run a dead letter again, by its envelope's id, or `"all"` that match as for `Ledger.dead_letters`.

        It keeps its id and its recorded steps, except the steps named `forget`, which run again. With the id
        of a message that blocks its cell, that message is tried now. This returns once the retry is on disk,
        and raises `ColonyError` if a single id cannot be retried. If cancelled, each message is either
        retried or still a dead letter.
        """
        only = DeadLetterFilter(cell=cell, code=code, type=type, since=since)
        return await self._admin.retry(envelope, only, forget=forget)

    async def drop(
        self,
        envelope: EnvelopeSelector,
        *,
        cell: str | None = None,
        code: str | None = None,
        type: str | None = None,
        since: float | None = None,
    ) -> int:
        """Delete dead letters permanently, selected as for `retry`, and return how many."""
        return await self._admin.drop(
            envelope, DeadLetterFilter(cell=cell, code=code, type=type, since=since)
        )

    async def give_up(self, envelope: int) -> None:
        """Turn a message that is running, waiting or awaiting a retry into the dead letter `given_up`."""
        await self._admin.give_up(envelope)

    async def wait_idle(self) -> None:
        """Wait until all that is due has been handled, with its quick retries.

        This ignores the mail of cells that are dormant, resting or waiting for an outage to end, and turns
        that are in `ctx.wait_for` or `ctx.sleep`.
        """
        await self._runtime.wait_idle()

    async def flush(self) -> None:
        """Wait until all that has happened so far is on disk. It then survives `kill -9` and a power cut."""
        await self._runtime.committer.flush()

    @property
    def next_due(self) -> float | None:
        """The time of the next timer. A program that drives the colony's `clock` need not stop before it."""
        due = self._runtime.timers.next_due
        return None if due == float("inf") else due

    async def wait_for_signal(self) -> None:
        """Wait for SIGTERM or SIGINT, so that leaving the `async with` then shuts down cleanly.

        If a task, such as one in a thread, is still running 7 seconds later, the colony commits and the
        process exits. If a handler blocks the event loop, the process exits after 10 seconds, with status 1
        and without the commit.
        """
        deadline = ExitDeadline()
        try:
            with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
                deadline.start_at_a_signal()
                await anext(signals)
        finally:
            deadline.cancel()
        self._admin.note_signal()


def admin_of(colony: Colony) -> Admin:
    """Return the admin interface. It is for colony's own CLI and server."""
    return colony._admin
