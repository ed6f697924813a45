from contextlib import asynccontextmanager

import anyio
import pytest

from colony import Cell, Context, Supervision, Undeliverable, handler
from colony.testing import simulate
from tests.specimens import Note


async def test_a_resource_lasts_until_a_turn_fails_or_the_cell_stops(autojump_clock):
    events = []

    class Client(Cell):
        hosts: list[str]
        supervision = Supervision(attempts=1)

        @asynccontextmanager
        async def _connect(self):
            if not self.hosts:
                raise OSError("no host")
            events.append("open")
            try:
                yield self.hosts[0]
            finally:
                events.append("close")

        @handler
        async def note(self, note: Note, ctx: Context[None]) -> str:
            host = await ctx.resource(self._connect)
            if note.text:
                raise ValueError(note.text)
            return host

    async with simulate() as colony:
        client = await colony.spawn("/c", Client([]))
        with pytest.raises(Undeliverable, match="no host"):
            await client.ask(Client.note, Note())
        await colony.spawn("/c", Client(["a"]))
        assert [await client.ask(Client.note, Note()) for _ in range(2)] == ["a", "a"]
        await client.tell(Client.note, Note("fail"))
        await client.ask(Client.note, Note())
        await colony.spawn("/c", Client(["b"]))
        await anyio.sleep(1)
        assert (events.count("open"), events.count("close")) == (2, 2)
        assert await client.ask(Client.note, Note()) == "b"
    assert events[-2:] == ["open", "close"]
