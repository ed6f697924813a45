"""`concurrency` in a class's `tunable`."""

import anyio
import pytest

from colony import Cell, Context, Message, Table, Tune, handler
from colony.runtime import mailbox
from colony.testing import simulate
from tests.runtime.test_tuning import Hand, turn
from tests.specimens import Note, Read, Total, edges

NOTES = Table("notes", Note, key="text")
began: list[float] = []


class Nap(Message):
    who: int = 0


class Pool(Cell):
    tunable = ("concurrency",)

    @handler
    async def nap(self, _: Nap) -> None:
        began.append(anyio.current_time())
        await anyio.sleep(10)


class WidePool(Pool):
    concurrency = 4


class KeyedPool(Pool):
    keyed_by = "who"
    concurrency = 1


class WideKeyedPool(KeyedPool):
    concurrency = 4


class SlowPool(Pool):
    rate_limit = (1, 1000)


class Writer(Pool):
    @handler
    async def note(self, note: Note, ctx: Context[None]) -> None:
        ctx.table(NOTES).put(note)


class Stateful(Pool):
    @handler
    async def read(self, _: Read, ctx: Context[Total]) -> None:
        pass


class Annotated(Pool):
    concurrency: int = 3


@pytest.fixture(autouse=True)
def forget_turns():
    began.clear()


def pool(cls, path=None):
    cells = {"dial": {"type": cls.__name__}, "hand": {"type": "Hand"}}
    return simulate(path, root={"cells": cells, "edges": edges(("hand", "dial"))}, cells=[cls, Hand])


async def fill(colony, count):
    for who in range(count):
        await colony.tell("/dial", Nap(who))
    await anyio.sleep(1)


@pytest.mark.parametrize("cls", [Pool, KeyedPool])
async def test_a_higher_value_passes_the_backlog_and_starts_more_turns_at_once(cls, autojump_clock):
    async with pool(cls) as colony:
        await fill(colony, 6)
        said = await turn(colony, {"concurrency": 3}, concurrency=1)
        assert said == "was {'concurrency': 1}, now {'/dial': {'concurrency': 3}}"
        await colony.wait_idle()
    assert began == [0, 1, 1, 10, 11, 11]


@pytest.mark.parametrize("cls", [WidePool, WideKeyedPool])
async def test_a_lower_value_lets_the_turns_under_way_finish(cls, autojump_clock):
    async with pool(cls) as colony:
        await fill(colony, 7)
        await turn(colony, {"concurrency": 1})
        assert anyio.current_time() == 1
        await colony.wait_idle()
        stats = await colony.ledger.stats("/dial")
    assert (began, stats.turns, stats.failures) == ([0, 0, 0, 0, 10, 20, 30], 7, 0)


async def test_the_value_is_in_the_graph_and_outlasts_a_restart(tmp_path, autojump_clock):
    async with pool(Pool, tmp_path / "c.db") as colony:
        await turn(colony, {"concurrency": 2})
    async with pool(Pool, tmp_path / "c.db") as colony:
        assert (await colony.ledger.graph()).nodes[0].tuned == {"concurrency": 2}
        await fill(colony, 3)
        assert began == [0, 0]
        await turn(colony, {"concurrency": 1})
        assert (await colony.ledger.graph()).nodes[0].tuned == {}


async def test_an_update_passes_mail_that_is_on_disk_and_the_rate_limit(
    tmp_path, monkeypatch, autojump_clock
):
    monkeypatch.setattr(mailbox, "MAILBOX_BYTES", 1000)
    async with pool(SlowPool, tmp_path / "c.db") as colony:
        await fill(colony, 50)
        await turn(colony, {"concurrency": 2})
        assert anyio.current_time() == 1


async def test_updates_that_waited_through_a_restart_pass_the_backlog_in_order(tmp_path, autojump_clock):
    async with pool(Pool, tmp_path / "c.db"):
        pass
    async with simulate(tmp_path / "c.db") as colony:
        await fill(colony, 6)
        await colony.tell("/dial", Tune({"concurrency": 2}))
        await colony.tell("/dial", Tune({"concurrency": 5}, {"concurrency": 2}))
    async with pool(Pool, tmp_path / "c.db"):
        await anyio.sleep(1)
        assert len(began) == 5


@pytest.mark.parametrize(
    ("cls", "value", "cause"),
    [
        (Pool, 0, "from 1 to 10,000"),
        (Pool, 10_001, "from 1 to 10,000"),
        (Pool, True, "Expected `int`"),
        (Pool, None, "Expected `int`"),
        (Stateful, 2, "which those turns would share"),
    ],
)
async def test_a_value_against_the_rules_of_the_class_is_refused(cls, value, cause, autojump_clock):
    async with pool(cls) as colony:
        assert cause in await turn(colony, {"concurrency": value})
        await fill(colony, 2)
    assert began == [0]


async def test_a_cell_that_may_come_to_overlap_cannot_write_rows_even_at_one(autojump_clock):
    async with pool(Writer) as colony:
        await colony.tell("/dial", Note("x"))
        await anyio.sleep(60)
        assert [x.code for x in await colony.ledger.dead_letters()] == ["handler_failed"]


async def test_an_annotated_concurrency_stays_a_param(autojump_clock):
    async with pool(Annotated) as colony:
        assert "now {'/dial': {'concurrency': 20000}}" in await turn(colony, {"concurrency": 20_000})
        await fill(colony, 2)
    assert began == [0]
