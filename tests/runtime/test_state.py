from datetime import datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import pytest

from colony import Cell, Context, State, Undeliverable, handler
from colony.testing import simulate
from tests.specimens import Add, Read, Total


def keeper(state, change):
    class Keeper(Cell):
        @handler
        async def add(self, _: Add, ctx: Context[state]) -> None:
            change(ctx)

        @handler
        async def read(self, _: Read, ctx: Context[state]) -> state:
            return ctx.state

    return Keeper


async def run(db, cls, changes=0):
    async with simulate(db) as colony:
        cell = await colony.spawn("/keeper", cls())
        for _ in range(changes):
            await cell.ask(cls.add, Add())
        return await cell.ask(cls.read, Read())


class Address(msgspec.Struct, frozen=True):
    host: str
    port: int


class Rich(State):
    hits: dict[Address, int] = {}
    when: datetime | None = None
    loose: Any = None
    count: int = 0


async def test_the_next_turn_and_the_next_boot_read_what_a_turn_stored(tmp_path, autojump_clock):
    when = datetime(2026, 10, 25, 2, 30, tzinfo=timezone(timedelta(hours=2)))
    wanted = Rich({Address("a", 1): 2}, when, {1: (2, {3}), (4, 5): b"6"})
    cls = keeper(Rich, lambda ctx: setattr(ctx, "state", wanted))
    for changes in 1, 0:
        state = await run(tmp_path / "c.db", cls, changes)
        assert repr(state) == repr(wanted)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("when", datetime(2026, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"))),
        ("count", "7"),
        ("loose", object()),
        ("loose", "caf\udce9"),
    ],
)
async def test_a_turn_that_stores_what_cannot_be_read_back_fails_by_name(field, value, autojump_clock):
    with pytest.raises(Undeliverable, match=rf"Error: .*{field}"):
        await run(None, keeper(Rich, lambda ctx: setattr(ctx.state, field, value)), 1)


async def test_a_state_that_is_changed_and_then_reset_stays_reset(autojump_clock):
    def reset(ctx):
        ctx.state.value += 1
        ctx.state = Total()

    assert await run(None, keeper(Total, reset), 2) == Total()


async def test_an_older_version_keeps_the_nested_fields_that_it_does_not_know(tmp_path, autojump_clock):
    def version(*fields):
        item = msgspec.defstruct("Item", [("count", int, 0), *fields])
        return item, msgspec.defstruct("Stock", [("items", dict[str, item], {}), *fields], bases=(State,))

    def count(ctx):
        ctx.state.items["a"].count += 1

    (item, new), (_, old) = version(("note", str, "")), version()
    newer = keeper(new, lambda ctx: setattr(ctx, "state", new({"a": item(1, "inner")}, "outer")))
    await run(tmp_path / "c.db", newer, 1)
    await run(tmp_path / "c.db", keeper(old, count), 2)
    assert await run(tmp_path / "c.db", newer) == new({"a": item(3, "inner")}, "outer")
