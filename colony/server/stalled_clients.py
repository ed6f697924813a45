"""Hanging up on a client that has stopped reading.

anycorn's writes cannot be cancelled, so such a client would keep its request open, and the colony from
stopping. Closing its socket ends the write, and ASGI gives only the address, by which psutil finds that.
"""

import socket
from collections.abc import Collection
from contextlib import suppress

import anyio
import psutil
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SECONDS_TO_READ = 60.0
_SECONDS_AT_STOP = 1.0
_SECONDS_BETWEEN_LOOKS_AT_STOP = 0.01


class DropStalled:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._requests = 0
        self._writes: dict[object, tuple[float, Scope]] = {}
        """Those under way, each with the time at which it began."""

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
                await anyio.sleep(SECONDS_TO_READ / 4)
                self._drop_older_than(SECONDS_TO_READ)
        finally:
            with anyio.CancelScope(shield=True):
                while self._requests:
                    await anyio.sleep(_SECONDS_BETWEEN_LOOKS_AT_STOP)
                    self._drop_older_than(_SECONDS_AT_STOP)

    def _drop_older_than(self, seconds: float) -> None:
        before = anyio.current_time() - seconds
        stalled = {(x["server"][1], *x["client"]) for began, x in self._writes.values() if began < before}
        if stalled:
            _hang_up(stalled)


def _hang_up(connections: Collection[tuple[int, str, int]]) -> None:
    """Each is the server's port, and the client's host and port."""
    with suppress(OSError, psutil.Error):  # As when descriptors have run out; the next look tries again.
        for each in psutil.Process().net_connections("tcp"):
            if (each.laddr.port, *each.raddr) in connections:
                with suppress(OSError), socket.fromfd(each.fd, each.family, each.type) as copy:
                    copy.shutdown(socket.SHUT_RDWR)
