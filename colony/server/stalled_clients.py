"""Disconnect a client that has stopped reading.

anycorn's writes cannot be cancelled, so such a client would keep its request open and prevent the colony from
stopping. Closing the socket ends the write. ASGI gives only the client's address, so psutil finds the socket.
"""

import socket
from collections.abc import Collection
from contextlib import suppress

import anyio
import psutil
from starlette.types import ASGIApp, Message, Receive, Scope, Send

WRITE_TIMEOUT_SECONDS = 60.0
_WRITE_TIMEOUT_AT_STOP = 1.0
_POLL_SECONDS_AT_STOP = 0.01


class DropStalledClients:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._requests = 0
        self._writes: dict[object, tuple[float, Scope]] = {}
        """The writes in progress, each with its start time."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def timed(message: Message) -> None:
            self._writes[write := object()] = anyio.current_time(), scope
            try:
                await send(message)
            finally:
                del self._writes[write]

        self._requests += 1
        try:
            await self._app(scope, receive, timed)
        finally:
            self._requests -= 1

    async def watch(self) -> None:
        """Cancel this together with the server."""
        try:
            while True:
                await anyio.sleep(WRITE_TIMEOUT_SECONDS / 4)
                self._drop_older_than(WRITE_TIMEOUT_SECONDS)
        finally:
            with anyio.CancelScope(shield=True):
                while self._requests:
                    await anyio.sleep(_POLL_SECONDS_AT_STOP)
                    self._drop_older_than(_WRITE_TIMEOUT_AT_STOP)

    def _drop_older_than(self, seconds: float) -> None:
        before = anyio.current_time() - seconds
        stalled = {(x["server"][1], *x["client"]) for began, x in self._writes.values() if began < before}
        if stalled:
            _disconnect(stalled)


def _disconnect(connections: Collection[tuple[int, str, int]]) -> None:
    """Close these connections, each given as (server port, client host, client port)."""
    with suppress(OSError, psutil.Error):  # For example, out of descriptors. The next check tries again.
        for each in psutil.Process().net_connections("tcp"):
            if (each.laddr.port, *each.raddr) in connections:
                with suppress(OSError), socket.fromfd(each.fd, each.family, each.type) as copy:
                    copy.shutdown(socket.SHUT_RDWR)
