"""Working on a colony.db from another process, whether or not a colony is running on it."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import anyio
import msgspec

from colony import paths
from colony.admin import ColonyHealth, EnvelopeSelector
from colony.cell import Cell
from colony.cellspec import handler_of
from colony.codec import decoder
from colony.colony import admin_of
from colony.door.error_codes import DoorRefusal
from colony.door.limits import MAX_DOCUMENT_BYTES
from colony.door.submissions import Submission, source_of
from colony.errors import ColonyClosed, ColonyError, LedgerError, Undeliverable
from colony.ledger.file_locks import InUse
from colony.ledger.views import DeadLetterFilter, Retried
from colony.local import wire
from colony.local.listener import respond
from colony.message_types import UNTYPED
from colony.messages import Message
from colony.opening import boot, real_settings
from colony.receipts import Catalog, Receipt, accepted
from colony.runtime.context import CellT, HandlerOf, MessageT, ReplyT
from colony.runtime.idempotency import checked_name
from colony.runtime.outgoing import outgoing
from colony.tables import checked_key

_CONNECT_TIMEOUT = 10.0
"""The seconds to wait for a colony that is just starting or stopping, or for another command."""


class Remote:
    """What `connect` gives. A call returns once its effect is on disk; cancelling does not undo it."""

    def __init__(self, exchange: Callable[[wire.Request], Awaitable[wire.SocketResponse]]) -> None:
        self._exchange = exchange

    async def apply(self, mutation: Submission, *, dry_run: bool = False, toml: bool = False) -> Receipt:
        """As `Colony.apply`. With `toml`, text or bytes are read as TOML."""
        if isinstance(source := source_of(mutation), DoorRefusal):
            raise TypeError(source.faults[0]["message"])
        request = wire.ApplyMutation(source[: MAX_DOCUMENT_BYTES + 1], toml, dry_run)
        return accepted(await self._call(request, Receipt))

    async def revert(self, mutation: int, *, dry_run: bool = False) -> Receipt:
        """As `Colony.revert`."""
        return accepted(
            await self._call(wire.RevertMutation(max(-1, min(mutation, 1 << 62)), dry_run), Receipt)
        )

    async def catalog(self) -> Catalog:
        """List the cell types and templates that a diff may name."""
        return cast("Catalog", await self._call(wire.ListCatalog(), Catalog))

    async def tell(self, path: str, message: Message, *, idempotency_key: str | None = None) -> int:
        """As `Colony.tell`. With no colony running, the message waits for one."""
        route, type_id, body, *_ = outgoing(message)
        idempotency_key = _checked(idempotency_key)
        request = wire.SendToCell(
            paths.join(paths.ROOT, path), route, body, False, type_id, None, idempotency_key
        )
        return cast("int", await self._call(request, int))

    async def ask(
        self,
        path: str,
        handler: HandlerOf[CellT, MessageT, ReplyT],
        message: MessageT,
        *,
        timeout: float | None = None,
        idempotency_key: str | None = None,
    ) -> ReplyT:
        """As `Ref.ask`. With no colony running, the cell handles its earlier mail and then this, here.

        If a wait or a retry then blocks it, this raises `ColonyError`, and the message is kept.
        """
        wanted, idempotency_key = handler_of(handler), _checked(idempotency_key)
        route, type_id, body, *_ = outgoing(message, None, wanted.type_for(message))
        request = wire.SendToCell(
            paths.join(paths.ROOT, path), route, body, True, type_id, timeout, idempotency_key
        )
        return cast("ReplyT", await self._call(request, wanted.reply))

    async def forget(self, path: str, key: str | int, *, timeout: float | None = None) -> None:
        """As `Ref.forget`. A key that has no mail is forgotten even if its cell is dormant.

        If this raises because of the key's earlier mail, the key is still forgotten once that is handled.
        """
        if not (text := str(checked_key(key))):
            raise ValueError("a key is not empty")
        began = anyio.current_time()
        if not await self._call(wire.Forget(path := paths.join(paths.ROOT, path), text, timeout), bool):
            is_late = timeout is not None and anyio.current_time() - began >= timeout
            why = f"{path} has earlier mail for {text!r:.80}, and forgets the key once that is handled"
            raise (TimeoutError if is_late else ColonyError)(why)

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
        """As `Colony.retry`. With no colony running, the messages wait for one."""
        only = DeadLetterFilter(cell=cell, code=code, type=type, since=since)
        return cast("Retried", await self._call(wire.RetryMessages(envelope, only, forget), Retried))

    async def drop(
        self,
        envelope: EnvelopeSelector,
        *,
        cell: str | None = None,
        code: str | None = None,
        type: str | None = None,
        since: float | None = None,
    ) -> int:
        """As `Colony.drop`."""
        only = DeadLetterFilter(cell=cell, code=code, type=type, since=since)
        return cast("int", await self._call(wire.DropMessages(envelope, only), int))

    async def give_up(self, envelope: int) -> None:
        """As `Colony.give_up`."""
        await self._call(wire.GiveUpMessage(envelope), None)

    async def _call(self, request: wire.Request, reply: Any) -> Any:
        response = await self._exchange(request)
        if response.error is None:
            try:
                return decoder(reply)(response.value)
            except msgspec.ValidationError as error:
                raise ColonyError(f"the reply is not what its handler's annotation says: {error}") from None
        if response.code:
            raise Undeliverable(response.code, response.error, transient=response.transient)
        raise (TimeoutError if response.timed_out else ColonyError)(response.error)


async def tell_encoded(colony: Remote, path: str, route: str, body: bytes, idempotency_key: str) -> None:
    """Send a message whose class this process may not have."""
    await colony._call(wire.SendToCell(path, route, body, False, UNTYPED, None, idempotency_key), int)


def _checked(idempotency_key: str | None) -> str | None:
    return None if idempotency_key is None else checked_name(idempotency_key)


@asynccontextmanager
async def connect(
    path: str | os.PathLike[str], *, cells: Iterable[type[Cell]] = (), create: bool = False
) -> AsyncIterator[Remote]:
    """Reach the colony that runs on the file `path`, or else open the file for the length of the block.

    In the second case no timer fires, no background task runs, and a cell takes turns only while it is
    asked. `cells` are then the classes that nodes may name besides the installed ones.
    """
    file, cells = Path(path), tuple(cells)
    if not create and not await anyio.Path(file).exists():
        raise LedgerError(f"{file} does not exist; `colony run` or `colony apply` creates it")
    deadline = anyio.current_time() + _CONNECT_TIMEOUT
    async with AsyncExitStack() as stack:
        while not await is_running(file):
            try:
                remote = await stack.enter_async_context(offline(file, cells))
                break
            except InUse:
                if anyio.current_time() > deadline:
                    raise InUse(f"{file} is in use by a process that does not answer on its socket") from None
                await anyio.sleep(0.05)
        else:
            remote = Remote(partial(_over_socket, file))
        yield remote


@asynccontextmanager
async def offline(file: Path | None, cells: Iterable[type[Cell]]) -> AsyncIterator[Remote]:
    async with boot(file, None, cells, real_settings(runs_cells=False)) as colony:
        yield Remote(partial(respond, admin_of(colony)))


async def is_running(path: str | os.PathLike[str]) -> bool:
    """Whether a colony runs on the file `path`."""
    file = Path(path)
    try:
        with wire.address_of(file) as address:
            await (await anyio.connect_unix(address)).aclose()
    except PermissionError:
        raise LedgerError(f"the colony on {file} takes commands from its own user alone") from None
    except OSError:
        return False
    return True


async def health_of(file: Path) -> ColonyHealth:
    """Ask the colony that runs on a file. Raises `ColonyClosed` if none does."""
    return cast(
        "ColonyHealth", await Remote(partial(_over_socket, file))._call(wire.GetHealth(), ColonyHealth)
    )


async def _over_socket(file: Path, request: wire.Request) -> wire.SocketResponse:
    try:
        with wire.address_of(file) as address:
            stream = await anyio.connect_unix(address)
        async with stream:
            await wire.write_frame(stream, request)
            return cast("wire.SocketResponse", decoder(wire.SocketResponse)(await wire.read_frame(stream)))
    except (UnicodeError, OverflowError) as error:
        raise ColonyError(f"this cannot be sent to the colony: {error}") from None
    except (OSError, anyio.IncompleteRead, anyio.BrokenResourceError):
        raise ColonyClosed(
            f"the colony on {file} stopped before it replied; its ledger says what was done"
        ) from None
