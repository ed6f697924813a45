import pytest

from cells.basic.store import Insert, Select, Store
from colony import Undeliverable
from colony.testing import simulate

COLUMNS = {"the name": "text", "age": "integer", "tags": "json"}


async def test_rows_are_kept_once_and_found_by_their_columns_after_a_new_one(autojump_clock):
    rows = [{"the name": f"n{n}", "age": n % 3} for n in range(2500)]
    async with simulate() as colony:
        store = await colony.spawn("/s", Store({"t": COLUMNS}))
        await store.ask(Store.insert, Insert("t", rows))
        await colony.spawn("/s", Store({"t": {"first": "real"} | COLUMNS}))
        await store.ask(Store.insert, Insert("t", rows[:10]))
        assert len(await store.ask(Store.select, Select("t", limit=10_000))) == 2500
        assert len(await store.ask(Store.select, Select("t", {"age": 1}, limit=7))) == 7
        found = await store.ask(Store.select, Select("t", {"the name": "n4"}))
        assert found == [{"first": None, "the name": "n4", "age": 1, "tags": None}]


@pytest.mark.parametrize(
    ("insert", "cause"),
    [
        (Insert("u", []), "no table 'u'"),
        (Insert("t", [{"age": 1}, {"aeg": 2}]), "no column 'aeg'"),
        (Insert("t", [{"age": 1}, {"age": "2"}]), "Expected `int"),
    ],
)
async def test_a_bad_insert_stores_none_of_its_rows(insert, cause, autojump_clock):
    async with simulate() as colony:
        store = await colony.spawn("/s", Store({"t": COLUMNS}))
        with pytest.raises(Undeliverable, match=cause):
            await store.ask(Store.insert, insert)
        assert await store.ask(Store.select, Select("t")) == []


async def test_a_select_without_a_limit_returns_every_match_or_fails(autojump_clock):
    async with simulate() as colony:
        store = await colony.spawn("/s", Store({"t": COLUMNS}))
        await store.ask(Store.insert, Insert("t", [{"the name": f"n{n}", "age": 1} for n in range(10_000)]))
        await store.ask(Store.insert, Insert("t", [{"age": 2}]))
        assert len(await store.ask(Store.select, Select("t", {"age": 1}))) == 10_000
        assert len(await store.ask(Store.select, Select("t", limit=10_000))) == 10_000
        with pytest.raises(Undeliverable, match="more than 10,000 rows of t match"):
            await store.ask(Store.select, Select("t"))
