"""The group commit: one writer task commits everything that accumulated while it wrote the previous batch.

Turns change the open batch without ever awaiting, and the writer swaps it without awaiting. So each batch
holds whole turns, in order, and a crash leaves the colony at one consistent moment of its past.
"""

import time
from collections.abc import Callable

import anyio
import anyio.lowlevel

from colony.errors import ColonyClosed
from colony.ledger.batch import CommitBatch, put_steps
from colony.ledger.database import Database, DiskFull
from colony.ledger.records import StepRecord
from colony.ledger.retention import Retention

_MAX_BATCH_BYTES = 2 << 20
_FULL_DISK_RETRY = 1.0
_BUSY_BATCH_TURNS = 32
_MAX_COMMIT_DELAY = 0.01


class Committer:
    def __init__(
        self,
        database: Database,
        clock: Callable[[], float],
        last_id: int,
        quota: int | None,
        *,
        delays_commits: bool,
    ) -> None:
        self._retention = None if quota is None else Retention(database, quota)
        self.cap = min(_MAX_BATCH_BYTES, self._retention.step if self._retention else _MAX_BATCH_BYTES)
        """At this batch size no turn starts. A larger batch is a little faster, but delays outside asks."""
        self.batch = CommitBatch()
        self.last_id = last_id
        """The id of the newest message."""
        self.committed_id = last_id
        self.writer_idle = False
        """While this is true, code that changes the batch must wake the writer."""
        self.closing = False
        """Once this is true, what is added to the batch may never be written."""
        self.observers: list[Callable[[CommitBatch], None]] = []
        """Each is called with every batch once that is on disk, and must not raise."""
        self._database = database
        self._clock = clock
        self._writing: CommitBatch | None = None
        self._writing_id = last_id
        self._closed = False
        self._run_ended: anyio.Event | None = None
        self._work = anyio.Event()
        # Each event is created by its first waiter, so that a commit wakes only the tasks that wait for it.
        self._written: dict[CommitBatch, anyio.Event] = {}
        self._room: anyio.Event | None = None
        self._delays_commits = delays_commits
        self._delay_scope: anyio.CancelScope | None = None

    def wake_writer(self) -> None:
        self.writer_idle = False
        self._work.set()

    def edit(self) -> CommitBatch:
        """Return the open batch, and wake the writer so that it gets committed."""
        if self.writer_idle:
            self.wake_writer()
        return self.batch

    @property
    def unwritten(self) -> tuple[CommitBatch, ...]:
        """The batches that may not be on disk yet, the newest first."""
        return (self.batch,) if self._writing is None else (self.batch, self._writing)

    def let_writer_run(self) -> None:
        """If a commit is running, release the GIL for the shortest possible sleep, about 50 microseconds.

        SQLite's thread needs the GIL several times a statement. A busy event loop takes it back after each
        poll before that thread has woken, so the commit would last until the next batch is full.
        """
        if self._writing is not None:
            time.sleep(1e-6)

    async def flush(self) -> None:
        """Wait until all that has happened so far is on disk."""
        if (last := self.batch if self.batch.bytes else self._writing) is None:
            await anyio.lowlevel.checkpoint()
            return
        self._refuse_if_closed()
        if last not in self._written:
            self._written[last] = anyio.Event()
            self._end_delay()
        await self._written[last].wait()
        if last in self._written:
            self._refuse_if_closed()

    async def begin_step(self, step: StepRecord) -> None:
        """Record that a step starts, and wait until all that came before it is on disk.

        If it already is, the record is written without fsync, and is synced while the step runs.
        Waiting for that sync would double the cost of a step, and guard only against a power cut just then.
        """
        nothing_else = self._writing is None and not self.batch.bytes and not self.closing
        self.edit().set_step(step)
        if nothing_else and self._database.write_now(next(put_steps([step]))):
            await anyio.lowlevel.checkpoint_if_cancelled()
        else:
            await self.flush()

    async def wait_for_room(self) -> None:
        while self.batch.bytes >= self.cap:
            self._refuse_if_closed()
            self._room = self._room or anyio.Event()
            self._end_delay()
            await self._room.wait()

    def _note_room(self) -> None:
        if self._room:
            self._room.set()
            self._room = None

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise ColonyClosed("the colony stopped before its last changes were written")

    async def run(self, on_full_disk: Callable[[], None]) -> None:
        self._run_ended = anyio.Event()
        try:
            await self._run(on_full_disk)
        finally:
            self._run_ended.set()

    async def _run(self, on_full_disk: Callable[[], None]) -> None:
        if self._retention:
            await self._retention.configure()
        while True:
            if not self.batch.bytes and not self._writing:
                self.writer_idle, self._work = True, anyio.Event()
                await self._work.wait()
            elif len(self.batch.turns) >= _BUSY_BATCH_TURNS and self._delays_commits:
                await self._delay_commit()
            await anyio.lowlevel.checkpoint_if_cancelled()
            try:
                await self._commit()
                while self._retention and self._retention.due:
                    await self._retention.work()
            except DiskFull:
                on_full_disk()
                await anyio.sleep(_FULL_DISK_RETRY)

    async def _delay_commit(self) -> None:
        """Delay a busy colony's commit while nobody waits for it, since each commit rewrites waiting mail."""
        if not self._written and not self._room:
            with anyio.move_on_after(_MAX_COMMIT_DELAY) as self._delay_scope:
                await anyio.sleep_forever()
            self._delay_scope = None

    def _end_delay(self) -> None:
        if self._delay_scope:
            self._delay_scope.cancel()

    async def _commit(self) -> None:
        if self._writing is None:  # Otherwise the disk was full, and the same batch is retried first.
            if not self.batch.bytes:
                return
            self._writing, self._writing_id, self.batch = self.batch, self.last_id, CommitBatch()
            self._note_room()
        await self._database.write(list(self._writing.statements(self._clock(), self._writing_id)))
        for observe in self.observers:
            observe(self._writing)
        if self._retention:
            self._retention.note(self._writing)
        if written := self._written.pop(self._writing, None):
            written.set()
        self._writing, self.committed_id = None, self._writing_id

    async def write_pending(self) -> None:
        """Commit what is left. Call after cancelling `run`, which may still be in its last transaction."""
        if self._run_ended:
            await self._run_ended.wait()
        while self._writing or self.batch.bytes:
            await self._commit()

    async def close(self, *, commit: bool) -> None:
        """Call after cancelling `run`. Tasks that still wait for a commit get `ColonyClosed`."""
        self.closing = True
        try:
            if commit:
                await self.write_pending()
        finally:
            self._closed = True
            self._note_room()
            for written in self._written.values():
                written.set()
