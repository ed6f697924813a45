"""Migrations of state and rows, and the fields of rows that a class does not know."""

from contextlib import suppress
from datetime import date, datetime, timedelta, timezone

import pytest

from colony import ColonyError, Table, Undeliverable, open_colony
from colony.testing import Crash, simulate
from tests.runtime.rig import letters, on_both_backends
from tests.upgrades.versions import load, settled

HOOKS = """
    def to_cents(old):
        calls.append(dict(old))
        if old["amount"] == 13 and "mended" not in globals():
            raise KeyError("unlucky")
        return old | {"amount": round(old["amount"] * 100)}

    def split_name(old):
        old["first"], _, old["last"] = old.pop("name").partition(" ")
        return old
"""
FIELDS = (
    "amount: float = 0.0; name: str = ''",
    "amount: int = 0; name: str = ''",
    "amount: int = 0; first: str = ''; last: str = ''",
)


def version(number=0, *, keyed=False, fields=None, hooks=None, more=""):
    """Its cell runs code on `state` and `rows`."""
    fields = fields or FIELDS[number]
    hooks = hooks or "(" + "".join(("to_cents,", "split_name,")[:number]) + ")"
    return load(f"""{HOOKS}
    {more}
    class Run(Message):
        code: str
        who: str = "ada"

    class Books(State):
        {fields}
        migrations = {hooks}

    class Order(msgspec.Struct):
        id: int; {fields}

    ORDERS = Table("orders", Order, key="id", migrations={hooks})

    class Shop(Cell):
        keyed_by = {"who" if keyed else None!r}

        @handler
        async def run(self, run: Run, ctx: Context[Books]) -> Any:
            space = globals() | {{"state": ctx.state, "rows": ctx.table(ORDERS)}}
            exec(f"async def body(): {{run.code}}", space)
            return await space["body"]()
    """)


async def run(db, app, code, who="ada", opener=simulate):
    async with opener(db, cells=app.cells) as colony:
        return await (await colony.spawn("/shop", app.Shop())).ask(app.Shop.run, app.Run(code, who))


FILL = "state.amount = 1.5; state.name = 'Ada L'; rows.put(Order(1, 2.5, 'Bo K'))"


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("by_way_of", [[], [1], [1, 1, 2]])
async def test_each_migration_takes_effect_once_whichever_versions_ran_between(db, keyed, by_way_of):
    await run(db, version(keyed=keyed), FILL)
    for number in by_way_of:
        await run(db, version(number, keyed=keyed), "rows.put(await rows.get(1))")
    app = version(2, keyed=keyed)
    read = "return state, await rows.get(1), await rows.scan(), [x async for x in rows]"
    order = app.Order(1, 250, "Bo", "K")
    assert await run(db, app, read) == (app.Books(150, "Ada", "L"), order, [order], [order])
    assert bool(app.calls) == (not by_way_of)
    async with simulate(db) as colony:
        assert await colony.ledger.scan("/shop", app.ORDERS, key="ada" * keyed) == [order]


async def test_a_turn_that_changes_nothing_stores_the_migrated_state(db):
    await run(db, version(keyed=True), FILL)
    await run(db, version(1, keyed=True), "pass")
    assert await run(db, app := version(1, keyed=True), "return state.amount") == 150
    assert app.calls == []
    async with simulate(db) as colony:
        assert (await colony.ledger.key("/shop", "ada")).state == {"amount": 150, "name": "Ada L"}


async def test_what_the_new_version_writes_first_is_never_migrated(db):
    await run(db, version(1), "state.amount = 5; rows.put(Order(1, 6))")
    assert await run(db, version(2), "return state.amount, (await rows.get(1)).amount") == (5, 6)


async def test_a_failed_turn_rolls_back_to_the_migrated_state(autojump_clock, db):
    await run(db, version(), FILL)
    app = version(1)
    async with simulate(db) as colony:
        shop = await colony.spawn("/shop", app.Shop())
        with pytest.raises(Undeliverable):
            await shop.ask(app.Shop.run, app.Run("state.amount = 7; raise ValueError"))
        assert await shop.ask(app.Shop.run, app.Run("return state.amount")) == 150


@pytest.mark.parametrize("commits", range(5))
async def test_a_crash_at_any_commit_migrates_nothing_twice(autojump_clock, db, commits):
    await run(db, version(keyed=True), FILL)
    app = version(1, keyed=True)
    with suppress(Crash):
        async with simulate(db, cells=app.cells, crash_after=commits) as colony:
            for _ in range(3):
                await colony.ref("/shop", app.Shop).ask(app.Shop.run, app.Run("rows.put(await rows.get(1))"))
    assert await run(db, app, "return state.amount, (await rows.get(1)).amount") == (150, 250)


async def many_keys(db, unlucky=None):
    app = version(keyed=True)
    async with simulate(db) as colony:
        shop = await colony.spawn("/shop", app.Shop())
        for n in range(100, 300):
            await shop.tell(app.Shop.run, app.Run(f"state.amount = {13 if n == unlucky else n}.0", str(n)))
        await settled(colony)


async def test_boot_migrates_only_a_sample_of_the_keys(db):
    await many_keys(db)
    app = version(1, keyed=True)
    async with simulate(db, cells=app.cells):
        assert len({x["amount"] for x in app.calls}) == 16


async def test_a_retyped_field_of_a_keyed_state_refuses_the_boot_by_name(db):
    await many_keys(db)
    with pytest.raises(ColonyError, match=r"/shop: .* key '100' is no Books .*\$\.amount.*Books\.migrations"):
        await run(db, version(keyed=True, fields=FIELDS[1]), "pass")


async def test_a_migration_that_raises_for_one_key_loses_nothing(autojump_clock, db):
    await many_keys(db, unlucky=200)
    app = version(1, keyed=True)
    async with simulate(db, cells=app.cells) as colony:
        for who in "200", "201":
            await colony.tell("/shop", app.Run("state.amount += 1", who))
        await settled(colony)
        [letter] = await letters(colony)
        assert "migration 1, to_cents, raised KeyError: 'unlucky'" in letter.detail
        app.mended = True
        await colony.retry(letter.id)
        ledger = await settled(colony)
        assert [(await ledger.key("/shop", x)).state["amount"] for x in (200, 201)] == [1301, 20101]


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        ("lambda old: 1 / 0", "migration 1, <lambda>, raised ZeroDivisionError"),
        ("lambda old: None", "must return a dict of the fields, and returned a NoneType"),
        ("lambda old: old", r"Expected `int`, got `float` - at `\$\.amount`"),
        ("lambda old: {'amount': object()}", "what its migrations return cannot be stored"),
    ],
)
async def test_a_faulty_migration_refuses_the_boot_and_loses_nothing(db, hook, error):
    await run(db, version(), FILL)
    with pytest.raises(ColonyError, match=error):
        await run(db, version(1, hooks=f"({hook},)"), "pass")
    assert await run(db, version(), "return state.amount") == 1.5


@pytest.mark.parametrize("older", [0, 1])
async def test_older_code_refuses_the_state_and_rows_of_newer_code(autojump_clock, db, older):
    newer = "written by newer code, after migration 2"
    await run(db, version(2), "state.amount = 5")
    with pytest.raises(ColonyError, match=newer):
        await run(db, version(older), "pass")
    await run(other := db.with_name("rows.db"), version(2), "rows.put(Order(1, 6))")
    async with simulate(other) as colony:
        with pytest.raises(ValueError, match=f"a row of 'orders' cannot be read: it was {newer}"):
            await colony.ledger.scan("/shop", version(older).ORDERS)


async def test_a_migration_may_not_change_the_key_of_a_row(autojump_clock, db):
    await run(db, version(), "rows.put(Order(1))")
    with pytest.raises(Undeliverable, match="may not change the value of its key, 'id'"):
        await run(db, version(hooks="(lambda old: old | {'id': 2},)"), "await rows.get(1)")


async def test_values_of_every_kind_come_through_a_migration(db):
    more = "class Point(msgspec.Struct, frozen=True): x: int = 0"
    fields = "notes: Any = None; at: datetime | None = None; hits: dict[Point, int] = {}"
    at = datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    fill = "state.notes = {'a': (1, {date(2026, 1, 1)})}; state.hits = {Point(1): 2}; state.old = 9; "
    fill += "state.at = datetime.fromisoformat('2026-01-02T00:00+02:00')"
    await run(db, version(fields=f"{fields}; old: int = 0", more=more), fill)
    added = "{'moved': x['notes']['a'], 'made': Point(3), 'due': datetime.fromisoformat(x['at'])}"
    hook = f"(lambda x: x | {added},)"
    fields += "; moved: Any = None; made: Point = Point(); due: datetime | None = None"
    app = version(fields=fields, hooks=hook, more=more)
    state, note = await run(db, app, "return state"), (1, {date(2026, 1, 1)})
    assert state == app.Books({"a": note}, at, {app.Point(1): 2}, note, app.Point(3), at)
    assert state.at.utcoffset() == state.due.utcoffset() == timedelta(hours=2)
    assert (
        await run(db, version(fields=f"{fields}; old: int = 0", hooks=hook, more=more), "return state.old")
        == 9
    )


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("row = await rows.get(1); row.amount = 7; rows.put(row); row.amount = 8; rows.put(row)", "Bo"),
        ("[row] = await rows.scan(); rows.put(Order(1, 8))", "Bo"),
        ("await rows.get(1); rows.delete(1); rows.put(Order(1, 8))", ""),
        ("rows.put(Order(1, 8))", ""),
    ],
)
async def test_a_row_that_is_read_and_put_keeps_the_fields_that_its_class_lacks(db, number, code, name):
    await run(db, version(number, fields=FIELDS[1]), "rows.put(Order(1, 2, 'Bo'))")
    await run(db, version(number, fields="amount: int = 0"), code)
    app = version(number, fields=FIELDS[1])
    assert await run(db, app, "return await rows.get(1)") == app.Order(1, 8, name)


async def test_migrations_that_are_no_tuple_of_functions_are_refused(db):
    with pytest.raises(TypeError, match="migrations of the table 'orders' are a tuple"):
        Table("orders", dict, migrations=len)
    app = version()
    app.Books.migrations = [len]
    with pytest.raises(TypeError, match="migrations of Books are a tuple"):
        await run(db, app, "pass")


async def test_fields_named_migrations_and_renamed_from_stay_fields(db):
    app = load("""
    class Moved(Message):
        renamed_from: str

    class Seen(State):
        migrations: int = 0

    class Files(Cell):
        @handler
        async def see(self, moved: Moved, ctx: Context[Seen]) -> tuple[str, int]:
            ctx.state.migrations += 1
            return moved.renamed_from, ctx.state.migrations
    """)
    for count in 1, 2:
        async with simulate(db) as colony:
            files = await colony.spawn("/files", app.Files())
            assert await files.ask(app.Files.see, app.Moved("a")) == ("a", count)


@on_both_backends
async def test_migrations_work_with_threads_and_a_real_clock(db):
    await run(db, version(keyed=True), FILL, opener=open_colony)
    read = "return state.last, (await rows.get(1)).amount"
    assert await run(db, version(2, keyed=True), read, opener=open_colony) == ("L", 250)
