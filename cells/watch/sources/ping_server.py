"""The HTTP server for pings: one request per connection, with limits on time and memory."""

import hmac
import re
from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from http import HTTPStatus

import anyio
import h11
from anyio.abc import SocketListener, SocketStream

from cells.alerts.redaction import redact
from cells.text import one_line, uncoloured
from colony import Message, Undeliverable

MAX_CONNECTIONS = 100
_REQUEST_TIMEOUT = 30.0
_OUTPUT_BYTES = 100_000
_PATH = re.compile(r"/([\w.-]+)(?:/(start|fail|[0-9]{1,3}))?/?")


class Pinged(Message):
    job: str
    status: int | None
    """None means that the job has started."""
    output: str = ""


PingRecorder = Callable[[Pinged], Awaitable[object]]


async def serve(
    listener: SocketListener, key: str | None, jobs: Container[str], record: PingRecorder
) -> None:
    """A ping is answered once `record` has returned. Cancelling drops the open connections."""
    slots = anyio.Semaphore(MAX_CONNECTIONS)

    async def handle(stream: SocketStream) -> None:
        try:
            async with stream:
                with (
                    anyio.move_on_after(_REQUEST_TIMEOUT),
                    suppress(anyio.BrokenResourceError, h11.ProtocolError),
                ):
                    await _handle_request(stream, key, jobs, record)
        finally:
            slots.release()

    async with anyio.create_task_group() as tasks:
        while True:
            await slots.acquire()
            tasks.start_soon(handle, await listener.accept())


async def _handle_request(
    stream: SocketStream, key: str | None, jobs: Container[str], record: PingRecorder
) -> None:
    connection, request, body = h11.Connection(h11.SERVER), None, b""
    while not isinstance(event := connection.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            request = event
        elif isinstance(event, h11.Data):
            body = (body + event.data)[-_OUTPUT_BYTES:]
        else:
            if connection.they_are_waiting_for_100_continue:
                await stream.send(connection.send(h11.InformationalResponse(status_code=100, headers=[])))
            try:
                connection.receive_data(await stream.receive())
            except anyio.EndOfStream:
                return
    assert request
    ping = _parse_ping(request, body, key, jobs)
    status, text = (HTTPStatus.OK, "OK") if isinstance(ping, Pinged) else ping
    if isinstance(ping, Pinged):
        try:
            await record(ping)
        except Undeliverable:
            status, text = HTTPStatus.SERVICE_UNAVAILABLE, "the ping could not be recorded"
    data = f"{text}\n".encode()
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(data))), ("Connection", "close")]
    head = connection.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
    await stream.send(head + data * (request.method != b"HEAD"))


def _parse_ping(
    request: h11.Request, body: bytes, key: str | None, jobs: Container[str]
) -> Pinged | tuple[HTTPStatus, str]:
    if request.method not in (b"GET", b"HEAD", b"POST", b"PUT"):
        return HTTPStatus.METHOD_NOT_ALLOWED, "use GET, HEAD, POST or PUT"
    # Any page that the owner visits can make the browser call a loopback port.
    if dict(request.headers).get(b"sec-fetch-site", b"none") != b"none":
        return HTTPStatus.FORBIDDEN, "a web page may not ping"
    path = request.target.decode(errors="replace").partition("?")[0]
    if key:
        given, _, rest = path[1:].partition("/")
        if not hmac.compare_digest(given.encode(), key.encode()):
            return HTTPStatus.FORBIDDEN, "the path must begin with the key, as in /KEY/JOB"
        path = f"/{rest}"
    found = _PATH.fullmatch(path)
    if not found:
        return HTTPStatus.NOT_FOUND, "ping JOB, JOB/start, JOB/fail or JOB/EXIT-STATUS"
    job, signal = found.groups("0")
    if job not in jobs:
        return HTTPStatus.NOT_FOUND, f"there is no job {job} under [params.pings.jobs]"
    status = None if signal == "start" else 1 if signal == "fail" else int(signal)
    last_line = uncoloured(body.decode(errors="replace")).strip().rpartition("\n")[2]
    return Pinged(job, status, one_line(redact(last_line), 200) if status else "")
