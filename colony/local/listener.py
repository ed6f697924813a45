"""The server side of the socket for commands."""

import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from anyio.abc import SocketAttribute, SocketStream, TaskStatus

from colony.admin import Admin
from colony.codec import decoder, encode
from colony.errors import ColonyError, Undeliverable
from colony.forks import closed_in_forks
from colony.ledger.private_files import sidecar_path
from colony.local import wire

logger = logging.getLogger("colony")

_REQUEST_TIMEOUT = 30


async def listen(database: Path, admin: Admin, *, task_status: TaskStatus[None]) -> None:
    async def serve(stream: SocketStream) -> None:
        disconnected = anyio.IncompleteRead, anyio.BrokenResourceError, TimeoutError
        async with stream:
            with suppress(*disconnected, ColonyError, msgspec.DecodeError):
                with anyio.fail_after(_REQUEST_TIMEOUT):
                    request = decoder(wire.Request)(await wire.read_frame(stream))
                if response := await _respond_unless_disconnected(admin, request, stream):
                    await wire.write_frame(stream, response)

    try:
        with wire.address_of(database) as address:
            listener = await anyio.create_unix_listener(address, mode=0o600)
    except OSError as error:
        logger.warning(
            "commands cannot change %s while it runs: no socket can be made there (%s)", database, error
        )
        task_status.started()
        return
    process = os.getpid()
    try:
        async with listener:
            with closed_in_forks(listener.extra(SocketAttribute.raw_socket).fileno()):
                task_status.started()
                await run_with_restarts("the socket for commands", lambda: listener.serve(serve))
    finally:
        if os.getpid() == process:  # A forked child must not delete its parent's socket.
            sidecar_path(database, ".sock").unlink(missing_ok=True)


async def run_with_restarts(what: str, attempt: Callable[[], Awaitable[None]]) -> None:
    """Restart a server whenever it fails, as when file descriptors run out, so that cells keep running."""
    while True:
        try:
            await attempt()
        except Exception:
            logger.exception("%s failed, and starts again in a second", what)
        await anyio.sleep(1)


async def _respond_unless_disconnected(
    admin: Admin, request: wire.Request, stream: SocketStream
) -> wire.SocketResponse | None:
    """Cancel the request if the caller disconnects. A turn may wait for days, holding a file descriptor."""
    if not (
        isinstance(request, wire.Forget) or (isinstance(request, wire.SendToCell) and request.wants_reply)
    ):
        return await respond(admin, request)

    async def watch_caller() -> None:
        with suppress(anyio.EndOfStream, anyio.BrokenResourceError):
            await stream.receive()
        tasks.cancel_scope.cancel()

    response = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch_caller)
        response = await respond(admin, request)
        tasks.cancel_scope.cancel()
    return response


async def respond(admin: Admin, request: wire.Request) -> wire.SocketResponse:
    try:
        return wire.SocketResponse(encode(await _execute(admin, request)))
    except Undeliverable as error:
        return wire.SocketResponse(error=error.detail, code=error.code, transient=error.transient)
    except TimeoutError as error:
        return wire.SocketResponse(error=str(error), timed_out=True)
    except (ColonyError, TypeError, ValueError) as error:  # The last two: a reply cannot be encoded.
        return wire.SocketResponse(error=str(error))


async def _execute(admin: Admin, request: wire.Request) -> object:
    match request:
        case wire.ApplyMutation(source, toml, dry_run):
            return await admin.door.apply(source, toml=toml, dry_run=dry_run)
        case wire.RevertMutation(mutation, dry_run):
            return await admin.door.revert(mutation, dry_run=dry_run)
        case wire.ListCatalog():
            return admin.door.catalog()
        case wire.GetHealth():
            return admin.health()
        case wire.SendToCell(path, route, body, False, type_id, _, once):
            return await admin.tell(path, (route, type_id, body, None, None), once)
        case wire.SendToCell(path, route, body, _, type_id, timeout, once):
            return await admin.ask(path, (route, type_id, body, None, None), timeout, once)
        case wire.Forget(path, key, timeout):
            return await admin.forget(path, key, timeout)
        case wire.RetryMessages(which, only, forget):
            return await admin.retry(which, only, forget=forget)
        case wire.DropMessages(which, only):
            return await admin.drop(which, only)
        case wire.GiveUpMessage(message):
            await admin.give_up(message)
            return None
