"""`Stream`: how a caller outside any turn reads streamed pieces and waits for the reply."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar, cast

import anyio
import anyio.lowlevel

from colony.errors import ColonyError, Undeliverable
from colony.ledger.committer import Committer
from colony.runtime.asks import Ask, no_reply_in_time
from colony.runtime.streams import Piece, PieceBuffer
from colony.values import codec_of

ReplyT = TypeVar("ReplyT")


class Stream(Generic[ReplyT]):
    """The pieces that a turn gives to `ctx.stream`, for `async for`, and then its reply.

    Both raise what `Ref.ask` would. The loop ends once the turn is on disk.
    """

    def __init__(
        self,
        committer: Committer,
        ask: Ask,
        pieces: PieceBuffer,
        reply: Any,
        deadline: float,
        timeout: float | None,
    ) -> None:
        self._committer = committer
        self._ask = ask
        self._pieces = pieces
        self._position = pieces.start
        self._reply = reply
        self._deadline = deadline
        self._timeout = timeout

    @property
    def id(self) -> int:
        """The id of the message's envelope."""
        return self._ask.message

    @property
    def done(self) -> bool:
        """Whether the turn has ended, so that `reply` waits only for the disk."""
        return self._ask.done

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Piece:
        with self._in_time():
            await anyio.lowlevel.checkpoint()
            while self._position == self._pieces.end and not self._ask.done:
                await self._ask.changed()
        if self._position == self._pieces.end:
            await self._end()
            raise StopAsyncIteration
        piece, self._position = self._pieces.at(self._position)
        return piece

    async def reply(self) -> ReplyT:
        """Wait for the turn's end, and return a copy of the handler's reply."""
        ask = self._ask
        with self._in_time():
            while not ask.done:
                await ask.changed()
        await self._end()
        if not ask.encoded:
            return cast("ReplyT", ask.reply)
        try:
            return cast("ReplyT", codec_of(self._reply).decode(ask.reply))
        except (TypeError, ValueError) as error:
            why = f"is not what its handler now returns: {error}" if ask.reply else "could not be stored"
            raise ColonyError(f"message {ask.message} has been handled, but its reply {why}") from None

    async def _end(self) -> None:
        error = self._ask.error
        if error is None or isinstance(error, Undeliverable):
            await self._committer.flush()
        if error:
            raise error

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        if self._timeout is None:
            yield
            return
        with anyio.CancelScope(deadline=self._deadline) as scope:
            yield
        if scope.cancelled_caught:
            raise no_reply_in_time(self._ask.callee.path, self._timeout)
