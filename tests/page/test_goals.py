import sqlite3
import sys
from contextlib import closing

import anyio
import pytest
from playwright.async_api import expect

from cells.argus.charter.cell import ACTS
from cells.argus.page import search
from cells.argus.page.buttons import SwitchGoal
from cells.argus.page.goal import GoalQuery, goal_page
from cells.argus.page.goals import goals
from cells.argus.page.receipts import latest_receipts
from cells.argus.receipts.series import downsampled
from cells.basic.timer import Tick
from colony import ColonyError, open_ledger
from colony.page import Chart, NotFound, Record, Search
from colony.page.builtin.search import traces
from colony.testing import simulate
from tests.cells.argus import test_drafts as drafts
from tests.cells.argus.rig import GOAL, MINUTE, WINDOW, WIRE, Rig, Worker, change, rig
from tests.page.browser import MARKUP, at_both_sizes, browsing, run_command
from tests.page.scripted_colony import record_of, served_scripted, simulated
from tests.server.rig import on_asyncio, served

QUIET = {"template": "argus", "params": {"clock": {"at_start": False}}}
COLONY = sys.executable, "-m", "colony.cli"
TWO = {"cells": {"east": QUIET, "west": QUIET}}


def parts(page, title):
    return next(x.parts for x in page.sections if x.title == title)


@at_both_sizes
@on_asyncio
async def test_an_enabled_goal_shows_at_once_and_a_button_turns_it_off_and_on(tmp_path, size):
    db = tmp_path / "colony.db"
    async with served(db, root={"cells": {"argus": QUIET}}) as (colony, client):
        await colony.tell("/argus", Tick())
        await colony.wait_idle()
        await colony.flush()
        async with browsing(client, size) as browser:
            page = browser.page
            goal = page.locator("#goals .entry", has_text="lower-cost")
            await expect(goal.locator(".badge")).to_have_text("disabled")
            await expect(page.locator("#goals")).to_contain_text("The next tick is at")

            await run_command(db, "charter", "enable", "lower-cost")
            await expect(goal.locator(".badge")).to_have_text("enabled")
            await expect(page.locator("#receipts-of-argus")).to_contain_text("idle")
            assert "no goal is enabled" not in await page.content()
            status = await run_command(db, "status")
            assert "enabled   lower-cost: lower cost" in status and "no goal is enabled" not in status
            await browser.check("goals")

            assert await browser.press("Disable", goal) == "Done: disabled lower-cost."
            await expect(goal.locator(".badge")).to_have_text("disabled")
            await goal.get_by_role("link").click()
            await expect(page.locator("#metric")).to_contain_text("No tick has read it yet.")
            await browser.press("Enable")
            await expect(page.locator("#heading .badge")).to_have_text("enabled")
            acts = await colony.ledger.scan("/argus/charter", ACTS)
            assert [(x.by == "the page", x.did.split()[0]) for x in acts] == [
                (False, "enabled"),
                (True, "disabled"),
                (True, "enabled"),
            ]

            envelopes = (await colony.ledger.totals()).envelopes
            await browser.page.context.clear_cookies()
            await browser.sign_in(act=False)
            await expect(goal).to_contain_text("colony charter disable lower-cost")
            await expect(goal.get_by_role("button")).to_have_count(0)
            await browser.go("goal=lower-cost")
            await run_command(db, "charter", "show")
            await colony.flush()
            assert (await colony.ledger.totals()).envelopes == envelopes
    assert "enabled   lower-cost" in await run_command(db, "status")


@at_both_sizes
@on_asyncio
async def test_kept_and_reverted_trials_are_on_the_overview_and_in_the_goals_chart(tmp_path, size):
    async def three_trials():
        script = [change(why=MARKUP), change(75, revert_to=50), change(30, revert_to=50)]
        async with rig(script, db=tmp_path / "colony.db") as argus:
            await argus.begin(GOAL | {"note": MARKUP})
            for _ in range(2):
                await argus.after(3 * WINDOW)
                await argus.tick()
            await argus.after(10 * MINUTE)

    clock = await simulated(three_trials)
    async with (
        served_scripted(tmp_path / "colony.db", cells=[Worker], clock=clock) as (_, client),
        browsing(client, size) as browser,
    ):
        page = browser.page
        receipts = page.locator("#receipts-of-argus .entry")
        await expect(receipts.filter(has=page.locator(".badge.good"))).to_contain_text("effort 100 → 50")
        await expect(receipts.filter(has_text="effort 50 → 75").first).to_contain_text("reverted")
        await browser.check("receipts")

        await page.locator("#goals").get_by_role("link", name="faster").click()
        await expect(page.locator("#metric .period.good")).to_have_count(1)
        await expect(page.locator("#metric .period.warn")).to_have_count(2)  # The restart ended the third.
        await expect(page.locator("#gate")).to_contain_text("the limit, 0.8")
        await expect(page.locator("#params tr", has_text="effort")).to_contain_text("50")
        kept = page.locator("#trials-and-changes .entry", has=page.locator(".badge.good"))
        await kept.locator("summary").click()
        await expect(kept).to_contain_text("confidence")
        await expect(page.locator("#settings")).to_contain_text(MARKUP)
        await browser.check("goal")

        await browser.go("find=receipts&type=kept")
        await expect(page.locator(".entry")).to_have_count(1)
        assert (await browser.go("goal=nonesuch")).status == 404


async def test_a_receipt_shows_its_change_and_its_effect(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        await argus.after(30 * MINUTE)
        [kept, applied] = (await latest_receipts(await record_of(argus.colony))).entries
    assert (applied.badge.text, kept.badge.text) == ("applied", "kept")
    assert (kept.title, kept.note) == ("/worker effort 100 → 50", "latency_mean -50.0%")


async def test_a_running_trial_is_shaded_until_now_and_disabling_its_goal_asks_first(autojump_clock):
    async with rig() as argus:
        applied = await argus.begin()
        await argus.after(5 * MINUTE)
        record = await record_of(argus.colony)
        page = await goal_page(record, GoalQuery("faster"))
    [period] = parts(page, "Metric")[0].periods
    assert (period.label, period.start, period.end) == ("trial, running", applied.at, record.now)
    assert page.badge.text == "on trial" and "revert" in page.buttons[0].confirm


async def test_a_stuck_revert_needs_the_operator_with_no_tick_and_with_its_goal_gone(autojump_clock):
    async with rig() as argus:
        await argus.begin()
        await argus.until_effort(50)
        await argus.colony.apply({"diff": {"remove_edges": [{"match": WIRE}]}})
        await argus.after(5 * MINUTE)
        stuck, goal = (await goals(await record_of(argus.colony))).entries
        assert (stuck.needs_operator, goal.badge.text) == (True, "reverting")
        assert stuck.title.startswith("effort of /worker is not back at 100")
        await argus.load(GOAL | {"id": "other"})
        assert (await goals(await record_of(argus.colony))).entries[0].badge.text == "revert stuck"
        await argus.colony.apply({"diff": {"add_edges": [WIRE]}})
        await argus.after(10 * MINUTE)
        assert not any(x.needs_operator for x in (await goals(await record_of(argus.colony))).entries)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("DELETE FROM cell_rows WHERE name = 'receipts' AND row_key = 30", "receipt 30 is missing"),
        ("DELETE FROM cell_rows WHERE name = 'receipts' AND row_key = 25", "receipt 25 is missing"),
        ("UPDATE cell_rows SET row = x'c1' WHERE name = 'receipts' AND row_key = 29", "cannot be read"),
    ],
)
async def test_a_chain_that_is_broken_near_its_end_needs_the_operator(
    autojump_clock, tmp_path, damage, fault
):
    async with rig(db=(db := tmp_path / "colony.db")) as argus:
        for _ in range(30):
            await argus.tick()
        assert not any(x.needs_operator for x in (await goals(await record_of(argus.colony))).entries)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(damage)
    async with open_ledger(db) as ledger:
        broken, *rest = (await goals(Record(ledger, await ledger.graph(), 0))).entries
    assert broken.needs_operator and fault in broken.title and len(rest) == 2


@on_asyncio
async def test_with_two_hives_a_buttons_command_line_reaches_the_right_one(tmp_path):
    async with served(db := tmp_path / "colony.db", root=TWO) as (colony, _):
        await Rig(colony, None, "/west").load(
            GOAL | {"id": "-odd", "enabled": False}, GOAL | {"id": "lower-cost"}
        )
        record = await record_of(colony)
        [odd] = [x for x in (await goals(record)).entries if "-odd" in x.title]
        assert odd.buttons[0].command == SwitchGoal("-odd", True, "/west")
        charter, verb, *rest = odd.buttons[0].command.words()
        await anyio.run_process([*COLONY, charter, verb, f"--db={db}", *rest])
        assert (await goal_page(record, GoalQuery("-odd"))).badge.text == "enabled"
        [choices] = (await goal_page(record, GoalQuery("lower-cost"))).sections[0].parts
        pages = [await goal_page(record, GoalQuery(**link.query)) for link, _ in choices.rows]
        assert [x.badge.text for x in pages] == ["disabled", "enabled"]
        with pytest.raises(NotFound):
            await goal_page(record, GoalQuery("-odd", "/east"))


async def test_a_search_pages_through_two_chains_newest_first_and_says_where_it_stopped(
    autojump_clock, monkeypatch
):
    async with simulate(root=TWO) as colony:
        for hive in ["/east", "/west", "/west"] * 3:
            await Rig(colony, None, hive).tick()
        record, found, after = await record_of(colony), [], ""
        while after is not None:
            listing = await search.find_receipts(record, Search(after=after, limit=2))
            found, after = [*found, *listing.entries], listing.cursor
        times = [x.at for x in found]
        assert len(set(times)) == 9 and times == sorted(times, reverse=True)
        assert "2 of 9" in (await latest_receipts(record)).note

        async def count(**wanted):
            return len((await search.find_receipts(record, Search(**wanted))).entries)

        assert (await count(cell="east"), await count(since=times[3], until=times[0])) == (3, 3)
        assert (await count(type="idle"), await count(type="kept"), await count(key="x")) == (9, 0, 0)
        assert (await count(text="NO_GOAL"), await count(text="zebra")) == (9, 0)
        with pytest.raises(ColonyError, match="search again"):
            await count(after="7")
        monkeypatch.setattr(search, "MAX_READ", 4)
        cut = await search.find_receipts(record, Search(text="zebra"))
        assert "searched 4 receipts" in cut.note and cut.cursor


async def test_a_long_history_is_shown_in_parts(autojump_clock, monkeypatch):
    monkeypatch.setattr("cells.argus.page.goal.MAX_RECEIPTS", 4)
    async with rig() as argus:
        await argus.begin(GOAL | {"direction": "observe", "cell": "worker"})
        for _ in range(5):
            await argus.tick()
        record = await record_of(argus.colony)
        latest, words = parts(await goal_page(record, GoalQuery("faster")), "Metric")
        earlier, _ = parts(await goal_page(record, GoalQuery(**words.note[1].query)), "Metric")
    assert words.note[0] == "This page covers the receipts 3 to 6." and isinstance(latest, Chart)
    assert [len(x.series[0].points) for x in (latest, earlier)] == [4, 2]


def test_downsampling_keeps_the_ends_and_a_single_peak():
    points = [(float(n), 99.0 if n == 777 else 1.0) for n in range(2001)]
    few = downsampled(points, 300)
    assert len(few) <= 300 and few == sorted(few) and {points[0], points[777], points[-1]} <= set(few)


async def test_argus_never_gets_the_value_of_a_variable(autojump_clock, monkeypatch):
    monkeypatch.setenv("PROMPT", f"{drafts.OLD} The code is\nzebra.")
    monkeypatch.setattr(drafts, "OLD", "${PROMPT}")
    async with drafts.quizzed(drafts.GOOD) as (argus, _):
        receipt = await argus.begin(drafts.GOAL, rules=[drafts.RULE])
        record = await record_of(argus.colony)
        assert (await traces.finder.find(record, Search(text="zebra"))).entries == []
        assert (await search.find_receipts(record, Search(text="zebra"))).entries == []
    assert receipt.change is None and "${VAR}" in receipt.detail
