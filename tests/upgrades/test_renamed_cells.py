"""`renamed_from` on a cell's class."""

import anyio
import pytest

from colony import ColonyError, MutationRejected, open_colony
from colony.testing import simulate
from tests.runtime.rig import codes, on_both_backends, replacing
from tests.upgrades.versions import DAY, load, settled, types

APP = """
    class Pay(Message):
        who: str
        cents: int = 0

    class Approve(Message):
        who: str

    class Hold(Message):
        who: str

    class Books(State):
        cents: int = 0

    PAID = Table("paid", Pay, key="cents")

    class Client(Cell):
        fee: int = 0
        keyed_by = "who"
        awaits = (Approve,)
        emits = (Pay,)

        @handler
        async def pay(self, pay: Pay, ctx: Context[Books]) -> tuple[int, int]:
            ctx.state.cents += pay.cents
            ctx.table(PAID).put(pay)
            return ctx.state.cents, len(await ctx.table(PAID).scan())

        @handler
        async def hold(self, hold: Hold, ctx: Context[Books]) -> None:
            await ctx.wait_for(Approve)
            ctx.schedule(Pay(hold.who, 100), after=86400)
            ctx.emit(Pay(hold.who, 7))

    class Audit(Cell):
        @handler
        async def see(self, pay: Pay) -> None:
            calls.append(pay)
"""


def document(kind):
    return {
        "cells": {"c": {"type": kind}, "audit": {"type": "Audit"}},
        "edges": [{"from": "c", "to": "audit"}],
    }


async def first_version(db, root=None):
    """Leave state, a row, a timer, a wait and mail behind it."""
    app = load(APP)
    async with simulate(db, root=root, cells=app.cells) as colony:
        client = await colony.spawn("/c", app.Client())
        if not root:
            await colony.spawn("/audit", app.Audit())
            await colony.apply({"diff": {"add_edges": [{"from": "c", "to": "audit"}]}})
        await client.tell(app.Client.pay, app.Pay("ada", 1))
        for message in app.Hold("ada"), app.Approve("ada"), app.Hold("ada"), app.Pay("ada", 2):
            await colony.tell("/c", message)
        await settled(colony)
    return load(APP, Client="Customer")


async def assert_taken_up(colony, app):
    await colony.tell("/c", app.Approve("ada"))
    await anyio.sleep(2 * DAY)
    assert await colony.ref("/c", app.Customer).ask(app.Customer.pay, app.Pay("ada", 4)) == (207, 4)
    assert app.calls == [app.Pay("ada", 7)]
    assert await types(colony) == {"/c": "Customer", "/audit": "Audit"}
    assert await codes(colony) == []


async def test_a_class_given_at_boot_replaces_the_old_type_once_and_on_record(autojump_clock, db):
    app = await first_version(db)
    async with simulate(db, cells=app.cells) as colony:
        await assert_taken_up(colony, app)
    async with simulate(db, cells=app.cells) as colony:
        [record] = [x for x in await colony.ledger.mutations() if x.requester == "renamed_from"]
        assert record.body == '{"renamed":{"Client":"Customer"}}'
        with pytest.raises(MutationRejected, match="only renamed types"):
            await colony.revert(record.id)


@pytest.mark.parametrize("how", ["spawn", "spawn another", "ref"])
async def test_a_class_met_after_boot_replaces_the_old_type(autojump_clock, db, how):
    app = await first_version(db)
    async with simulate(db, cells=[app.Audit]) as colony:
        if how == "ref":
            colony.ref("/c", app.Customer)
        elif how == "spawn":
            await colony.spawn("/c", app.Customer(fee=1))
        else:
            await colony.spawn("/d", app.Customer())
            await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "d"}}]}})
            assert (await types(colony))["/c"] == "Customer"
        await assert_taken_up(colony, app)


@pytest.mark.parametrize("named", ["Customer", "Client"])
async def test_a_root_document_may_name_the_new_type_or_the_old(autojump_clock, db, named):
    app = await first_version(db, document("Client"))
    async with simulate(db, root=document(named), cells=app.cells) as colony:
        await assert_taken_up(colony, app)


async def test_a_document_that_is_one_cell_keeps_its_path(autojump_clock, db):
    app = load(APP)
    async with simulate(db, root={"type": "Client"}, cells=app.cells) as colony:
        await colony.ref("/Client", app.Client).ask(app.Client.pay, app.Pay("ada", 1))
    app = load(APP, Client="Customer")
    for _ in range(2):
        async with simulate(db, root={"type": "Customer"}, cells=app.cells) as colony:
            assert await types(colony) == {"/Client": "Customer"}
            assert (await colony.ledger.key("/Client", "ada")).state == {"cents": 1}


@pytest.mark.parametrize("how", ["resume", "revert"])
async def test_a_removed_cell_comes_back_as_the_new_type(autojump_clock, db, how):
    app = load(APP)
    async with simulate(db) as colony:
        await (await colony.spawn("/c", app.Client())).ask(app.Client.pay, app.Pay("ada", 1))
        removal = await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "c"}}]}})
    app = load(APP, Client="Customer")
    async with simulate(db, cells=app.cells) as colony:
        await (colony.spawn("/c", app.Customer()) if how == "resume" else colony.revert(removal.id))
        assert await types(colony) == {"/c": "Customer"}
        assert await colony.ref("/c", app.Customer).ask(app.Customer.pay, app.Pay("ada", 2)) == (3, 2)


async def test_a_change_from_before_the_rename_is_reverted_and_the_new_type_stays(autojump_clock, db):
    app = load(APP)
    async with simulate(db) as colony:
        await colony.spawn("/c", app.Client(fee=1))
        change = await colony.apply(replacing("c", "Client", fee=2))
    async with simulate(db, cells=load(APP, Client="Customer").cells) as colony:
        assert (await colony.revert(change.id)).changes == ("change fee of /c from 2 to 1",)
        assert await types(colony) == {"/c": "Customer"}


async def test_a_rename_is_undone_by_renaming_back(autojump_clock, db):
    async with simulate(db, cells=(await first_version(db)).cells):
        pass
    app = load(APP.replace("Client", "Customer"), Customer="Client")
    async with simulate(db, cells=app.cells) as colony:
        assert (await types(colony))["/c"] == "Client"
        assert (await colony.ledger.key("/c", "ada")).state == {"cents": 1}


async def test_a_cell_that_the_new_class_cannot_read_keeps_its_old_type(autojump_clock, db):
    await first_version(db)
    app = load(APP.replace("cents: int = 0\n\n    PAID", "cents: str = ''\n\n    PAID"), Client="Customer")
    with pytest.raises(ColonyError, match=r"/c: the stored state of its key 'ada' .*cents"):
        async with simulate(db, cells=app.cells):
            pass
    async with simulate(db) as colony:
        with pytest.raises(MutationRejected, match="cents"):
            await colony.spawn("/c", app.Customer())
        assert (await types(colony))["/c"] == "Client"


CLAIM = "class {}({}):\n    renamed_from = {}\n"
USES = "class {}(Cell):\n    emits = ({},)\n"


@pytest.mark.parametrize(
    ("source", "error"),
    [
        (CLAIM.format("A", "Cell", ("Old",)) + CLAIM.format("B", "Cell", ("Old",)), "A and B are both"),
        (CLAIM.format("A", "Cell", ("Old",)) + "class Old(Cell): ...", r"app\.Old still has that name"),
        ("class Old(Cell): ...\n" + CLAIM.format("A", "Cell", ("Old",)), r"app\.Old still has that name"),
        (CLAIM.format("A", "Cell", ("relay",)), "name of an installed type"),
        (CLAIM.format("A", "Cell", "'Old'"), "A.renamed_from is a tuple"),
        ("class A(Cell):\n    renamed_from: tuple[str, ...] = ('Old',)", "only as a ClassVar"),
        (CLAIM.format("M", "Message", ["Old"]) + USES.format("A", "M"), "M.renamed_from is a tuple"),
        (
            CLAIM.format("M", "Message", ("Old",)) + "class Old(Message): ...\n" + USES.format("A", "M, Old"),
            r"app\.Old still has that name",
        ),
        (
            "".join(CLAIM.format(x, "Message", ("Old",)) + USES.format(f"Uses{x}", x) for x in "MN"),
            "M and N are both",
        ),
    ],
)
async def test_a_clash_or_a_malformed_rename_is_refused(autojump_clock, db, source, error):
    with pytest.raises(TypeError, match=error):
        async with simulate(cells=load(source).cells):
            pass


async def test_a_subclass_does_not_inherit_renamed_from(autojump_clock, db):
    await first_version(db)
    app = load(APP + "\n    class Special(Client): ...", Client="Customer")
    async with simulate(db, cells=app.cells) as colony:
        assert (await types(colony))["/c"] == "Customer"


@on_both_backends
async def test_a_rename_works_with_threads_and_a_real_clock(db):
    app = load(APP)
    async with open_colony(db) as colony:
        await (await colony.spawn("/c", app.Client())).ask(app.Client.pay, app.Pay("ada", 1))
    app = load(APP, Client="Customer")
    async with open_colony(db, cells=app.cells) as colony:
        assert await colony.ref("/c", app.Customer).ask(app.Customer.pay, app.Pay("ada", 2)) == (3, 2)
