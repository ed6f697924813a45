"""Bind the port, and run the server as one of the colony's tasks."""

import ipaddress
import logging
import socket
from contextlib import ExitStack
from functools import partial
from typing import Any

import anycorn
import anyio
from anycorn.config import Sockets
from starlette.types import ASGIApp

from colony.colony import Colony, admin_of
from colony.errors import ColonyError
from colony.forks import closed_in_forks
from colony.local.listener import run_with_restarts
from colony.local.server_address import ServerAddress, published
from colony.server.access import token_for
from colony.server.app import make_app
from colony.server.stalled_clients import DropStalledClients
from colony.server.tickets import Tickets

logger = logging.getLogger("colony")


async def serve(colony: Colony, host: str = "127.0.0.1", port: int = 7777) -> str:
    """Serve the API until the colony closes, and return its URL. Port 0 takes any free one.

    The token is `COLONY_TOKEN`, or else the one in the file `<colony.db>.token`, which is created if missing.
    """
    admin = admin_of(colony)
    admin.refuse_if_stopping()
    token = token_for(admin.path)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise ColonyError(f"cannot listen on {host}:{port}: {cause.partition(' (while')[0]}") from None
    address, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(address).is_loopback:
        logger.warning("%s is not loopback, and the API is plain HTTP: put a TLS proxy in front of it", host)
    with ExitStack() as resources:
        resources.enter_context(listener)
        resources.enter_context(closed_in_forks(listener.fileno()))
        tickets = Tickets(token, port)
        app = await make_app(colony, token, tickets)
        if database := admin.path:
            # A server that listens on every address is reached from this machine at the loopback one.
            local_address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
            resources.enter_context(
                published(database, ServerAddress(_url(local_address, port), tickets.key))
            )
        admin.start_task(partial(_keep_serving, listener, app, resources.pop_all()), "colony server")
    return _url(address, port)


def _url(address: str, port: int) -> str:
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


class _Config(anycorn.Config):
    def create_sockets(self) -> Sockets:
        sockets = super().create_sockets()
        for each in sockets.insecure_sockets:
            each.set_inheritable(False)  # anycorn would pass the port on to a program that `os.system` runs.
        return sockets


async def _keep_serving(listener: socket.socket, app: ASGIApp, resources: ExitStack) -> None:
    guarded = DropStalledClients(app)

    async def without_lifespan(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            return await guarded(scope, receive, send)
        while True:  # Starlette's own loop reports being cancelled as a failure.
            await send({"type": f"{(await receive())['type']}.complete"})

    async def attempt() -> None:
        config, copy = _Config(), listener.dup().detach()
        config.bind = [f"fd://{copy}"]
        config.errorlog = logging.getLogger("colony.server")
        config.include_server_header = False
        config.read_timeout = None  # It would cut off a reply that takes long. `body_of` has a limit.
        with closed_in_forks(copy):
            # With no trigger of its own the server would take over the process's signals.
            await anycorn.serve(without_lifespan, config, shutdown_trigger=anyio.sleep_forever, mode="asgi")

    with resources:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(guarded.watch)
            await run_with_restarts("the HTTP server", attempt)
