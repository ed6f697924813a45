from contextlib import asynccontextmanager

import anyio
import pytest

from colony import Cell, Context, Supervision, Undeliverable, handler
from colony.llm import ChatMessage, ModelSpec
from colony.testing import Crash, ScriptedModel, simulate
from tests.specimens import Note, dead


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


class Thinker(Cell):
    @handler
    async def note(self, note: Note, ctx: Context[None]) -> str:
        return (await ctx.model(ModelSpec("m")).chat([ChatMessage("user", note.text)])).value


async def test_a_message_that_kills_the_process_twice_inside_a_model_is_a_dead_letter(
    tmp_path, autojump_clock
):
    model = ScriptedModel([Crash(), Crash(), "fine"])
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/t", Thinker())
    async with simulate(tmp_path / "c.db") as colony:
        await colony.tell("/t", Note("deadly"))
    for _ in range(2):
        with pytest.raises(Crash):
            async with simulate(tmp_path / "c.db", cells=[Thinker], model=model) as colony:
                await colony.wait_idle()
    async with simulate(tmp_path / "c.db", cells=[Thinker], model=model) as colony:
        assert await dead(colony) == ["process_died"]
        assert await colony.ref("/t", Thinker).ask(Thinker.note, Note("two words")) == "fine"
        assert (await colony.ledger.stats("/t")).prompt_tokens == 2


async def test_a_clean_shutdown_in_a_model_call_does_not_count_as_a_death(tmp_path, autojump_clock):
    model = ScriptedModel(lambda _: "slow", seconds=60)
    for life in range(4):
        async with simulate(tmp_path / "c.db", model=model) as colony:
            thinker = await colony.spawn("/t", Thinker())
            if life == 0:
                await thinker.tell(Thinker.note, Note())
            await anyio.sleep(1)
            if life == 3:
                assert await dead(colony) == []
    assert len(model.requests) == 4
