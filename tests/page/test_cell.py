import json
import math
from typing import Any

import anyio
import msgspec
import pytest
from playwright.async_api import expect

from colony import Cell, Context, Message, State, Table, Tune, handler, open_colony
from colony.admin import CellStatus, ColonyHealth
from colony.colony import admin_of
from colony.ledger import activity
from colony.page import Button, Chart, NotFound, Time, Verbatim
from colony.page.builtin.cell import extension, viewed_cell
from colony.page.builtin.formatting import duration
from colony.testing import run, simulate
from tests.page.browser import MARKUP, at_both_sizes, browsing
from tests.page.view_values import address, entries_of, parts_of, read_view, rows_of, section, text_of
from tests.server.keyed_cell import ODD_KEY, Approval, Order, desk
from tests.server.rig import on_asyncio, served, until


class Note(msgspec.Struct):
    name: int | str
    text: str = ""


NOTES = Table("notes", Note, key="name")


class Keep(Message):
    value: Any = None
    names: tuple[int | str, ...] = ()
    text: str = ""
    timers: int = 0
    fail: bool = False


class Kept(State):
    value: Any = None


class Keeper(Cell):
    token: str = ""
    url: str = ""
    level: int = 1
    tunable = ("level",)
    emits = (Order,)

    @handler
    async def keep(self, keep: Keep, ctx: Context[Kept]) -> None:
        if keep.fail:
            raise ValueError(f"{self.token} and {self.url} were refused")
        ctx.state.value = keep.value
        for name in keep.names:
            ctx.table(NOTES).put(Note(name, keep.text))
        for number in range(keep.timers):
            ctx.schedule(Keep(number), after=9000 - number, every=60, key=f"t{number}")
        ctx.score("rows", len(keep.names))


def keeper_options(**params):
    """Return the options for a colony with a `Keeper`."""
    return {"root": {"cells": {"keeper": {"type": "Keeper", "params": params}}}, "cells": [Keeper]}


async def page_of(colony, query, **record):
    query = {"cell": query} if isinstance(query, str) else query
    return await read_view(admin_of(colony), extension.views[0], query, **record)


async def read_all_pages(colony, query, title):
    """Follow the Next links, and return this section of each page."""
    found = []
    while query:
        found.append(await page_of(colony, query))
        found[-1] = section(found[-1], title)
        query = address(found[-1], "Next")
    return found


async def test_params_show_as_stored_with_tuned_values_marked_and_no_secret_anywhere(monkeypatch):
    monkeypatch.setenv("SHOP_URL", "https://shop.example/resolved")
    async with open_colony(**keeper_options(token="typed-in-token", url="${SHOP_URL}", level=2)) as colony:
        await colony.tell("/keeper", Tune({"level": 5}))
        await colony.tell("/keeper", Keep("typed-in-token"))
        trace = await colony.tell("/keeper", Keep(fail=True))
        await colony.wait_idle()
        page = await page_of(colony, "/keeper")
        whole = await page_of(colony, {"cell": "/keeper", "show": "params"})
    rows = {name: rest for name, *rest in rows_of(section(page, "Params"))}
    assert (rows["token"][0], rows["url"][0]) == ('"•••"', '"${SHOP_URL}"')
    assert text_of(rows["level"]) == "5 tuned warn from 2"
    assert "typed-in" not in repr((page, whole)) and "resolved" not in repr((page, whole))
    failure = entries_of(section(page, "Failures"))[0]
    assert failure.title == "ValueError: ••• and ${SHOP_URL} were refused"
    assert "Traceback" in text_of(failure.blocks)
    assert address(failure, "trace") == {"trace": trace, "hop": trace}
    assert address(page, "1 dead letter") == {"find": "dead_letters", "cell": "/keeper"}


async def test_a_failure_leads_to_its_trace_after_its_message_was_handled():
    class Flaky(Cell):
        @handler
        async def keep(self, keep: Keep) -> None:
            if not tried:
                tried.append(keep)
                raise ConnectionError("not yet")

    tried = []
    async with open_colony() as colony:
        await colony.spawn("/flaky", Flaky())
        trace = await colony.tell("/flaky", Keep())

        async def is_handled():
            return (await colony.ledger.stats("/flaky")).turns

        await until(is_handled)
        [failure] = entries_of(section(await page_of(colony, "/flaky"), "Failures"))
    assert address(failure, "trace") == {"trace": trace, "hop": trace}


async def test_a_cell_is_shown_as_running_only_when_it_is_known_to_be():
    async with open_colony(**keeper_options()) as colony:
        assert (await page_of(colony, "keeper/")).badge.text == "running"
        assert (await page_of(colony, "/keeper", health=None)).badge.text == "unknown"
        assert (await page_of(colony, "/keeper", health=ColonyHealth([], True))).badge.text == "paused"
        for state, shown in ("dormant", "dormant"), ("resting", "resting"), ("running", "failing"):
            health = ColonyHealth([CellStatus(1, "/keeper", state, "the cause")], False)
            page, hive = [await page_of(colony, path, health=health) for path in ("/keeper", "/")]
            assert (page.badge.text, "the cause" in page.note) == (shown, True)
            assert [(x.title, x.badge.text) for x in entries_of(hive)] == [("/keeper", shown)]
        await colony.tell("/keeper", Keep("left behind"))
        await colony.wait_idle()
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "keeper"}}]}})
        page = await page_of(colony, "/keeper")
        assert page.badge.text == "removed" and "left behind" in text_of(section(page, "State"))


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ({"cell": "/keper"}, "did you mean '/keeper'"),
        ({"key": "a"}, "has no `keyed_by`"),
        ({"table": "note"}, "did you mean 'notes'"),
        ({"table": "notes", "row": "9" * 19}, "has no row"),
        ({"message": 7}, "may have been handled"),
    ],
)
async def test_a_missing_cell_key_table_row_or_message_is_not_found(query, said):
    async with open_colony(**keeper_options()) as colony:
        await colony.tell("/keeper", Keep(names=(1,)))
        await colony.wait_idle()
        with pytest.raises(NotFound, match=said):
            await page_of(colony, {"cell": "/keeper", **query})


async def test_values_that_json_cannot_represent_are_still_shown():
    async with open_colony(**keeper_options()) as colony:
        await colony.tell("/keeper", Keep({(1, 2): b"\xff", 3: math.nan, None: {-math.inf}}))
        await colony.wait_idle()
        [[text]] = rows_of(section(await page_of(colony, "/keeper"), "State"))
    assert text == r"""{"value": {"[1,2]": "b'\\xff'", "3": NaN, "null": [-Infinity]}}"""


async def test_large_values_are_left_out_of_the_summary_and_can_be_read_whole():
    large = "é" * (viewed_cell.CHARACTERS_PER_PAGE + 50)
    async with open_colony(**keeper_options()) as colony:
        await colony.tell("/keeper", Keep(large, (1,), large))
        await colony.wait_idle()
        page = await page_of(colony, "/keeper")
        table = await page_of(colony, address(page, "notes"))
        assert len(repr((page, table))) < 10_000
        state = await read_all_pages(colony, address(page, "The whole state"), "State")
        row = await read_all_pages(colony, address(table, "1"), "Row")
    for pages, field in (state, "value"), (row, "text"):
        assert json.loads("".join(parts_of(x, Verbatim)[-1].text for x in pages))[field] == large


async def test_every_row_is_reached_once_in_either_order_whatever_its_key():
    names = [*range(-2, 46), "", '"1"', "-0", "007", "1", "null", *(f"x{n}" for n in range(100, 160))]
    async with open_colony(**keeper_options()) as colony:
        await colony.tell("/keeper", Keep(names=tuple(names)))
        await colony.wait_idle()
        assert rows_of(section(await page_of(colony, "/keeper"), "Tables")) == [["notes", "114 rows"]]
        for reverse in 0, 1:
            pages = await read_all_pages(
                colony, {"cell": "/keeper", "table": "notes", "reverse": reverse}, "Table notes"
            )
            assert [json.loads(x)["name"] for _, x in rows_of(pages)] == names[:: -1 if reverse else 1]
        for link, text in (row for page in pages for row in page.parts[0].rows):
            assert rows_of(await page_of(colony, link.query))[-1] == [text.text]


async def test_timers_come_soonest_first_and_in_pages():
    async with open_colony(**keeper_options()) as colony:
        await colony.tell("/keeper", Keep(timers=70))
        await colony.wait_idle()
        pages = await read_all_pages(colony, "/keeper", "Timers")
    assert [row[1] for row in rows_of(pages)] == [f"t{n}" for n in reversed(range(70))]
    assert "Timers 1 to 10 of 70" in text_of(pages[0])


async def test_latency_says_how_much_of_the_record_it_covers(monkeypatch):
    async with open_colony(**keeper_options()) as colony:
        for count in range(4):
            await colony.tell("/keeper", Keep(names=tuple(range(count))))
            await colony.wait_idle()
            await colony.flush()
        page, stats = await page_of(colony, "/keeper"), await colony.ledger.stats("/keeper")
        assert "4 turns in the last 24 hours" in text_of(section(page, "Latency"))
        assert rows_of(section(page, "Latency"))[0][:2] == ["Turn", duration(stats.p50)]
        assert rows_of(section(page, "Scores")) == [["rows", "4", "1.5", "0", "3"]]
        tomorrow = await page_of(colony, "/keeper", now=admin_of(colony).clock() + 90_000)
        assert "0 turns in the last" in text_of(tomorrow) and not rows_of(section(tomorrow, "Scores"))
        monkeypatch.setattr(activity, "_MAX_TURN_BYTES", 60)
        [since] = parts_of(section(await page_of(colony, "/keeper"), "Latency"), Time)
        assert since.label == "1 turn since"


def test_a_response_includes_its_wait_and_turns_are_plotted():
    class Slow(Cell):
        @handler
        async def keep(self, keep: Keep) -> None:
            await anyio.sleep(keep.value)

    async def main():
        async with simulate() as colony:
            await colony.spawn("/slow", Slow())
            for seconds in 2, 10, 4:
                await colony.tell("/slow", Keep(seconds))
            await colony.wait_idle()
            return section(await page_of(colony, "/slow"), "Latency")

    latency = run(main)
    assert [row[:3] for row in rows_of(latency)] == [
        ["Turn", "4.00 s", "10.00 s"],
        ["Response", "12.00 s", "16.00 s"],
    ]
    [chart] = parts_of(latency, Chart)
    assert [round(value) for _, value in chart.series[0].points] == [2000, 10_000, 4000]


async def fill_desk(colony):
    """Create about 70 keys: one retries with mail behind it, one waits, and one has mail kept for a wait."""
    await colony.spawn("/shop/desk", desk()())
    for customer in ODD_KEY, "null", *(f"c{n:02}" for n in range(65)):
        await colony.tell("/shop/desk", Order(customer))
    await colony.tell("/shop/desk", Order(ODD_KEY, MARKUP))
    for order in Order("waiter", "wait"), Approval("early"), Order("zed", "closed"), Order("c00", "bug"):
        await colony.tell("/shop/desk", order)
    await colony.tell("/shop/desk", Order("zed", pieces=(MARKUP * 300,)))
    await colony.wait_idle()
    await colony.flush()


async def test_a_keyed_cell_lists_its_keys_and_says_what_each_message_waits_for():
    async with open_colony() as colony:
        await fill_desk(colony)
        page = await page_of(colony, "/shop/desk")
        keys = [
            row[0].query["key"]
            for x in await read_all_pages(colony, "/shop/desk", "Keys")
            for row in x.parts[0].rows
        ]
        assert keys == await colony.ledger.keys("/shop/desk") and len(keys) == 70
        waits, held, behind = entries_of(section(page, "Waiting mail"))
        assert [x.badge.text for x in (waits, held, behind)] == ["its turn waits", "retrying", "pending"]
        assert "Approval" in text_of(waits.note) and "2 messages waiting" in held.note
        assert [x.label for x in parts_of(page, Button)] == ["Try now", "Give up"]
        body = rows_of(await page_of(colony, address(behind, "The whole body")))[-1][0]
        assert json.loads(body)["pieces"] == [MARKUP * 300]
        assert "early" in entries_of(section(page, "Mail kept for a wait"))[0].title

        healthy, failing = [await page_of(colony, {"cell": "/shop/desk", "key": x}) for x in ("null", "zed")]
        assert (page.badge.text, healthy.badge, failing.badge.text) == ("retrying", None, "retrying")
        assert rows_of(healthy) == [['{"count": 1}'], ["seen", "1 row"]]
        empty = await page_of(colony, {"cell": "/shop/desk", "key": "nobody"})
        assert empty.badge.text == "empty" and "'dead_letters'" in repr(empty.note)

        for _ in range(12):
            await colony.tell("/shop/desk", Order("waiter"))
        first = section(await page_of(colony, "/shop/desk"), "Waiting mail")
        assert entries_of(first)[0].key == held.key and "Messages 1 to 10 of 15" in text_of(first)


@at_both_sizes
@on_asyncio
async def test_a_box_of_the_graph_leads_to_its_cell_and_on_to_keys_and_rows(tmp_path, size):
    options = keeper_options(token="typed-in-token", url=MARKUP, level=2)
    async with (
        served(tmp_path / "colony.db", **options) as (colony, client),
        browsing(client, size) as browser,
    ):
        page = browser.page
        await fill_desk(colony)
        await colony.apply(
            {"diff": {"add_edges": [{"from": "keeper", "to": "shop"}, {"from": "shop", "to": "shop/desk"}]}}
        )
        await colony.tell("/keeper", Tune({"level": 5}))
        await colony.tell("/keeper", Keep({MARKUP: b"\0"}, (*range(60), ODD_KEY), MARKUP, timers=3))
        await colony.wait_idle()
        await colony.flush()

        async def click(name, within="main"):
            await page.locator(within).get_by_role("link", name=name).first.click()

        await browser.go()
        await page.locator('.node[data-path="/keeper"]').click()
        await expect(page.locator("#state")).to_contain_text("onerror")
        await expect(page.locator("#params")).to_contain_text("tuned")
        assert "typed-in" not in await page.content()
        await browser.check("cell")
        await click("notes", "#tables")
        await click("Next")
        await expect(page.locator("main")).to_contain_text("11 of 61 rows")
        await browser.check("cell-rows")
        await click("<b>a/b")
        await expect(page.locator("#row")).to_contain_text("onerror")

        await click("Back to")
        await click("/shop", "#edges")
        await browser.check("cell-hive")
        await click("/shop/desk", "#in-this-hive")
        await page.locator("#failures summary", has_text="no such order").first.click(
            position={"x": 5, "y": 9}
        )
        await page.locator("#waiting-mail summary").first.click()
        await expect(page.locator("#failures details[open]")).to_contain_text("Traceback")
        await browser.check("cell-keyed")
        assert "is now a dead letter" in await browser.press("Give up", "#waiting-mail")
        await click("Next", "#keys")
        await expect(page.locator("#keys")).to_contain_text("c58")
        await click("From the first")
        await click("<b>a/b")
        await expect(page.locator("#state")).to_contain_text('{"count": 2}')
        await browser.check("cell-key")

        assert (await browser.go("cell=/shop/dsk")).status == 404
        await expect(page.locator("main")).to_contain_text("did you mean '/shop/desk'")
