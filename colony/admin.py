"""Admin operations on a running colony, used by the HTTP server, the local socket and the CLI."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Literal

import anyio.lowlevel
from msgspec import Struct

from colony import paths
from colony.door.door import Door
from colony.errors import ColonyError, Undeliverable
from colony.graph import Graph
from colony.ledger import keys, queries
from colony.ledger.batch import CommitBatch
from colony.ledger.dead_letters import dead_letter_ids
from colony.ledger.views import DeadLetterFilter, Retried
from colony.llm.spec import ModelSpec
from colony.messages import ForgetKey, Message
from colony.runtime.operator_actions import NoSuchMessage
from colony.runtime.outgoing import Outgoing, outgoing
from colony.runtime.reply_stream import Stream
from colony.runtime.runtime import Runtime

__all__ = ["Admin", "CellStatus", "ColonyHealth", "EnvelopeSelector", "MailCounts", "NoSuchMessage"]

EnvelopeSelector = int | Literal["all"]
"""An envelope's id, or "all" for every dead letter that matches a filter."""

_MAX_CAUSES = 10
_POLL_SECONDS = 0.05
_LETTERS_BETWEEN_CHECKPOINTS = 256


class CellStatus(Struct, frozen=True):
    node: int
    path: str
    state: Literal["running", "retrying", "stuck", "resting", "dormant"]
    trouble: str


class ColonyHealth(Struct, frozen=True):
    """Health information that is only in the memory of a running colony."""

    troubled: list[CellStatus]
    disk_full: bool


class MailCounts(Struct, frozen=True):
    """Counts of the messages that a cell has not handled yet."""

    backlog: int
    """Messages that are queued for a turn."""
    waits: int
    """Messages whose turns are suspended until a message arrives or a time is reached."""
    behind_waits: int
    """Messages that are blocked until one of those suspended turns has ended."""


class Admin:
    def __init__(self, runtime: Runtime, door: Door) -> None:
        self.door = door
        self.ledger = runtime.ledger
        self.path = runtime.database.path
        self.clock = runtime.clock
        self.graph: Graph = runtime.graph
        self._runtime = runtime

    @property
    def last_turn(self) -> float | None:
        return self._runtime.turns.last_at

    def refuse_if_stopping(self) -> None:
        self._runtime.sender.refuse_if_closed()

    def note_signal(self) -> None:
        """Note that a signal arrived. The process then exits in time, even if a handler hangs."""
        self._runtime.was_signalled = True

    def start_task(self, function: Callable[[], Coroutine[Any, Any, None]], name: str) -> None:
        """Run `function` as a task until the colony closes."""
        self._runtime.tasks.start_soon(function, name=name)

    def observe(self, observer: Callable[[CommitBatch], None]) -> None:
        self._runtime.committer.observers.append(observer)

    async def flush(self) -> None:
        await self._runtime.committer.flush()

    def cells(self) -> Iterator[CellStatus]:
        for x in self._runtime.directory.cells.values():
            if x.path == paths.DOOR:
                continue
            troubled = [each for it in x.instances() for each in it.mailbox.attempts.values() if each.cause]
            cause = troubled[0].cause if troubled else ""
            if x.cell is None:
                yield CellStatus(x.id, x.path, "dormant", f"{x.path} is dormant: {x.why_dormant}")
            elif x.id in self._runtime.stuck.messages:
                yield CellStatus(x.id, x.path, "stuck", f"{x.path} is stuck: {cause}")
            elif any(each.not_before for each in troubled):
                yield CellStatus(x.id, x.path, "retrying", f"{x.path} is retrying a message: {cause}")
            else:
                worst = max(x.instances(), key=lambda it: it.failures_in_a_row)
                failures = worst.failures_in_a_row
                failed = f"{worst.name} failed its last {failures} turns" * bool(failures)
                yield CellStatus(x.id, x.path, "resting" if worst.rest else "running", failed)

    def health(self) -> ColonyHealth:
        return ColonyHealth([x for x in self.cells() if x.trouble], self._runtime.disk.full)

    def named_models(self) -> dict[ModelSpec, list[int]]:
        """Return the models that cells name, each with the ids of those cells' nodes."""
        found: dict[ModelSpec, list[int]] = {}
        for cell in self._runtime.directory.cells.values():
            for spec in dict.fromkeys(cell.models()):
                found.setdefault(spec, []).append(cell.id)
        return found

    async def count_mail(self) -> dict[int, MailCounts]:
        found = {}
        for node, x in (await keys.count_mail(self._runtime.database)).items():
            live = self._runtime.directory.cells.get(node)
            passes = live and (live.spec.overlaps or not live.spec.supervision.ordered)
            behind = 0 if passes else x.with_waits - x.waits
            found[node] = MailCounts(x.total - x.waits - behind, x.waits, behind)
        return found

    async def count_codes(
        self, log: Literal["mutations", "dead_letters"], after: int | None
    ) -> tuple[dict[str, int], int]:
        return await queries.count_codes(self._runtime.database, log, after)

    def message_class(self, path: str, route: str) -> type[Message] | None:
        """Return the class that a running cell decodes this route as, or None if its handler is private."""
        live = self._runtime.directory.at(path)
        return live.spec.class_for(route) if live else None

    async def tell(self, path: str, payload: Outgoing, idempotency_key: str | None = None) -> int:
        """Return the trace's id once the message is on disk."""
        trace = await self._runtime.sender.tell(path, payload, None, idempotency_key)
        await self.flush()
        return trace

    def asking(
        self, path: str, payload: Outgoing, seconds: float | None, idempotency_key: str | None = None
    ) -> AbstractAsyncContextManager[Stream[Any]]:
        if (node := self.graph.node(path)) and node.is_hive:
            raise Undeliverable("no_handler", f"{path} is a hive, which gives no reply; ask one of its cells")
        live = self._runtime.delivery.find(None, path, payload[0], payload[1])
        reply = handler.reply if (handler := live.spec.handler_for(payload[0])) else Any
        return self._runtime.sender.asking(
            live, payload, None, reply, timeout=seconds, idempotency_key=idempotency_key
        )

    async def ask(
        self, path: str, payload: Outgoing, seconds: float | None, idempotency_key: str | None
    ) -> Any:
        async with self.asking(path, payload, seconds, idempotency_key) as stream:
            if not await self._wait_for_end(stream):
                raise ColonyError(
                    f"{path} cannot reply while no colony runs: it is held up by a wait or a retry; message "
                    f"{stream.id} is kept for the next run. See `colony waits` and `colony stuck`"
                )
            return await stream.reply()

    async def forget(self, path: str, key: str, seconds: float | None) -> bool:
        """Return whether the key is deleted. If not, the request is on disk, behind its earlier mail."""
        runtime, path, payload = self._runtime, paths.join(paths.ROOT, path), outgoing(ForgetKey())
        self.refuse_if_stopping()
        if (live := runtime.directory.at(path)) is None:
            raise Undeliverable("no_such_cell", f"there is no cell at {path}")
        if not live.keyed_by:
            raise queries.NotKeyed(path)
        if live.cell is None:
            runtime.disk.refuse_if_full()
            if not (done := runtime.operator_actions.forget_if_idle(live, key)):
                runtime.delivery.deliver(runtime.delivery.create(None, None, live, payload, key=key), live)
        else:
            async with runtime.sender.asking(live, payload, None, None, timeout=seconds, key=key) as stream:
                with suppress(TimeoutError):
                    if await self._wait_for_end(stream):
                        await stream.reply()
                done = stream.done
        await self.flush()
        return done

    async def _wait_for_end(self, stream: Stream[Any]) -> bool:
        """Return False if the turn cannot end because the colony is open only for one command."""
        while not self._runtime.runs_cells and not stream.done:
            with anyio.move_on_after(_POLL_SECONDS), suppress(ColonyError):
                await stream.reply()
            if not stream.done and self._runtime.is_held_up():
                return False
        return True

    async def retry(self, which: EnvelopeSelector, only: DeadLetterFilter, *, forget: str | None) -> Retried:
        operator_actions, count, causes = self._runtime.operator_actions, 0, list[str]()
        for index, number in enumerate(await self._selected_ids(which, only)):
            await self._throttle(index)
            try:
                count += operator_actions.retry_dead_letter(number, forget=forget)
            except Undeliverable as error:
                if which != "all":
                    raise
                causes.append(f"{number}: {error}")
        if which != "all" and not count:
            if forget:
                raise NoSuchMessage(
                    f"{which} is not a dead letter's id, and only a dead letter's steps can be forgotten"
                )
            await operator_actions.retry_now(which)
            count = 1
        await self.flush()
        return Retried(count, len(causes), tuple(causes[:_MAX_CAUSES]))

    async def drop(self, which: EnvelopeSelector, only: DeadLetterFilter) -> int:
        count = 0
        for index, number in enumerate(await self._selected_ids(which, only)):
            await self._throttle(index)
            count += self._runtime.operator_actions.drop_dead_letter(number)
        if which != "all" and not count:
            raise NoSuchMessage(f"{which} is not a dead letter's id; see `colony dead-letters`")
        await self.flush()
        return count

    async def give_up(self, number: int) -> None:
        await self._selected_ids(number, DeadLetterFilter())
        await self._runtime.operator_actions.give_up(number)
        await self.flush()

    async def _selected_ids(self, which: EnvelopeSelector, only: DeadLetterFilter) -> list[int]:
        self.refuse_if_stopping()
        self._runtime.disk.refuse_if_full()
        await self.flush()
        if only.cell == "":  # As from a shell variable that is not set.
            raise ColonyError("the filter's cell is empty; name one, or / for all")
        if which == "all":
            return await dead_letter_ids(self._runtime.database, only)
        if type(which) is not int:
            raise TypeError(f"name an envelope's id, or 'all'; not {which!r:.80}")
        if only != DeadLetterFilter():
            raise ColonyError("a filter goes with 'all', and not with one id")
        if not 0 < which < 1 << 63:
            raise NoSuchMessage(f"there is no message {which}")
        return [which]

    async def _throttle(self, index: int) -> None:
        if index and not index % _LETTERS_BETWEEN_CHECKPOINTS:
            await anyio.lowlevel.checkpoint()
        await self._runtime.committer.wait_for_room()
        self.refuse_if_stopping()
