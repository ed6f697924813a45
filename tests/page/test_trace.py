import gzip
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import anyio
import pytest
from playwright.async_api import expect

from colony import opening
from colony.colony import admin_of
from colony.ledger import trace_segments, traces
from colony.llm import ModelError
from colony.page import Bar, Button, NotFound
from colony.page.builtin.trace import HOPS_PER_PAGE, extension
from colony.testing import ScriptedModel, Thought, simulate
from tests.page.browser import MARKUP, at_both_sizes, browsing
from tests.page.trace_cells import CELLS, CREDENTIAL, Billing, Count, Countdown, Mood, Order, Paid, shop
from tests.page.view_values import address, entries_of, parts_of, read_view, rows_of, section, text_of
from tests.server.rig import on_asyncio, served

SECRET = "hunter2-hunter2"


def script(request):
    if request.json_schema:
        return Mood(angry=True)
    return Thought("They want a refund.", f"Sorry about {request.messages[-1].content[:200]}")


async def page_of(colony, **query):
    return await read_view(admin_of(colony), extension.views[0], query)


def labels(value):
    return [x.label for x in parts_of(value, Button)]


async def place_order(colony, text="a lamp", seconds=10):
    trace = await colony.tell("/shop", Order(text))
    await anyio.sleep(seconds)
    return trace


async def test_the_waterfall_is_in_tree_order_and_separates_the_wait_from_the_turn(autojump_clock):
    root = shop(second=("Shop", {}), billing=("Billing", {"failures": 0}))
    root["cells"]["writer"] = {"type": "Writer"}
    root["edges"].append({"from": "second", "to": "writer"})
    async with simulate(root=root, cells=CELLS, model=ScriptedModel(script, seconds=1)) as colony:
        await colony.tell("/shop", Order("ahead of it"))
        page = await page_of(colony, trace=await place_order(colony))
    entries = entries_of(page)
    assert [(x.title.partition("→ ")[2], x.span.depth) for x in entries] == [
        ("/shop", 0),
        ("/second", 1),
        ("/writer['ada']", 2),
        ("/billing", 1),
    ]
    writer = entries[2]
    assert (writer.span.sent, writer.span.began, writer.span.ended) == (0, 0.5, 1)
    assert writer.note[1:] == ["waited 3.00 s, handled in 3.00 s", "3 model calls"]
    assert address(writer, "/writer") == {"cell": "/writer", "key": "ada"}
    assert page.badge.text == "handled" and "4 hops, over 6.00 s" in page.note


async def test_a_hop_has_its_prompts_replies_reasoning_and_reuse(autojump_clock):
    async with simulate(root=shop(w=("Writer", {})), cells=CELLS, model=ScriptedModel(script)) as colony:
        trace = await place_order(colony)
        first, second, third, _ = section(
            await page_of(colony, trace=trace, hop=trace + 1), "Model calls"
        ).parts
    assert first.title == "Model call 1: chat on tiny.gguf"
    for row in ["Lane", "desk"], ["User", "a lamp"], ["Reasoning", "They want a refund."]:
        assert row in rows_of(first)
    assert rows_of(second)[-2:] == [["User", "Shorter."], ["Reply", "Sorry about Shorter."]]
    [cold], [warm] = parts_of(first, Bar), parts_of(second, Bar)
    assert cold.part == 0 < warm.part < warm.whole
    assert "angry" in dict(rows_of(third))["Schema"]


async def test_calls_that_failed_show_why_and_do_not_count_as_answered(autojump_clock):
    model = ScriptedModel([ModelError("the card fell out"), "Sorry.", "No.", "not JSON", Mood(angry=False)])
    async with simulate(root=shop(w=("Writer", {})), cells=CELLS, model=model) as colony:
        trace = await place_order(colony)
        calls = section(await page_of(colony, trace=trace, hop=trace + 1), "Model calls").parts[:-1]
        assert (len(calls), (await colony.ledger.stats("/w")).model_calls) == (5, 4)
    failed, invalid = dict(rows_of(calls[0])), dict(rows_of(calls[3]))
    assert failed["Outcome"].text == "failed" and "the card fell out" in failed["Error"]
    assert failed["User"] == "a lamp" and "Tokens" not in failed
    assert (invalid["Outcome"].text, invalid["Reply"]) == ("invalid", "not JSON")
    assert "no valid Mood" in invalid["Why invalid"]


async def test_a_steps_result_shows_only_while_its_message_waits_and_never_with_a_secret(
    tmp_path, monkeypatch, autojump_clock
):
    monkeypatch.setenv("BANK", SECRET)
    root = shop(billing=("Billing", {"failures": 15, "login": "${BANK}"}))
    async with simulate(tmp_path / "c.db", root=root, cells=CELLS) as colony:
        trace = await place_order(colony, seconds=1)
        _, retrying = entries_of(await page_of(colony, trace=trace))
        assert (retrying.badge.text, labels(retrying)) == ("retrying", ["Try now", "Give up"])
        assert CREDENTIAL in text_of(retrying) and '"${BANK}"' in text_of(retrying)
        assert "These are the latest 3 of" in text_of(retrying) and SECRET not in text_of(retrying)
        await anyio.sleep(150)
        assert (await page_of(colony, trace=trace, hop=trace + 1)).badge.text == "stuck"
        await anyio.sleep(1000)
        page = await page_of(colony, trace=trace, hop=trace + 1)
    assert (page.badge.text, labels(page)) == ("retried", [])
    steps = rows_of(section(page, "Steps"))
    assert [(x[0], x[1].text) for x in steps] == [
        ("log in", "done"),
        *[("charge", "failed")] * 15,
        ("log in", "replayed"),
        ("charge", "done"),
    ]
    assert (steps[0][3], steps[1][4]) == ("20 ms", "ConnectionError: the bank refused a lamp ${BANK}")
    assert [x[0] for x in rows_of(section(page, "Failed attempts"))] == list(range(15, 0, -1))
    with closing(sqlite3.connect(tmp_path / "c.db")) as database:
        stored = repr([database.execute(f"SELECT * FROM {x}").fetchall() for x in ("steps", "step_runs")])
    assert "charge" in stored and CREDENTIAL not in stored + text_of(page) and SECRET not in stored


async def test_many_attempts_are_paged_and_each_is_reached_once(autojump_clock):
    async with simulate(root=shop(billing=("Billing", {"failures": 230})), cells=CELLS) as colony:
        trace = await place_order(colony, seconds=20_000)
        query, attempts, steps = {"trace": trace, "hop": trace + 1}, [], []
        while query:
            page = await page_of(colony, **query)
            attempts += (x[0] for x in rows_of(section(page, "Failed attempts")))
            steps += rows_of(section(page, "Steps"))
            query = address(page, "Next page")
    assert attempts == list(range(230, 0, -1)) and len(steps) == 233
    assert "All 233 are on earlier pages" in text_of(section(page, "Steps"))


async def test_waiting_dead_dropped_and_retried_hops_say_so(autojump_clock):
    root = shop(broken=("Broken", {}), patient=("Patient", {}), end=("Shop", {}))
    async with simulate(root=root, cells=CELLS) as colony:
        page = await page_of(colony, trace=(trace := await place_order(colony)))
        _, dead, waits, _, lost = entries_of(page)
        assert (page.badge.text, page.badge.tone) == ("2 dead letters", "bad")
        assert (dead.badge.text, labels(dead)) == ("dead", ["Retry", "Drop"])
        assert "handler_failed: ValueError: cannot read a lamp" in dead.note and CREDENTIAL in text_of(dead)
        assert "its turn waits for Paid" in waits.note and (labels(waits), waits.span.began) == ([], 1)
        assert lost.title == "Order: /end → nowhere"

        await colony.drop(int(dead.key))
        late = {"name": "late", "template": "Billing", "override_params": {"failures": 0}}
        await colony.apply({"diff": {"add_nodes": [late], "add_edges": [{"from": "end", "to": "late"}]}})
        await colony.retry(int(lost.key))
        await colony.tell("/patient", Paid())
        spare = await colony.tell("/patient", Paid())
        await anyio.sleep(1)
        page = await page_of(colony, trace=trace)
        assert [x.badge.text for x in entries_of(page)] == [
            "handled",
            "dropped",
            "handled",
            "handled",
            "retried",
        ]
        assert page.badge.text == "ended" and CREDENTIAL not in text_of(page)
        assert entries_of(page)[-1].title == "Order: /end → /late"
        assert (await page_of(colony, trace=trace, hop=lost.key)).title == "Order: /end → /late"
        assert "kept until a turn waits for it" in text_of(await page_of(colony, trace=spare))


@pytest.mark.parametrize("page_bytes", [traces._BYTES_PER_PAGE, 8000])
async def test_a_long_trace_is_paged_and_any_of_its_ids_leads_to_its_hop(
    page_bytes, monkeypatch, autojump_clock
):
    monkeypatch.setattr(traces, "_BYTES_PER_PAGE", page_bytes)
    async with simulate() as colony:
        cell = await colony.spawn("/c", Countdown())
        trace, other = [await cell.tell(Countdown.count, Count(x)) for x in (2 * HOPS_PER_PAGE + 5, 30)]
        await colony.wait_idle()
        query, ids = {"trace": trace}, []
        while query:
            page = await page_of(colony, **query)
            assert page.badge.text == "partial" and bool(address(page, "First page")) == bool(ids)
            ids += (int(x.key) for x in entries_of(page))
            query = address(page, "Later hops")
        assert ids == [x.envelope.id for x in await colony.ledger.trace(trace)]
        assert len(ids) == 2 * HOPS_PER_PAGE + 6

        for query in {"trace": ids[50]}, {"trace": other, "hop": ids[50]}:
            page = await page_of(colony, **query)
            assert (page.note[0], page.note[1].query) == (f"Hop {ids[50]}", {"trace": trace})
        onward = await page_of(colony, **address(page, "The trace from here on"))
        assert entries_of(onward)[0].key == str(ids[50])
        for query in {"trace": ids[-1] + 1}, {"trace": 0}, {"trace": trace, "hop": 1 << 62}:
            with pytest.raises(NotFound, match=f"the latest envelope there has the id {ids[-1]}"):
                await page_of(colony, **query)


async def test_a_turn_that_came_far_later_in_its_trace_is_found(monkeypatch, autojump_clock):
    monkeypatch.setattr(traces, "_BYTES_PER_PAGE", 10_000)
    root = shop(**{f"b{n:02}": ("Slow", {"seconds": n + 1}) for n in range(36)})
    async with simulate(root=root, cells=CELLS) as colony:
        trace = await place_order(colony, seconds=60)
        entries = entries_of(await page_of(colony, trace=trace))
        assert entries[9].badge.text == "handled"
        assert (entries[-1].badge.text, "its own page says which" in text_of(entries[-1])) == ("ended", True)
        assert (await page_of(colony, trace=trace, hop=entries[-1].key)).badge.text == "handled"


async def test_a_trace_shows_hops_that_were_added_after_it_was_first_read(monkeypatch, autojump_clock):
    monkeypatch.setattr(trace_segments, "_SEGMENTS_PER_BLOCK", 4)
    monkeypatch.setattr(trace_segments, "_FEW", 2)
    async with simulate() as colony:
        cell = await colony.spawn("/c", Countdown(pause=1))
        trace = await cell.tell(Countdown.count, Count(12))
        await anyio.sleep(0.5)
        for hops in range(1, 13):
            for _ in range(hops % 4 * 3):
                await colony.tell("/c", Count(0))
                await colony.flush()
            badges = [x.badge.text for x in entries_of(await page_of(colony, trace=trace))]
            assert badges == ["handled"] * (hops - 1) + ["waiting"]
            await anyio.sleep(1)


async def test_a_dead_letter_and_waiting_mail_outlast_their_pruned_trace(tmp_path, autojump_clock):
    root = shop(broken=("Broken", {}), patient=("Patient", {}))
    root["cells"]["other"] = {"type": "Billing", "params": {"failures": 0}}
    async with simulate(tmp_path / "c.db", root=root, cells=CELLS, quota=2 << 20) as colony:
        gone = await colony.tell("/other", Order("early"))
        trace = await place_order(colony, text := "é" * 40_000)
        for number in range(150):
            await colony.tell("/other", Order(f"{number:20000}"))
            await anyio.sleep(1)
        page = await page_of(colony, trace=trace)
        assert [x.badge.text for x in entries_of(page)] == ["dead", "waiting"]
        assert "The quota has deleted the start" in text_of(section(page, "Pruned"))
        page = await page_of(colony, **address(entries_of(page)[0], "80,0"))
        assert text in text_of(page) and "Traceback" in dict(rows_of(section(page, "Message")))["Cause"]
        assert labels(page) == ["Retry", "Drop"] and text_of(section(page, "Pruned")) != "Pruned"
        with pytest.raises(NotFound, match="quota"):
            await page_of(colony, trace=gone)

        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "broken"}}]}})
        await colony.apply({"diff": {"purge_nodes": [{"match": {"name": "broken"}}]}})
        assert CREDENTIAL not in text_of(await page_of(colony, trace=trace, hop=trace + 1))
        await colony.spawn("/broken", Billing(failures=0))
        await colony.retry(trace + 1)
        await anyio.sleep(1)
        assert (await page_of(colony, trace=trace, hop=trace + 1)).badge.text == "retried"


async def test_a_call_from_before_prompts_were_kept_shows_its_counts(tmp_path, autojump_clock):
    stored = Path(__file__).parent.parent / "ledger" / "schema-3.db.gz"
    (file := tmp_path / "c.db").write_bytes(gzip.decompress(stored.read_bytes()))
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("INSERT INTO model_calls VALUES (5, 1, 1, 'old.gguf', 2, 30, 20, 7, NULL, NULL)")
    async with simulate(file) as colony:
        said = text_of(await page_of(colony, trace=1))
    assert "20 of 30 reused" in said and "An older version of colony made it" in said


@at_both_sizes
@on_asyncio
async def test_hops_expand_to_show_details_and_stay_open_when_new_traces_arrive(tmp_path, monkeypatch, size):
    def open_backend(spec):
        return nullcontext(model.backend(spec))

    model = ScriptedModel(script, seconds=0.05)
    monkeypatch.setattr(opening, "open_backend", open_backend)
    root = shop(billing=("Billing", {}), writer=("Writer", {}), broken=("Broken", {}))
    async with served(tmp_path / "c.db", root=root, cells=CELLS) as (colony, client):
        trace = await colony.tell("/shop", Order(MARKUP))
        await colony.wait_idle()
        await colony.flush()
        async with browsing(client, size) as browser:
            page = browser.page
            await browser.go(f"trace={trace}")
            await expect(page.locator("#hops .line > .badge")).to_have_text(
                ["handled", "retried", "handled", "dead"]
            )
            await browser.check("trace")
            billing, writer, broken = (page.locator(f"#hops-{trace + n}") for n in (1, 2, 3))
            await billing.locator("summary").click()
            await expect(
                billing.get_by_text(f"ConnectionError: the bank refused {MARKUP}").first
            ).to_be_visible()
            await expect(billing.get_by_text("replayed")).to_be_visible()
            await writer.locator("summary").click()
            await expect(writer.get_by_text(f"Sorry about {MARKUP}").first).to_be_visible()
            await browser.check("trace-opened")

            await colony.tell("/shop", Order("a newer trace"))
            await colony.drop(trace + 3)
            await expect(broken.locator(".line > .badge")).to_have_text("dropped")
            await expect(page.locator("#hops details[open]")).to_have_count(2)
            await expect(writer.locator("summary")).to_be_focused()
            await expect(page.locator("main")).not_to_contain_text("a newer trace")

            await writer.get_by_role("link", name=f"All of hop {trace + 2}").click()
            await expect(page.locator("#model-calls")).to_contain_text("They want a refund.")
            await browser.check("hop")

            await colony.wait_idle()
            await colony.flush()
            [dead] = await colony.ledger.dead_letters()
            await browser.go(f"trace={dead.id}")
            await browser.check("hop-dead")
            assert await browser.press("Drop") == "Dropped 1 dead letter."
            await expect(page.locator("#heading .badge")).to_have_text("dropped")
