from contextlib import suppress

import anyio
from playwright.async_api import expect

from colony import Cell, Context, MutationRejected, handler
from colony.ledger.search import scan
from colony.page import Record, Search
from colony.page.builtin.search import dead_letters, failures, traces
from colony.testing import simulate
from tests.page.browser import MARKUP, at_both_sizes, browsing, run_command
from tests.server.rig import on_asyncio, served
from tests.specimens import Echo, Note, Sink, edges


async def record_of(colony):
    await colony.wait_idle()
    await colony.flush()
    return Record(colony.ledger, await colony.ledger.graph(), 0.0)


async def two_echoes(colony, count):
    """Spawn two cells with no edges, so that all that they emit becomes dead letters."""
    for path in "/shop/till", "/other":
        await colony.spawn(path, Echo())
    for number in range(count):
        await colony.tell("/shop/till", Note(f"order {number} from Ærø"))
    await colony.tell("/other", Note(MARKUP))
    return await record_of(colony)


@at_both_sizes
@on_asyncio
async def test_an_operator_finds_a_trace_pages_back_and_retries_what_matches(tmp_path, size):
    async with served(tmp_path / "colony.db") as (colony, client):
        await two_echoes(colony, 52)
        async with browsing(client, size) as browser:
            page, entries = browser.page, browser.page.locator("#found .entry")

            async def find(**fields):
                for name, value in fields.items():
                    await page.locator(f"#search [name={name}]").fill(value)
                async with page.expect_navigation():
                    await page.locator("#search button").click()

            await expect(page.locator("#latest-traces .entry")).to_have_count(5)
            await page.get_by_role("link", name="Find a trace").click()
            await find(text="æRØ", cell="shop")
            await expect(entries).to_have_count(50)
            await expect(entries.first).to_contain_text("order 51 from Ærø")
            await page.get_by_role("link", name="Older").click()
            await expect(entries).to_contain_text(["order 1 from", "order 0 from"])
            await expect(page.get_by_role("link", name="Older")).to_have_count(0)
            await expect(entries.last.locator(".title a")).to_have_attribute("href", "?trace=1")

            await find(text="<script>", cell="")
            await expect(entries).to_have_count(1)
            await entries.locator(".badge").click()
            await expect(entries.locator("details[open]")).to_contain_text("</samp><script>")
            await browser.check("find-traces")

            await find(since="2031-01-02T00:00", until="2031-01-01T00:00")
            await expect(page.locator("#found [role=alert]")).to_contain_text("must come after")
            await expect(page.locator("#search [name=text]")).to_have_value("<script>")

            await browser.go("find=dead_letters&text=order+7")
            await expect(entries).to_have_count(1)
            await expect(page.get_by_role("button", name="Retry all")).to_have_count(0)
            await browser.go("find=dead_letters&cell=/other")
            await browser.check("find-dead-letters")

            await colony.spawn("/sink", Sink())
            await colony.apply({"diff": {"add_edges": edges(("shop/till", "sink"), ("other", "sink"))}})
            await find(cell="/shop", type="no_route")
            assert await browser.press("Retry all") == "Retried 52 dead letters."
            assert "52 dead letters" in browser.questions[-1]
            await expect(page.locator("#found")).to_contain_text("Nothing on record matches.")
            assert [x.envelope.sender for x in await colony.ledger.dead_letters()] == ["/other"]

            with suppress(MutationRejected):
                await colony.apply({"diff": {MARKUP: ["word " * 1000 + "the very end"]}})
            await colony.flush()
            await browser.go("find=mutations&text=THE+VERY+END")
            await browser.check("find-mutations")
            await entries.locator(".title a").click()
            await expect(page.locator("main")).to_contain_text("word the very end")
            await browser.check("mutation")

            assert (await browser.go("find=traces&since=yesterday")).status == 400
            await expect(page.locator("#found [role=alert]")).to_contain_text("write a time such as")


@on_asyncio
async def test_the_command_line_of_drop_all_drops_just_what_matches(tmp_path):
    async with served(tmp_path / "colony.db") as (colony, _):
        listing = await dead_letters.finder.find(await two_echoes(colony, 3), Search("shop", "note", limit=2))
        assert "3 dead letters in all" in listing.note
        await run_command(tmp_path / "colony.db", *listing.buttons[1].command.words())
        assert [x.envelope.sender for x in await colony.ledger.dead_letters()] == ["/other"]


async def test_a_mistyped_cell_gets_a_hint_and_a_removed_one_is_still_searched(autojump_clock):
    async with simulate() as colony:
        await two_echoes(colony, 1)
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "other"}}]}})
        record = await record_of(colony)
        typo = await traces.finder.find(record, Search("/shop/til"))
        assert (typo.entries, typo.note) == ([], "There is no cell at /shop/til; did you mean '/shop/till'?")
        removed = await traces.finder.find(record, Search("/other"))
        assert (len(removed.entries), removed.note) == (1, "")


async def test_a_search_says_what_the_quota_deleted(tmp_path, autojump_clock):
    async with simulate(tmp_path / "colony.db", quota=2 << 20) as colony:
        await colony.spawn("/echo", Echo())
        for number in range(150):
            await colony.tell("/echo", Note(f"{number:20000}"))
            await anyio.sleep(1)
        record = await record_of(colony)
        pruned = await colony.ledger.search.pruned_until()
        assert f"up to {record.when(pruned)}" in (await traces.finder.find(record, Search())).note
        assert "quota" not in (await traces.finder.find(record, Search(since=pruned + 1))).note
        assert "The quota has deleted" in (await dead_letters.finder.find(record, Search())).note


async def test_a_search_that_runs_out_of_time_says_how_far_back_it_got(tmp_path, monkeypatch, autojump_clock):
    async with simulate(tmp_path / "colony.db") as colony:
        await colony.spawn("/echo", Echo())
        for number in range(10):
            await colony.tell("/echo", Note(str(number)))
            await colony.flush()
        await colony.wait_idle()
        record = await record_of(colony)
        monkeypatch.setattr(scan, "_FIRST_ROWS", 2)
        monkeypatch.setattr(scan.Deadline, "passed", True)
        for finder in traces.finder, dead_letters.finder:
            listing = await finder.find(record, Search(text="absent"))
            assert "ran out of time after searching back to" in listing.note and listing.cursor


async def test_a_mutation_that_is_not_on_record_or_not_kept_whole_says_so():
    async with served() as (colony, client):
        for size in 10, 70_000:
            with suppress(MutationRejected):
                await colony.apply({"diff": {"unknown": "x" * size}})
        await colony.flush()
        short, long, missing = [await client.get("/", params={"mutation": n}) for n in (1, 2, 3)]
        assert "not all that was submitted" in long.text and "not all that was submitted" not in short.text
        assert (short.status_code, missing.status_code) == (200, 404)


async def test_an_error_is_found_even_after_its_retry_succeeded(autojump_clock):
    class Mailer(Cell):
        @handler
        async def send(self, note: Note, ctx: Context[None]) -> None:
            if ctx.attempt == 1:
                raise ConnectionError(f"{note.text} is DOWN")

    async with simulate() as colony:
        await colony.spawn("/mailer", Mailer())
        sent = [await colony.tell("/mailer", Note(x)) for x in ("münchen", "oslo", "münchen")]
        await anyio.sleep(60)
        record = await record_of(colony)
        listing = await traces.finder.find(record, Search(text="MÜNCHEN is down"))
        assert (listing.entries, listing.more.query["find"]) == ([], "failures")
        first = await failures.finder.find(record, Search("mailer", text="MÜNCHEN is down", limit=1))
        second = await failures.finder.find(record, Search(text="MÜNCHEN is down", after=first.cursor))
        assert [x.link["trace"] for x in (*first.entries, *second.entries)] == [sent[2], sent[0]]
        assert len((await failures.finder.find(record, Search())).entries) == 3
        for search in Search("/mail"), Search(since=4e9):
            assert (await failures.finder.find(record, search)).entries == []
