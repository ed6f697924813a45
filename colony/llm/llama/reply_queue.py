"""The queue that passes a reply to the calling task: pieces of text, then the result or the error."""

from collections import deque

import anyio

from colony.llm.request import Completion, OnText


class ReplyQueue:
    def __init__(self) -> None:
        self._items: deque[str | Completion | BaseException] = deque()
        self._arrived = anyio.Event()

    def put(self, item: str | Completion | BaseException) -> None:
        self._items.append(item)
        self._arrived.set()

    async def read(self, on_text: OnText | None) -> Completion:
        """Call `on_text` here, in the caller's task, so that its exceptions propagate to the caller."""
        while True:
            await self._arrived.wait()
            self._arrived = anyio.Event()
            while self._items:
                item = self._items.popleft()
                if isinstance(item, BaseException):
                    raise item
                if isinstance(item, Completion):
                    return item
                if on_text:
                    on_text(item)
