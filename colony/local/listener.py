"""The colony's end of the socket."""

import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from anyio.abc import SocketAttribute, SocketStream, TaskStatus

from colony.codec import decoder, encode
from colony.door.entrance import Door
from colony.errors import ColonyError, Undeliverable
from colony.forks import closed_in_forks
from colony.ledger.database import beside
from colony.local import wire
from colony.runtime.engine import Runtime

logger = logging.getLogger("colony")

_SECONDS_TO_ASK = 30


async def listen(database: Path, runtime: Runtime, door: Door, *, task_status: TaskStatus[None]) -> None:
    async def serve(stream: SocketStream) -> None:
        hung_up = anyio.IncompleteRead, anyio.BrokenResourceError, TimeoutError
        async with stream:
            with suppress(*hung_up, ColonyError, msgspec.DecodeError):
                with anyio.fail_after(_SECONDS_TO_ASK):
                    request = decoder(wire.Request)(await wire.read_frame(stream))
                await wire.write_frame(stream, await respond(runtime, door, request))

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
                await persevere("the socket for commands", lambda: listener.serve(serve))
    finally:
        if os.getpid() == process:  # A forked child that exits leaves it to its parent.
            beside(database, ".sock").unlink(missing_ok=True)


async def persevere(what: str, attempt: Callable[[], Awaitable[None]]) -> None:
    """A front end that fails, as when descriptors run out, must not take the cells with it."""
    while True:
        try:
            await attempt()
        except Exception:
            logger.exception("%s failed, and starts again in a second", what)
        await anyio.sleep(1)


async def respond(runtime: Runtime, door: Door, request: wire.Request) -> wire.Response:
    try:
        return wire.Response(encode(await _carry_out(runtime, door, request)))
    except Undeliverable as error:
        return wire.Response(error=error.detail, code=error.code)
    except (ColonyError, TypeError) as error:  # The second is a reply that cannot be encoded.
        return wire.Response(error=str(error))


async def _carry_out(runtime: Runtime, door: Door, request: wire.Request) -> object:
    match request:
        case wire.Apply(source, toml, dry_run):
            return await door.apply(source, toml=toml, dry_run=dry_run)
        case wire.Revert(mutation, dry_run):
            return await door.revert(mutation, dry_run=dry_run)
        case wire.ListCatalog():
            return door.catalog()
        case wire.Send(path, route, body, wants_reply=False):
            trace = await runtime.intake.tell_path(path, (route, body, None, None))
            await runtime.journal.flush()
            return trace
        case wire.Send(path, route, body):
            actor = runtime.intake.find(None, path, route)
            if actor.cell is None:  # It would keep the mail, and the command would wait for ever.
                raise ColonyError(f"{path} cannot reply: {actor.why_dormant}")
            return await runtime.intake.ask(actor, (route, body, None, None), None)
