import pytest

from colony import Cell, ColonyError, Context, MutationRejected, State, connect, handler, open_colony, seconds
from colony.testing import simulate
from tests.specimens import Add, Counter, Heard, Note, Total


class Untyped(Cell):
    @handler
    async def note(self, note): ...


class Blocking(Cell):
    @handler
    def note(self, note: Note): ...


class Twice(Cell):
    @handler
    async def one(self, note: Note): ...

    @handler
    async def other(self, note: Note): ...


class TwoStates(Cell):
    @handler
    async def note(self, note: Note, ctx: Context[Heard]): ...

    @handler
    async def add(self, add: Add, ctx: Context[Total]): ...


class Bare(State):
    needed: int


class NoDefault(Cell):
    @handler
    async def note(self, note: Note, ctx: Context[Bare]): ...


class NoComma(Cell):
    emits = Note


class Untunable(Cell):
    tunable = ("level",)


@pytest.mark.parametrize(
    ("cls", "cause"),
    [
        (Untyped, "annotate 'note'"),
        (Blocking, "must be `async def"),
        (Twice, "two handlers for Note"),
        (TwoStates, "one state"),
        (NoDefault, "needs a storable default"),
        (NoComma, "must be a tuple"),
        (Untunable, "its params' names"),
    ],
)
async def test_an_invalid_class_is_refused_with_a_suggested_fix(cls, cause):
    async with simulate() as colony:
        with pytest.raises(TypeError, match=cause):
            await colony.spawn("/x", cls())


async def test_state_that_a_changed_class_cannot_read_is_kept_for_one_that_can(tmp_path):
    class Words(State):
        value: str = ""

    class Changed(Cell):
        @handler
        async def add(self, add: Add, ctx: Context[Words]): ...

    Changed.__name__ = "Counter"
    async with open_colony(tmp_path / "c.db") as colony:
        await (await colony.spawn("/n", Counter())).ask(Counter.add, Add(2))
    async with open_colony(tmp_path / "c.db") as colony:
        with pytest.raises(MutationRejected, match=r"resume_type_mismatch.*Expected `str`"):
            await colony.spawn("/n", Changed())
    async with connect(tmp_path / "c.db") as remote:
        with pytest.raises(ColonyError, match="has no class Counter"):
            await remote.ask("/n", Counter.add, Add())
        await remote.tell("/n", Add(3))
    async with connect(tmp_path / "c.db", cells=[Counter]) as remote:
        assert await remote.ask("/n", Counter.add, Add(0)) == 5


@pytest.mark.parametrize(
    ("text", "value"), [("250ms", 0.25), ("1h30m", 5400), (" 1.5 h ", 5400), ("2w", 1_209_600)]
)
def test_durations(text, value):
    assert seconds(text) == value


async def test_a_field_that_a_class_drops_is_kept_for_a_version_that_has_it(tmp_path):
    class Renamed(State):
        sum: int = 0

    class Changed(Cell):
        @handler
        async def add(self, add: Add, ctx: Context[Renamed]) -> int:
            ctx.state.sum += add.amount
            return ctx.state.sum

    Changed.__name__, totals = "Counter", []
    for cls, amount in (Counter, 15), (Changed, 1), (Counter, 2), (Changed, 3):
        async with simulate(tmp_path / "c.db") as colony:
            totals.append(await (await colony.spawn("/n", cls())).ask(cls.add, Add(amount)))
    assert totals == [15, 1, 17, 4]
