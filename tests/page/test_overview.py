import json
from contextlib import suppress

import pytest
from playwright.async_api import expect

from colony import Cell, MutationRejected, Retry, Supervision, Undeliverable, handler
from colony.page import Badge, Block, Entry, Extension, Gauge, Panel, Verbatim, installed
from colony.page.builtin import stuck
from colony.page.overview import MAX_ENTRIES
from colony.server import app
from tests.cells.liveness.rig import Job
from tests.page.browser import MARKUP, at_both_sizes, browsing, run_command
from tests.server.rig import busy_colony, on_asyncio, served, until

ONE_RELAY = {"cells": {"r": {"type": "relay"}}}


@at_both_sizes
@on_asyncio
async def test_the_overview_is_live_escapes_text_and_says_when_it_is_stale(tmp_path, size):
    async with busy_colony(tmp_path, f"{MARKUP}\x1b\u202e") as (colony, client):
        with suppress(MutationRejected):
            await colony.apply({"diff": {MARKUP: []}})
        with suppress(Undeliverable):
            await colony.tell("/nowhere", Job(1, MARKUP))
        await colony.flush()
        async with browsing(client, size) as browser:
            page = browser.page
            await expect(page.locator("main")).to_contain_text(f"{MARKUP}\\x1b\\u202e")
            await page.locator("#mutation-log summary", has_text="schema").click()
            await browser.check("overview")

            await colony.apply({"diff": {"add_nodes": [{"name": "newcomer", "template": "relay"}]}})
            await expect(page.locator('.node[data-path="/newcomer"]')).to_be_visible()
            await expect(page.locator("#mutation-log details[open]")).to_contain_text("onerror")
            await expect(page.locator("#mutation-log summary:focus")).to_contain_text("schema")

            fill_at_a_turn = """node => {
                node.classList.add("active");
                const box = node.querySelector("rect");
                box.getAnimations()[0].currentTime = 0;
                return getComputedStyle(box).fill;
            }"""
            assert await page.locator(".node").first.evaluate(fill_at_a_turn) == "rgb(232, 211, 166)"
            await page.locator('.node[data-path="/argus"]').click()
            await expect(page.locator('.node[data-path="/newcomer"]')).to_have_count(0)
            assert {x.method for x in browser.requests} == {"GET"}

            await expect(page.locator("#stale")).to_be_hidden()
            await page.route("**/*", lambda route: route.abort())
            await expect(page.locator("#stale")).to_contain_text("The colony does not answer")
            await page.unroute("**/*")
            await expect(page.locator("#stale")).to_be_hidden()


async def test_an_unreadable_panel_needs_the_operator_and_the_others_still_show(monkeypatch):
    async def fail(_):
        raise OSError("the table is gone")

    broken = Extension(
        [Panel("Mine", "relay", fail, "All is well.")], [], [Gauge("mine", "", "relay", [], fail)]
    )
    monkeypatch.setattr(app, "installed_extensions", lambda: [broken, *installed.installed_extensions()])
    async with served(root=ONE_RELAY) as (_, client):
        html = (await client.get("/")).text
        assert "OSError: the table is gone" in html and "committed" in html
        assert "All is well." not in html and "nothing-needed" not in html
        assert 'colony_metric_unreadable{metric="mine"} 1.0' in (await client.get("/metrics")).text


async def test_an_extension_that_fails_to_load_needs_the_operator(monkeypatch):
    point = installed.entry_points(group="colony.pages")["10-watch"]
    missing = type(point)("shop", "no_such_module:extension", point.group)
    monkeypatch.setattr(installed, "entry_points", lambda group: [missing])
    async with served() as (_, client):
        html = (await client.get("/")).text
    assert "no_such_module" in html and "nothing-needed" not in html


async def test_a_long_panel_is_cut_with_a_note_and_never_loses_what_needs_the_operator(monkeypatch):
    async def many(_):
        entries = [Entry(str(n), Badge("fine"), f"order {n}") for n in range(MAX_ENTRIES + 6)]
        return [*entries, Entry("last", Badge("late", "bad"), "the last order", needs_operator=True)]

    monkeypatch.setattr(
        app, "installed_extensions", lambda: [Extension([Panel("Orders", "relay", many, "")])]
    )
    async with served(root=ONE_RELAY) as (_, client):
        html = (await client.get("/")).text
    assert html.index("the last order") < html.index('id="totals"') < html.index("order 0")
    assert "7 more are left out" in html


async def test_an_empty_colony_needs_nothing_on_the_page_or_in_status(tmp_path):
    async with served(tmp_path / "colony.db") as (_, client):
        html = (await client.get("/")).text
        assert "There are no cells here." in html and "nothing-needed" in html
        assert await run_command(tmp_path / "colony.db", "status") == "Nothing needs you.\n"
    assert (await run_command(tmp_path / "colony.db", "status")).startswith("THE COLONY IS NOT RUNNING")


@pytest.mark.parametrize(
    ("zone", "today", "yesterday"),
    [("UTC", "23:30:00", "2026-03-03 23:30:00"), ("Asia/Tokyo", "08:30:00", "2026-03-04 08:30:00")],
)
@on_asyncio
async def test_a_time_is_in_the_browsers_zone_and_has_a_date_unless_it_is_todays(
    monkeypatch, zone, today, yesterday
):
    now = 1772667000  # 2026-03-04 23:30 UTC

    async def two_days(_):
        title = "an entry with a title that is long enough to need its room"
        return [Entry(str(at), Badge("acknowledged"), title, at=at) for at in (now, now - 86400)]

    monkeypatch.setattr(app, "installed_extensions", lambda: [Extension([Panel("Days", None, two_days, "")])])
    async with served() as (colony, client):
        monkeypatch.setattr(app.admin_of(colony), "clock", lambda: now)
        async with browsing(client, "phone", timezone_id=zone) as browser:
            await expect(browser.page.locator("#days time")).to_have_text([today, yesterday])
            await browser.check("days")


async def test_a_stuck_cell_is_seen_among_many_that_retry_and_json_says_what_it_leaves_out(
    tmp_path, monkeypatch
):
    class Flaky(Cell):
        keyed_by = "text"

        @handler
        async def fail(self, _: Job) -> None:
            raise Retry("later", after=3600)

    class Stuck(Flaky):
        supervision = Supervision(stuck_after=0.01)

    monkeypatch.setattr(stuck, "_MAX_READ", 3)
    async with served(tmp_path / "colony.db") as (colony, client):
        await colony.spawn("/flaky", Flaky())
        await colony.spawn("/pay", Stuck())
        for number in range(6):
            await colony.tell("/flaky", Job(1, str(number)))
            with suppress(Undeliverable):
                await colony.tell("/nowhere", Job(number, ""))
        await colony.tell("/pay", Job(1, "x"))

        async def is_stuck():
            return any(x.stuck_since for x in await colony.ledger.held())

        await until(is_stuck)
        assert "/pay[" in (await client.get("/")).text.partition('id="totals"')[0]
        status = json.loads(await run_command(tmp_path / "colony.db", "status", "--json"))
    assert [x["status"] for x in status["needs"]] == ["stuck", *["no_such_cell"] * 5]
    assert status["left_out"] == {"Dead letters": "These are the latest 5 of 6."}


async def test_whole_verbatim_text_shows_invisible_characters_as_escapes(monkeypatch):
    async def plan(_):
        text = Verbatim("pay\u200b 5\U000e0041\ufe01 é", whole=True)
        return [Entry("", Badge("to approve"), "", blocks=[Block("", (), [[text]])])]

    monkeypatch.setattr(app, "installed_extensions", lambda: [Extension([Panel("Plans", None, plan, "")])])
    async with served() as (_, client):
        assert r"pay\u200b 5\U000e0041\ufe01 é" in (await client.get("/")).text
