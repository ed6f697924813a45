"""Two unrelated messages with one name never reach each other's handlers."""

import pytest

import colony as library
from colony import Cell, Context, Message, MutationRejected, Undeliverable, handler
from colony.testing import simulate
from tests.runtime.rig import codes
from tests.specimens import Read, edges

got = []


@pytest.fixture(autouse=True)
def nothing_yet():
    got.clear()


class Doors:
    class Change(Message):
        pass


class Prices:
    class Change(Message):
        cents: int = 0


class Porter(Cell):
    by: str = "emit"

    emits = (Doors.Change,)

    @handler
    async def go(self, _: Read, ctx: Context[None]) -> None:
        if self.by == "ask":
            await ctx.ask("/shop", Porter.change, Doors.Change())
        elif self.by == "tell":
            ctx.tell("/shop", Doors.Change())
        else:
            ctx.emit(Doors.Change())

    @handler
    async def change(self, change: Doors.Change) -> None:
        got.append(change)


class Shop(Cell):
    @handler
    async def change(self, change: Prices.Change) -> None:
        got.append(change)


SHOP, RELAY = {"type": "Shop"}, {"type": "relay"}
WAYS = {
    "relay": ("emit", {"relay": RELAY}, edges(("porter", "relay"), ("relay", "shop"))),
    "hive": ("emit", {"h": {"cells": {"s": SHOP}, "edges": edges((".", "s"))}}, edges(("porter", "h"))),
    "tell": ("tell", {}, []),
    "ask": ("ask", {}, []),
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_cell_cannot_send_an_unrelated_class_of_the_same_name(way, autojump_clock):
    by, cells, wiring = WAYS[way]
    porter = {"type": "Porter", "params": {"by": by}}
    root = {"cells": {"porter": porter, "shop": SHOP, **cells}, "edges": wiring}
    async with simulate(root=root, cells=[Porter, Shop]) as colony:
        await colony.tell("/porter", Read())
        await colony.wait_idle()
        assert await codes(colony) and not got


async def test_the_door_refuses_an_edge_between_unrelated_classes_of_one_name(autojump_clock):
    root = {"cells": {"porter": {"type": "Porter"}, "shop": SHOP}, "edges": edges(("porter", "shop"))}
    with pytest.raises(MutationRejected, match=r"Doors\.Change.*Prices\.Change"):
        async with simulate(root=root, cells=[Porter, Shop]):
            pass


async def test_a_same_named_class_from_outside_is_refused_with_both_names(autojump_clock):
    async with simulate() as colony:
        shop = await colony.spawn("/shop", Shop())
        with pytest.raises(Undeliverable, match=r"Prices\.Change.*Doors\.Change"):
            await colony.tell("/shop", Doors.Change())
        with pytest.raises(TypeError, match=r"Prices\.Change.*Doors\.Change"):
            await shop.ask(Shop.change, Doors.Change())
        with pytest.raises(Undeliverable, match="no_handler"):
            await shop.ask(Porter.change, Doors.Change())
        assert not got


async def test_a_same_named_class_that_waited_for_a_dormant_cell_is_a_dead_letter(tmp_path, autojump_clock):
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/shop", Shop())
    async with simulate(tmp_path / "c.db") as colony:
        await colony.tell("/shop", Doors.Change())
        await colony.spawn("/shop", Shop())
        await colony.wait_idle()
        assert (got, await codes(colony)) == ([], ["no_handler"])


async def test_waiting_mail_does_not_pass_to_a_replacement_that_handles_a_same_named_class(
    tmp_path, autojump_clock
):
    async with simulate(tmp_path / "c.db", root={"cells": {"a": {"type": "Porter"}}}, cells=[Porter]):
        pass
    async with simulate(tmp_path / "c.db") as colony:
        await colony.tell("/a", Doors.Change())
    async with simulate(tmp_path / "c.db", root={"cells": {"a": SHOP}}, cells=[Shop]) as colony:
        await colony.wait_idle()
        assert (got, await codes(colony)) == ([], ["cell_removed"])


class Started(Message):
    pass


class Tune(Message):
    values: dict[str, int] = {}
    load: bytes = b""


class Radio(Cell):
    @handler
    async def started(self, started: Started) -> None:
        got.append(started)

    @handler
    async def tune(self, tune: Tune) -> None:
        got.append(tune.values["n"])

    @handler
    async def change(self, change: Prices.Change) -> None:
        got.append(change.cents)


class Dial(Cell):
    n: int = 0

    tunable = ("n",)

    @handler
    async def started(self, _: library.Started) -> None:
        got.append(self.n)


async def test_a_users_started_and_tune_are_not_the_runtimes(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/radio", Radio())
        await colony.spawn("/dial", Dial())
        await colony.wait_idle()
        for path, message in (
            ("/dial", Started()),
            ("/dial", Tune({"n": 5})),
            ("/radio", library.Started()),
            ("/radio", library.Tune({"n": 5})),
        ):
            with pytest.raises(Undeliverable, match="no_handler"):
                await colony.tell(path, message)
        await colony.tell("/radio", Started())
        await colony.wait_idle()
        assert got == [0, Started()]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_users_tune_keeps_its_place_in_a_long_queue(tmp_path, restart, autojump_clock):
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/radio", Radio())
    async with simulate(tmp_path / "c.db") as colony:
        for n in range(40):
            await colony.tell("/radio", Prices.Change(n) if n % 2 else Tune({"n": n}, bytes(200_000)))
        if not restart:
            await colony.spawn("/radio", Radio())
            await colony.wait_idle()
    async with simulate(tmp_path / "c.db", cells=[Radio]) as colony:
        await colony.wait_idle()
    assert got == list(range(40))
