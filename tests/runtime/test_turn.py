import asyncio

import anyio
import pytest

from colony import (
    Cell,
    ColonyClosed,
    Context,
    Message,
    Ref,
    Started,
    State,
    Supervision,
    Table,
    Undeliverable,
    background,
    handler,
    open_colony,
)
from colony.testing import Crash, simulate
from tests.runtime.rig import Service, on_both_backends
from tests.specimens import Add, Counter, Echo, Note, Read, Sink, Total, dead, edges, texts

ROWS = Table("rows", Note, key="text")


class Brittle(Cell):
    """Does everything that a turn can, and then fails on the text `poison`."""

    emits = (Note,)
    supervision = Supervision(attempts=3, restarts=7, rest=60)

    @handler
    async def note(self, note: Note, ctx: Context[Total]) -> None:
        ctx.state.value += 1
        ctx.emit(note)
        ctx.table(ROWS).put(note)
        ctx.score("length", len(note.text))
        ctx.schedule(Add(100), after=3600)
        if note.text == "poison":
            raise ValueError("cannot digest this")

    @handler
    async def add(self, add: Add, ctx: Context[Total]) -> int:
        ctx.state.value += add.amount
        return ctx.state.value


async def test_a_turn_that_raises_leaves_nothing_and_its_message_is_a_dead_letter(autojump_clock):
    async with simulate() as colony:
        brittle = await colony.spawn("/brittle", Brittle())
        await colony.spawn("/sink", Sink())
        await colony.apply({"diff": {"add_edges": edges(("brittle", "sink"))}})
        for text in "a", "poison", "b":
            await brittle.tell(Brittle.note, Note(text))
        assert await texts(colony) == ["a", "b"]
        await anyio.sleep(4000)
        assert await brittle.ask(Brittle.add, Add(0)) == 202
        assert await colony.ledger.scan("/brittle", ROWS) == [Note("a"), Note("b")]
        [letter] = await colony.ledger.dead_letters()
        assert (letter.code, letter.body) == ("handler_failed", {"text": "poison"})
        assert "Traceback" in letter.detail and letter.detail.endswith("ValueError: cannot digest this")
        stats = await colony.ledger.stats("/brittle")
        assert (stats.turns, stats.failures, stats.dead_letters, stats.scores["length"].count) == (5, 3, 1, 2)
        assert stats.failed_messages == 1


async def test_a_cell_that_keeps_failing_rests_with_its_mail(autojump_clock):
    async with simulate() as colony:
        brittle = await colony.spawn("/brittle", Brittle())
        for text in "poison", "poison", "poison", "good":
            await brittle.tell(Brittle.note, Note(text))
        assert await dead(colony) == ["handler_failed"] * 2
        with pytest.raises(Undeliverable, match="cell_resting"):
            await brittle.ask(Brittle.add, Add(0))
        await anyio.sleep(200)
        assert await brittle.ask(Brittle.add, Add(0)) == 1


async def test_a_slow_turn_holds_up_no_other_cell(autojump_clock):
    async with simulate() as colony:
        slow, counter = await colony.spawn("/slow", Echo(delay=3)), await colony.spawn("/counter", Counter())
        await slow.tell(Echo.note, Note())
        with anyio.fail_after(1):
            assert await counter.ask(Counter.add, Add(2)) == 2


async def test_mail_that_overflows_into_the_ledger_keeps_its_order(tmp_path, autojump_clock):
    class Order(Cell):
        @handler
        async def note(self, note: Note, ctx: Context[Total]) -> int:
            await anyio.sleep(1)
            assert int(note.text) == ctx.state.value
            ctx.state.value += 1
            return ctx.state.value

    async with simulate(tmp_path / "c.db") as colony:
        order = await colony.spawn("/order", Order())
        for number in range(100):
            await order.tell(Order.note, Note(f"{number:<100000}"))
        await anyio.sleep(30)
    async with simulate(tmp_path / "c.db", cells=[Order]) as colony:
        assert await colony.ref("/order", Order).ask(Order.note, Note("100")) == 101
        assert await dead(colony) == []


@pytest.mark.parametrize(("delay", "before"), [(4, ["x"]), (60, [])])
async def test_shutdown_gives_a_turn_five_seconds_and_then_keeps_its_message(
    tmp_path, delay, before, autojump_clock
):
    async with simulate(tmp_path / "c.db") as colony:
        echo = await colony.spawn("/echo", Echo(delay=delay))
        await colony.spawn("/sink", Sink())
        await colony.apply({"diff": {"add_edges": edges(("echo", "sink"))}})
        await echo.tell(Echo.note, Note("x"))
        await anyio.sleep(0.1)
        began = anyio.current_time()
    assert anyio.current_time() - began <= 5
    with pytest.raises(ColonyClosed):
        await echo.tell(Echo.note, Note())
    async with simulate(tmp_path / "c.db", cells=[Sink]) as colony:
        assert await texts(colony) == before
        await colony.spawn("/echo", Echo(delay=delay))
        assert await texts(colony) == ["x"]


async def test_an_error_in_the_block_comes_back_bare_and_the_work_is_kept(tmp_path, autojump_clock):
    with pytest.raises(KeyError):
        async with simulate(tmp_path / "c.db") as colony:
            await (await colony.spawn("/counter", Counter())).tell(Counter.add, Add(5))
            raise KeyError
    with anyio.CancelScope() as scope:
        async with simulate(tmp_path / "c.db") as colony:
            await (await colony.spawn("/counter", Counter())).tell(Counter.add, Add(2))
            scope.cancel()
    async with simulate(tmp_path / "c.db") as colony:
        assert await (await colony.spawn("/counter", Counter())).ask(Counter.add, Add(0)) == 7


async def test_an_outside_effect_waits_for_the_commit_and_keeps_its_key(tmp_path, autojump_clock):
    sent = []

    class Notifier(Cell):
        @handler
        async def note(self, note: Note, ctx: Context[None]) -> None:
            ctx.after_commit(Read())

        @handler
        async def _send(self, _: Read, ctx: Context[None]) -> None:
            sent.append(ctx.envelope.id)
            if len(sent) == 1:
                raise Crash

    with pytest.raises(Crash):
        async with simulate(tmp_path / "c.db") as colony:
            await (await colony.spawn("/n", Notifier())).tell(Notifier.note, Note())
            await colony.wait_idle()
    async with simulate(tmp_path / "c.db", cells=[Notifier]) as colony:
        await colony.wait_idle()
        with pytest.raises(Undeliverable, match="no_handler"):
            await colony.tell("/n", Read())
    assert len(sent) == 2 and sent[0] == sent[1]


async def test_a_background_task_is_run_again_after_it_fails_and_stops_with_its_cell(autojump_clock):
    runs = []

    class Source(Counter):
        @background
        async def feed(self, me: Ref["Source"]) -> None:
            runs.append(await me.ask(Source.add, Add()))
            if len(runs) < 3:
                raise OSError("flaky")
            try:
                await anyio.sleep_forever()
            finally:
                runs.append("stopped")

    async with simulate() as colony:
        await colony.spawn("/source", Source())
        await anyio.sleep(10)
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "source"}}]}})
        await anyio.sleep(1)
        assert runs == [1, 2, 3, "stopped"]


async def test_started_comes_at_creation_at_boot_and_with_new_params(tmp_path, autojump_clock):
    starts = []

    class Starter(Cell):
        name: str

        @handler
        async def start(self, _: Started) -> None:
            starts.append(self.name)

    for names in "aab", "b":
        async with simulate(tmp_path / "c.db") as colony:
            for name in names:
                await colony.spawn("/s", Starter(name))
                await colony.wait_idle()
    assert starts == ["a", "b", "b"]


class Loose(State):
    number: int = 0
    blob: bytes = b""


class Act(Message):
    what: str


class Careless(Cell):
    supervision = Supervision(attempts=1)

    @handler
    async def act(self, act: Act, ctx: Context[Loose]) -> None:
        match act.what:
            case "type":
                ctx.state.number = "seven"
            case "size":
                ctx.state.blob = bytes(5 << 20)
            case "emit":
                ctx.emit(Note())
            case "schedule":
                ctx.schedule(Note(), after=1)
            case "row":
                ctx.table(ROWS).put(Note("k" * 2000))


@pytest.mark.parametrize(
    ("what", "cause"),
    [
        ("type", "Expected `int`, got `str`"),
        ("size", "use a table"),
        ("emit", "add that to its `emits`"),
        ("schedule", "has no handler for it"),
        ("row", "at most 1024 characters"),
    ],
)
async def test_a_turn_that_misuses_ctx_fails_at_once_and_names_the_cause(what, cause, autojump_clock):
    async with simulate() as colony:
        careless = await colony.spawn("/careless", Careless())
        with pytest.raises(Undeliverable, match=cause):
            await careless.ask(Careless.act, Act(what))
        assert await careless.ask(Careless.act, Act("nothing")) is None


def test_awaiting_a_cancelled_future_fails_the_turn_and_not_the_colony():
    class Awaiter(Cell):
        supervision = Supervision(attempts=1)

        @handler
        async def note(self, _: Note) -> None:
            future = asyncio.get_running_loop().create_future()
            future.cancel()
            await future

    async def main():
        async with open_colony() as colony:
            await (await colony.spawn("/a", Awaiter())).tell(Awaiter.note, Note())
            return await dead(colony)

    assert anyio.run(main) == ["handler_failed"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_handler_that_exits_fails_its_turn_and_its_secret_is_not_stored(backend, monkeypatch):
    class Quitter(Cell):
        password: str
        supervision = Supervision(attempts=1)

        @handler
        async def note(self, _: Note) -> None:
            await anyio.lowlevel.checkpoint()
            raise SystemExit(f"cannot log in with {self.password}")

    async def main():
        async with open_colony(
            root={"type": "Quitter", "params": {"password": "${WORD}"}}, cells=[Quitter]
        ) as colony:
            await colony.ref("/Quitter", Quitter).ask(Quitter.note, Note())

    monkeypatch.setenv("WORD", "open sesame")
    with pytest.raises(Undeliverable, match=r"SystemExit: cannot log in with \$\{WORD\}$"):
        anyio.run(main, backend=backend)


@on_both_backends
async def test_no_turn_starts_after_a_handler_has_raised_crash():
    service = Service({0: Crash})
    with pytest.raises(Crash):
        async with simulate() as colony:
            await service.start(colony, 0)
            await colony.wait_idle()
    assert len(service.calls) == 1
