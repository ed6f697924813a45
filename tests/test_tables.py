import random

import pytest

from colony import Cell, Context, Message, Supervision, Table, handler, tables
from colony.ledger import runtime_reader
from colony.testing import simulate
from tests.specimens import Add


class Entry(Message):
    key: int | str
    value: int = 0


ENTRIES = Table("entries", Entry, key="key")


async def keeper(colony):
    """Return a function that runs its argument on the table, in a turn."""
    scripts = []

    class Keeper(Cell):
        supervision = Supervision(attempts=1, restarts=10_000)

        @handler
        async def run(self, add: Add, ctx: Context[None]) -> None:
            await scripts[add.amount](ctx.table(ENTRIES))

    ref = await colony.spawn("/keeper", Keeper())

    async def run(script, how=ref.ask):
        scripts.append(script)
        await how(Keeper.run, Add(len(scripts) - 1))

    run.tell = lambda script: run(script, ref.tell)
    return run


def in_order(keys, reverse=False):
    return sorted(keys, key=lambda key: (isinstance(key, str), key), reverse=reverse)


@pytest.mark.parametrize("seed", range(6))
async def test_a_table_behaves_as_a_dict(tmp_path, seed, monkeypatch, autojump_clock):
    monkeypatch.setattr(tables, "_ROWS_A_PAGE", 3)
    rng, kept = random.Random(seed), {}
    keys = [*range(-3, 12), 2**63 - 1, "", "1", "a", "a\0", "a\0b", "é", "\uffff", "\U0001f600"]

    async def turn(rows):
        model = dict(kept)
        for _ in range(rng.randrange(40)):
            key, choice = rng.choice(keys), rng.random()
            if choice < 0.3:
                model[key] = Entry(key, rng.randrange(1000))
                rows.put(model[key])
            elif choice < 0.55:
                model.pop(key, None)
                rows.delete(key)
            elif choice < 0.65:
                assert await rows.get(key) == model.get(key)
            elif choice < 0.95:
                after, limit, reverse = rng.choice([None, key]), rng.randint(1, 6), rng.random() < 0.5
                order = in_order(keys, reverse)
                wanted = [
                    model[x] for x in order[0 if after is None else order.index(key) + 1 :] if x in model
                ]
                assert await rows.scan(after=after, limit=limit, reverse=reverse) == wanted[:limit]
            else:
                assert [row async for row in rows] == [model[x] for x in in_order(model)]
        if rng.random() < 0.2:
            raise KeyError("meant")
        kept.clear()
        kept.update(model)

    for _ in range(2):
        async with simulate(tmp_path / "c.db") as colony:
            run = await keeper(colony)
            for _ in range(30):
                await run.tell(turn)
            await colony.wait_idle()
            await colony.flush()
            assert [
                x.detail for x in await colony.ledger.dead_letters() if not x.detail.endswith("'meant'")
            ] == []
            assert await colony.ledger.scan("/keeper", ENTRIES) == [kept[x] for x in in_order(kept)]


async def by_cursor(rows):
    async for row in rows:
        rows.delete(row.key)


async def from_the_start(rows):
    while page := await rows.scan(limit=10):
        for row in page:
            rows.delete(row.key)


async def from_the_end(rows):
    while page := await rows.scan(limit=1, reverse=True):
        rows.delete(page[0].key)


async def by_pages(rows):
    last = None
    while page := await rows.scan(after=last, limit=10):
        for row in page:
            rows.delete(last := row.key)


@pytest.mark.parametrize("sweep", [by_cursor, from_the_start, from_the_end, by_pages, "a turn for each"])
async def test_a_sweep_that_deletes_as_it_goes_reads_each_row_a_few_times(sweep, monkeypatch, autojump_clock):
    count, read, read_rows = 1000, [], runtime_reader.read_rows

    async def counting(*arguments):
        read.extend(found := await read_rows(*arguments))
        return found

    async def fill(rows):
        for key in range(count):
            rows.put(Entry(key))

    async def pop(rows):
        rows.delete((await rows.scan(limit=1))[0].key)

    async with simulate() as colony:
        run = await keeper(colony)
        await run(fill)
        monkeypatch.setattr(runtime_reader, "read_rows", counting)
        if callable(sweep):
            await run(sweep)
        else:
            for _ in range(count):
                await run.tell(pop)
        await colony.wait_idle()
        await colony.flush()
        assert count <= len(read) <= 5 * count
        assert await colony.ledger.scan("/keeper", ENTRIES) == []
