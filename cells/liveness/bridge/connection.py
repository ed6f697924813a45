"""The one file that talks to NATS. Each node has a stream, fed by the subjects `colony.FLEET.TO.FROM`."""

import logging
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js import errors as js_errors

from cells.liveness.bridge import fragments
from cells.liveness.bridge.messages import _Arrived, _Collect, _Connection
from cells.liveness.bridge.nats_settings import NatsSettings
from cells.liveness.bridge.wire import read_frame
from colony import ColonyClosed, backoff

logger = logging.getLogger("colony")

STREAM_BYTES = 64 << 20
STREAM_SECONDS = 86400
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 10.0
_CONSUMER = "bridge"
_CLAIM_SECONDS = 0.2
"""How long a bridge waits for another of its name to answer its claim."""
_MAX_WARNINGS = 100
_OVER_MAX_MSG_SIZE = 10054


@dataclass(frozen=True)
class BridgeCell:
    """What the connection needs of its cell: some params, and ways to send it messages."""

    path: str
    fleet: str
    node: str
    peers: list[str]
    nats: NatsSettings
    tell_connection: Callable[[_Connection], Awaitable[object]]
    ask_for_frames: Callable[[_Collect], Awaitable[dict[str, bytes]]]
    tell_arrival: Callable[[_Arrived], Awaitable[object]]
    ask_arrival: Callable[[_Arrived], Awaitable[object]]
    """Returns once the turn is on disk."""


async def stay_connected(bridge: BridgeCell) -> None:
    """Reconnecting is done here and not by nats-py, since a server may come back without its streams."""
    failures, reported, token = 0, "", secrets.token_hex(8)
    while True:
        connection = _NatsConnection(bridge, token, was_disconnected=bool(reported))
        began = anyio.current_time()
        trouble = await connection.run()
        if trouble != reported or connection.connected:
            logger.warning("%s is not connected to NATS, and keeps trying: %s", bridge.path, trouble)
            await bridge.tell_connection(_Connection(reported := trouble))
        was_stable = connection.connected and anyio.current_time() - began > 1
        failures = 1 if was_stable else failures + 1
        await anyio.sleep(backoff(failures, _FIRST_WAIT, _LONGEST_WAIT))


class _NatsConnection:
    def __init__(self, bridge: BridgeCell, token: str, *, was_disconnected: bool) -> None:
        self.connected = False
        self._bridge, self._was_disconnected = bridge, was_disconnected
        self._stream = f"colony_{bridge.fleet}_{bridge.node}"
        self._inbox_prefix = f"_INBOX.{bridge.fleet}.{bridge.node}"
        self._name_taken = f"another colony is connected as {bridge.node}; give each its own `node`"
        self._token = token
        self._scope = anyio.CancelScope()
        self._cause: str | None = None
        """What the client last reported. It is more informative than the exception that follows."""
        self._warnings: set[str] = set()
        self._assemblers = defaultdict[str, fragments.Assembler](fragments.Assembler)
        self._stream_limits: dict[str, int] = {}
        """By peer, the message size to use after its stream has rejected a larger message."""

    async def run(self) -> str:
        """Return why it ended."""

        async def until_it_fails(work: Callable[[], Awaitable[None]]) -> None:
            try:
                await work()
            except ColonyClosed:
                await anyio.sleep_forever()  # The bridge's task is about to be cancelled.
            except Exception as error:
                self._cause = self._cause or _describe(error)
            self._scope.cancel()

        async def connected() -> None:
            async with self._client() as client, anyio.create_task_group() as tasks:
                try:
                    inbox = await self._inbox(client.jetstream())
                    await self._claim_name(client)
                except Exception as error:
                    self._cause = self._cause or _describe(error)
                    return
                await self._bridge.tell_connection(_Connection(None))
                self.connected = True
                if self._was_disconnected:
                    logger.warning("%s is connected to NATS now", self._bridge.path)
                tasks.start_soon(until_it_fails, lambda: self._publish(client))
                tasks.start_soon(until_it_fails, lambda: self._receive(inbox))

        with self._scope:
            await until_it_fails(connected)
        return self._cause or "the server closed the connection"

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        async def failed(error: Exception) -> None:
            self._cause = _describe(error)

        async def closed() -> None:
            self._scope.cancel()

        bridge, client = self._bridge, Client()
        try:
            await client.connect(
                **await anyio.to_thread.run_sync(bridge.nats.options),
                name=f"colony {bridge.node}",
                inbox_prefix=self._inbox_prefix,
                error_cb=failed,
                closed_cb=closed,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=5,
                ping_interval=10,
            )
            self._cause = None
            yield client
        finally:
            with anyio.move_on_after(1, shield=True), suppress(Exception):
                await client.close()

    async def _inbox(self, jetstream: JetStreamContext) -> JetStreamContext.PullSubscription:
        # The sender keeps what the stream drops. An existing stream's settings are not changed.
        try:
            await jetstream.stream_info(self._stream)
        except js_errors.NotFoundError:
            await jetstream.add_stream(
                name=self._stream,
                subjects=[self._subject(self._bridge.node, "*")],
                retention=api.RetentionPolicy.WORK_QUEUE,
                discard=api.DiscardPolicy.OLD,
                max_bytes=STREAM_BYTES,
                max_age=STREAM_SECONDS,
            )
        consumer = api.ConsumerConfig(durable_name=_CONSUMER, ack_policy=api.AckPolicy.EXPLICIT)
        await jetstream.add_consumer(self._stream, consumer)
        # Two readers would each get part of the mail. The server forgets a pull whose client has gone.
        if (await jetstream.consumer_info(self._stream, _CONSUMER)).num_waiting:
            raise ValueError(self._name_taken)
        return await jetstream.pull_subscribe_bind(_CONSUMER, self._stream)

    async def _claim_name(self, client: Client) -> None:
        """Find a bridge of this name that has no pull waiting, because it is starting too or is busy.

        The lower claim wins: a connected bridge's, or else the one with the lower token. The winner answers
        with its claim, and the loser disconnects. A node may not be allowed to publish to its own inbox, so
        a claim is the subject to which the server is asked to send a reply.
        """
        claims = f"{self._inbox_prefix}.claims"

        def own() -> str:
            return f"{claims}.{0 if self.connected else 1}.{self._token}"

        async def claim() -> None:
            await client.publish(f"$JS.API.STREAM.INFO.{self._stream}", reply=own())

        async def heard(other: Msg) -> None:
            if other.subject.endswith(self._token) or self._scope.cancel_called:
                return
            if other.subject < own():
                self._cause = self._name_taken
                self._scope.cancel()
            else:
                await claim()

        await client.subscribe(f"{claims}.>", cb=heard)
        await claim()
        await client.flush()
        await anyio.sleep(_CLAIM_SECONDS)

    def _subject(self, to: str, sender: str) -> str:
        return f"colony.{self._bridge.fleet}.{to}.{sender}"

    async def _publish_frame(self, client: Client, peer: str, frame: bytes) -> None:
        subject, jetstream = self._subject(peer, self._bridge.node), client.jetstream()
        while True:
            limit = min(client.max_payload, self._stream_limits.get(peer, client.max_payload))
            try:
                for message in fragments.split(frame, limit):
                    await jetstream.publish(subject, message)
                return
            except js_errors.APIError as error:
                # Only the peer may be allowed to read its stream's settings, so find the limit by trying.
                smaller = min(limit, len(frame)) // 2
                if error.err_code != _OVER_MAX_MSG_SIZE or smaller < fragments.SMALLEST:
                    raise
                self._stream_limits[peer] = smaller

    async def _publish(self, client: Client) -> None:
        async def publish(peer: str, frame: bytes) -> None:
            try:
                await self._publish_frame(client, peer, frame)
                troubles[peer] = None
            except js_errors.NoStreamResponseError:
                troubles[peer] = trouble = f"{peer} has not connected to this server yet"
                self._warn_once(f"queues messages for {peer}: {trouble}")
            except (nats.errors.Error, TimeoutError) as error:
                troubles[peer] = trouble = self._cause or _describe(error)
                self._warn_once(f"cannot publish to {peer}: {trouble}")

        troubles: dict[str, str | None] = {}
        while True:
            frames = await self._bridge.ask_for_frames(_Collect(troubles))
            troubles, self._cause = {}, None
            async with anyio.create_task_group() as tasks:
                for peer, frame in frames.items():
                    tasks.start_soon(publish, peer, frame)

    async def _receive(self, inbox: JetStreamContext.PullSubscription) -> None:
        while True:
            try:
                [message] = await inbox.fetch(1, timeout=10)
            except TimeoutError:
                continue
            await self._unpack(message.subject.rpartition(".")[2], message.data)
            await message.ack()

    async def _unpack(self, peer: str, data: bytes) -> None:
        """A frame that is dropped here gets no receipt, so the sender keeps its items."""
        if peer not in self._bridge.peers:
            self._warn_once(f"drops the frames of {peer!r:.40}, which is not among its peers")
            return
        try:
            if (whole := self._assemblers[peer].add(data)) is None:
                return
            frame = read_frame(whole)
        except ValueError as error:
            self._warn_once(f"cannot read a frame from {peer}: {error!s:.200}")
            return
        send = self._bridge.ask_arrival if frame.items else self._bridge.tell_arrival
        await send(_Arrived(peer, frame))

    def _warn_once(self, what: str) -> None:
        if what not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(what)
            logger.warning("%s %s", self._bridge.path, what)


def _describe(error: Exception) -> str:
    if isinstance(error, js_errors.ServiceUnavailableError) and not error.description:
        return "the server has no JetStream; start it with --jetstream"
    # A server that refuses a login hangs up at once, which may cut off its own explanation.
    if isinstance(error, ConnectionResetError) or "Authorization Violation" in str(error):
        return f"{error}; if the server is up, check the credentials"
    return str(error)[:300] or type(error).__name__
