"""The watch in a browser. Whatever the page says, `colony status` must say too."""

import time

from playwright.async_api import expect

from cells.alerts.messages import Finding, Investigation, Observation, Vote
from tests.cells.conftest import server as server
from tests.page.browser import MARKUP, at_both_sizes, browsing, run_command
from tests.page.watch_rig import (
    assert_on_page_and_in_status,
    crash_loop,
    critical,
    cut,
    one_off,
    served_watch,
    tell_gate,
)
from tests.server.rig import on_asyncio

GATE = "/watch/gate"


def investigated(flag):
    now = time.time()
    cause = Observation(now - 60, "/var/log/syslog", 3, "storaged: /srv is 100% full", "new; 14 times")
    found = Investigation(
        cause,
        0.8,
        f"The volume was full. {MARKUP}",
        [cause, Observation(now, "/var/log/syslog", 7, flag.summary)],
        [Observation(now - 3 * 86400, "/var/log/syslog", 2, "web: write failed", "incident 12")],
        "Read on from syslog:3.",
        "See what fills /srv.",
        ["sceptic, round 1: syslog:3 (80%), after search_logs"],
        by_models=True,
    )
    votes = [
        Vote(
            "sceptic",
            1,
            "trouble",
            0.9,
            7,
            "It exits again and again, and nobody asked it to.",
            "search_logs",
            1.2,
        ),
        Vote("optimist", 1, "harmless", 0.3, remark=MARKUP),
        Vote("third", 1, "failed", remark="no answer in time"),
    ]
    return Finding(flag, "candidate", "two of three seats", 1, votes, 900, 2.5, found)


async def commands_sent_to_gate(colony):
    await colony.flush()
    traces = reversed(await colony.ledger.recent_traces(limit=500))
    return [
        x.hop["route"]
        for x in traces
        if x.target == GATE and x.hop["route"] in ("Ack", "Mute", "Ignore", "Mattered")
    ]


@at_both_sizes
@on_asyncio
async def test_a_refused_push_is_shown_as_not_delivered_and_why(tmp_path, size, server, monkeypatch):
    server.answers, db = [(403, "")], tmp_path / "colony.db"
    monkeypatch.setenv("HOOK", f"json://{server.address}/s3cr3t")
    async with (
        served_watch(tmp_path, push={"urls": ["${HOOK}"]}) as (_, client),
        browsing(client, size) as browser,
    ):
        page = browser.page
        crash_loop(tmp_path / "app.log", "web")
        web = await assert_on_page_and_in_status(
            browser, db, "critical", "web", "not delivered", "status 403"
        )
        await assert_on_page_and_in_status(browser, db, "NOT DELIVERED", "1 alert to json", "status 403")
        await browser.check("watch-refused")

        await web.locator(".title a").first.click()
        await expect(page.locator("#pushes")).to_contain_text("status 403")
        why = await run_command(db, "why", "web")
        for said in why, await page.content():
            assert "not delivered" in said and "sent as" not in said and "s3cr3t" not in said

        await browser.go()
        await browser.press("Acknowledge #1", "#needs-pushes")
        await assert_on_page_and_in_status(browser, db, "NOT DELIVERED", "1 alert to json", needed=False)

        server.answers = [(200, "")]
        await browser.go("incident=1")
        await browser.press("Send again")
        await expect(page.locator("#heading .badge.good")).to_have_text("delivered")


@at_both_sizes
@on_asyncio
async def test_a_new_incident_appears_while_evidence_is_selected_and_the_selection_stays(tmp_path, size):
    async with served_watch(tmp_path) as (_, client), browsing(client, size) as browser:
        crash_loop(tmp_path / "app.log", "web")
        web = await assert_on_page_and_in_status(browser, tmp_path / "colony.db", "critical", "web")
        await web.locator("samp").last.select_text()
        selected = await browser.page.evaluate("getSelection().toString()")
        assert "web.service" in selected
        crash_loop(tmp_path / "app.log", "postgres")
        await assert_on_page_and_in_status(browser, tmp_path / "colony.db", "critical", "postgres")
        assert await browser.page.evaluate("getSelection().toString()") == selected


@at_both_sizes
@on_asyncio
async def test_an_open_critical_stays_on_top_of_many_errors_and_each_can_be_found(tmp_path, size):
    async with served_watch(tmp_path) as (colony, client):
        await tell_gate(colony, critical("sdb1"), *map(one_off, range(1, 241)))
        async with browsing(client, size) as browser:
            page = browser.page
            await assert_on_page_and_in_status(browser, tmp_path / "colony.db", "critical", "sdb1 is down")
            await expect(page.locator("#needs .entry")).to_have_count(1)
            await expect(page.locator("#incidents")).to_contain_text("Left out: 235 lesser")
            assert "Left out: 235 lesser" in await run_command(tmp_path / "colony.db", "status")
            await browser.check("watch-many")

            await page.get_by_role("link", name="All incidents").click()
            await expect(page.locator("main")).to_contain_text("241 incidents found")
            await page.get_by_label("Source or service").fill("job17")
            await page.keyboard.press("Enter")
            await expect(page.locator("main .entry")).to_have_count(1)
            await browser.check("watch-find")
            await page.get_by_role("link", name="job17: ERROR").click()
            await expect(page.locator("#heading")).to_contain_text("not judged")


@at_both_sizes
@on_asyncio
async def test_a_cut_edge_a_failing_endpoint_and_a_mute_all_show(tmp_path, size, server):
    db, endpoints = tmp_path / "colony.db", {"http": [f"http://{server.address}/health"], "every": "500ms"}
    async with (
        served_watch(tmp_path, endpoints=endpoints) as (colony, client),
        browsing(client, size) as browser,
    ):
        await assert_on_page_and_in_status(browser, db, "ok", "app.log", needed=False)
        server.answers = [(503, "")]
        await cut(colony, "/watch/logs", "/watch/sentinel")
        await run_command(db, "mute", "postgres")
        await assert_on_page_and_in_status(
            browser, db, "NOT LOOKING", "app.log", "no edge leads from /watch/logs to /watch/sentinel"
        )
        await assert_on_page_and_in_status(browser, db, "warning", "status 503", "not sent yet")
        await assert_on_page_and_in_status(browser, db, "FAILING", "/health", "status 503", needed=False)
        mute = await assert_on_page_and_in_status(browser, db, "Muted", "postgres", "until", needed=False)
        await browser.check("watch-sources")
        assert await browser.press("Unmute", mute) == "postgres is no longer muted."
        await expect(mute).to_have_count(0)


@at_both_sizes
@on_asyncio
async def test_an_incident_shows_its_votes_and_cause_and_each_button_sends_a_recorded_message(tmp_path, size):
    async with served_watch(tmp_path) as (colony, client):
        flag = critical("web", f"web died {MARKUP}")
        await tell_gate(colony, flag, investigated(flag), critical("db"))
        async with browsing(client, size) as browser:
            page, heading = browser.page, browser.page.locator("#heading")
            db = page.locator("#needs .entry", has_text="db is down")
            assert await browser.press("Acknowledge", db) == "Incident 2 is acknowledged."
            await expect(db).to_have_count(0)

            await browser.go("incident=1")
            await expect(page.locator("#council tr", has_text="sceptic")).to_contain_text("90%")
            await expect(page.locator("#council tr", has_text="optimist")).to_contain_text(MARKUP)
            await expect(page.locator("#cause tr", has_text="A model explains")).to_contain_text("was full")
            for words in "Likely cause · 80%", "Timeline", "Earlier cases", "after search_logs":
                await expect(page.locator("#cause")).to_contain_text(words)
            await browser.check("incident")

            for length, said in ("1 hour", "60 minutes"), ("1 day", "24 hours"):
                assert f"muted for {said}" in await browser.press(f"Mute {length}")
                await expect(heading).to_contain_text("Muted")
                await browser.press("Unmute")
                await expect(heading).not_to_contain_text("Muted")
            assert browser.questions == []
            await browser.press("Ignore")
            assert "Ignore the problem of incident 1" in browser.questions[0]
            await expect(heading.locator("h2 .badge")).to_have_text("ignored")
            await browser.press("Stop ignoring")
            await browser.press("It mattered")
            await browser.press("Take back that it mattered")
            await browser.press("The cause is wrong")
            await expect(page.locator("#trail")).to_contain_text("the operator says that the cause is wrong")
            await expect(heading.locator("h2 .badge")).to_have_text("acknowledged")
            expected = ["Ack", *["Mute"] * 4, *["Ignore"] * 2, *["Mattered"] * 2, "Ack"]
            assert await commands_sent_to_gate(colony) == expected

            await page.get_by_role("link", name="Find its traces").click()
            await expect(page.locator("main .entry").first).to_be_visible()


@at_both_sizes
@on_asyncio
async def test_a_read_only_link_shows_commands_that_work_and_no_buttons(tmp_path, size):
    async with served_watch(tmp_path) as (colony, client):
        await tell_gate(colony, critical("web"))
        async with browsing(client, size, act=False) as browser:
            page = browser.page
            commands = page.locator("#needs .command samp")
            await expect(commands).to_have_text(["colony ack 1", "colony mute 1 --for=1h", "colony ignore 1"])
            await expect(page.locator("main button[data-command]")).to_have_count(0)
            await browser.check("watch-read-only")
            await run_command(tmp_path / "colony.db", *(await commands.first.inner_text()).split()[1:])
            await assert_on_page_and_in_status(
                browser, tmp_path / "colony.db", "acknowledged", "web is down", needed=False
            )
