from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from colony import open_colony
from colony.cli import keys
from tests.server.keyed_cell import ODD_KEY, Order, desk

ORDERS = Order("ada"), Order(ODD_KEY), Order("bob", "wait"), Order("cy", "closed"), Order("di", "bug")


@pytest.fixture(params=["running", "stopped"])
def shop(request, tmp_path):
    """`shop.ids` are those of the orders, and `shop.settle()` lets the colony handle what is due."""

    async def fill(colony):
        await colony.spawn("/desk", (cls := desk())())
        cls.ids = [await colony.tell("/desk", order) for order in ORDERS]
        await colony.wait_idle()
        await colony.flush()
        return cls

    with start_blocking_portal() as portal, ExitStack() as running:

        def start(*cells):
            opening = open_colony(tmp_path / "colony.db", cells=cells)
            return running.enter_context(portal.wrap_async_context_manager(opening))

        def settle():
            portal.call((colony if request.param == "running" else start(cls)).wait_idle)
            running.close()

        cls = portal.call(fill, colony := start())
        cls.settle = settle
        if request.param == "stopped":
            running.close()
        yield cls


def test_keys_are_listed_shown_and_forgotten(command, shop):
    assert [x["key"] for x in command("keys /desk --json")] == [ODD_KEY, "ada", "bob", "cy"]
    assert command("keys desk --after ada --limit 1 --json") == [{"key": "bob"}]
    listed = command("keys /desk --limit 2")
    assert "\x1b" not in listed and len(listed.splitlines()) == 3 and "--after" in listed
    assert command("keys /desk ada --json")[0]["state"] == {"count": 1}
    assert "Table seen: 1 row" in command("keys /desk ada") and "Approval" in command("keys /desk bob")
    assert command("keys /desk ada --forget --json") == [{"forgotten": True}]
    assert "nothing stored" in command("keys /desk ada", 1)
    assert "It had nothing stored" in command("keys /desk ada --forget")
    shop.settle()
    assert [x["key"] for x in command("keys /desk --json")] == [ODD_KEY, "bob", "cy"]


def test_a_wait_is_listed_and_given_up_and_only_then_is_its_key_forgotten(command, shop, monkeypatch):
    monkeypatch.setattr(keys, "_FORGET_TIMEOUT", 0.2)
    [wait] = command("waits --json")
    assert (wait["id"], wait["key"], wait["waits_for"]) == (shop.ids[2], "bob", "Approval")
    assert "/desk['bob']" in command("waits /desk") and not command(f"waits --after {wait['id']} --json")
    assert "once that is handled" in command("keys /desk bob --forget", 1)
    assert command("keys /desk bob --json")[0]["mail"] == 2
    assert "now a dead letter" in command(f"waits --give-up {wait['id']}")
    assert "No turn waits" in command("waits")
    shop.settle()
    assert "nothing stored" in command("keys /desk bob", 1)
    assert [x["id"] for x in command("dead-letters --code given_up --json")] == [wait["id"]]


def test_the_other_commands_show_the_key(command, shop):
    assert "/desk['cy']" in command("stuck") and command("stuck --json")[0]["key"] == "cy"
    assert "/desk['di']" in command("dead-letters")
    assert command("dead-letters --json")[0]["envelope"]["key"] == "di"
    for shown in command("trace"), command(f"trace {shop.ids[1]}"):
        assert f"/desk[{ODD_KEY!r}]" in shown and "\x1b" not in shown


def test_bad_input_is_explained_and_changes_nothing(command, shop):
    before = command("keys /desk --json"), command("waits --json")
    for line, status, said in (
        ("keys /dessk", 1, "did you mean '/desk'"),
        ("keys /desk --forget", 2, "takes a KEY"),
        ("keys /desk caf\udce9", 1, "nothing stored"),
        ("keys /desk caf\udce9 --forget", 1, "Unicode"),
        (f"keys /desk {'x' * 2000} --forget", 1, "at most"),
        ("keys /desk ada --forget --db other.db", 1, "does not exist"),
        ("waits /nobody", 1, "no cell"),
        ("waits --give-up 999", 1, "999"),
        (f"waits --after {10**30}", 0, "No turn waits"),
        (f"waits /desk --give-up {shop.ids[2]}", 2, "not both"),
    ):
        assert said in command(line, status), line
    assert (command("keys /desk --json"), command("waits --json")) == before


def test_the_catalog_shows_the_key_and_what_is_awaited(command, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "desks.py").write_text("from tests.server.keyed_cell import desk\nDesk = desk()\n")
    [offer] = command("catalog Desk --import desks --json")
    assert (offer["keyed_by"], offer["awaits"]) == ("customer", ["Approval"])
    shown = command("catalog Desk --import desks")
    assert "Awaits Approval." in shown and "Keyed by the field customer" in shown
    assert "customer" in command("catalog Approval --import desks")
