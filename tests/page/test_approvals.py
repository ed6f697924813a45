import json
import time

import anyio
import pytest
from playwright.async_api import expect

from cells.argus.charter.cell import ACTS, DRAFTS
from cells.argus.page.drafts import DraftQuery, draft_page
from cells.argus.page.drafts import drafts as drafts_panel
from cells.change.messages import Submission
from cells.change.page import SettleSubmission
from cells.change.submit import CHECKED, PARKED, Submit
from colony import Cell, ColonyError, Context, Message, Tune, connect, handler
from colony.page import Button
from colony.page.builtin.approvals import DecideCall
from colony.testing import ScriptedModel, simulate
from colony.tools import Approval, Decision, Tool, run_tools
from tests.cells.argus import test_drafts as drafts
from tests.page.browser import MARKUP, at_both_sizes, browsing, run_command
from tests.page.scripted_colony import record_of, served_scripted, simulated
from tests.server.rig import on_asyncio, served, until
from tests.specimens import add
from tests.tools.rig import SPEC, call

LONG = f"{'word ' * 1200}THE END"


async def open_entry(browser, text):
    entry = browser.page.locator("#needs .entry", has_text=text)
    await expect(entry.get_by_role("button", name="Approve")).to_have_count(0)  # Not while it is closed.
    await entry.locator("summary .badge").click()
    return entry


async def sign_in_read_only(browser):
    await browser.page.context.clear_cookies()
    await browser.sign_in(act=False)


@at_both_sizes
@on_asyncio
async def test_a_drafted_prompt_is_read_whole_and_then_approved_or_denied(tmp_path, size):
    db, text = tmp_path / "colony.db", f"{drafts.OLD} {MARKUP}"

    async def draft():
        async with drafts.quizzed(text, db=db) as (argus, _):
            await argus.begin(drafts.GOAL, rules=[drafts.RULE])

    clock, model = await simulated(draft), ScriptedModel(drafts.Script([]))
    async with (
        served_scripted(db, model, cells=[drafts.Impostor], clock=clock) as (colony, client),
        browsing(client, size, act=False) as browser,
    ):
        [waiting] = await colony.ledger.scan("/argus/charter", DRAFTS)
        assert "to approve  A new text for system of /worker" in await run_command(db, "status")
        await expect(await open_entry(browser, "A new text")).to_contain_text(
            f"colony charter approve {waiting.id}"
        )

        await browser.sign_in(act=True)
        entry = await open_entry(browser, "A new text")
        await expect(entry).to_contain_text(f"+ {MARKUP}")
        await browser.check("draft")
        assert "approved the draft" in await browser.press("Approve", entry)
        await expect(browser.page.locator("#nothing-needed")).to_be_visible()
        assert [x.state for x in await colony.ledger.scan("/argus/charter", DRAFTS)] == ["approved"]

        await browser.page.locator("#drafted-prompts").get_by_role("link", name="A new text").click()
        await browser.press("Deny", "#the-draft")
        assert [x.state for x in await colony.ledger.scan("/argus/charter", DRAFTS)] == ["denied"]
        acts = (await colony.ledger.scan("/argus/charter", ACTS))[-2:]
        assert [(x.by, x.did.split()[0]) for x in acts] == [("the page", "approved"), ("the page", "denied")]


def buttons_in(blocks):
    return [x.label for block in blocks for x in block.note if isinstance(x, Button)]


async def test_a_long_draft_has_approve_only_on_its_own_page_and_a_stale_one_never(autojump_clock):
    async with drafts.quizzed(f"{drafts.OLD} {LONG}") as (argus, _):
        name = (await argus.begin(drafts.GOAL, rules=[drafts.RULE | {"max_length": 8000}])).draft
        [entry] = await drafts_panel(record := await record_of(argus.colony))
        [plan] = (await draft_page(record, DraftQuery(name))).sections[0].parts
        assert (entry.needs_operator, buttons_in(entry.blocks), entry.buttons) == (True, [], ())
        difference = dict(plan.rows)["Difference"]
        assert buttons_in([plan]) == ["Approve", "Deny"] and difference.whole and LONG in difference.text

        await argus.colony.tell("/worker", Tune({"system": drafts.GOOD}))
        await anyio.sleep(5)
        page = await draft_page(await record_of(argus.colony), DraftQuery(name))
        assert (page.badge.text, buttons_in(page.sections[0].parts)) == ("stale", ["Deny"])


def root_that_asks_for_approval():
    policy = [
        {"requester": "outside", "capability": x, "scope": "/", "verdict": "ask"}
        for x in ("mutate", "code.author")
    ]
    return {"cells": {"change": {"template": "change", "params": {"broker": {"policy": policy}}}}}


def adding(name, template="relay", **params):
    return {"diff": {"add_nodes": [add(name, template, **params)]}}


async def park(colony, manifest):
    submission = Submission.of(json.dumps(manifest))
    assert (await colony.ref("/change/submit", Submit).ask(Submit.submit, submission)).outcome == "parked"
    await colony.flush()
    return (await colony.ledger.scan("/change/submit", PARKED))[-1]


async def paths(colony):
    return {x.path for x in (await colony.ledger.graph()).nodes}


@at_both_sizes
@on_asyncio
async def test_a_parked_manifest_is_approved_or_denied_and_a_stale_one_says_so(bwrap, tmp_path, size):
    async with served(db := tmp_path / "colony.db", root=root_that_asks_for_approval()) as (colony, client):
        first = await park(colony, adding("first"))
        await park(colony, adding("taken"))
        await park(colony, adding("coded", "script", code=f"def handle(m, c): pass  # {MARKUP} {LONG}"))
        assert "to approve  outside asks to add /first (relay)" in await run_command(db, "status")
        async with browsing(client, size) as browser:
            page = browser.page
            entry = await open_entry(browser, "/first")
            await browser.check("submission")
            assert (await browser.press("Approve", entry)).startswith("Committed as mutation")
            logged = (await colony.ledger.mutations())[-1]
            assert (logged.outcome, logged.body) == ("committed", first.manifest)
            assert "/first" in await paths(colony)

            await colony.apply(adding("taken"))
            envelopes = (await colony.ledger.totals()).envelopes
            await browser.go()
            await expect(page.locator("#needs .entry .badge")).to_have_text(["may be stale"] * 2)
            await colony.flush()
            assert (await colony.ledger.totals()).envelopes == envelopes
            entry = await open_entry(browser, "/taken")
            assert await browser.press("Check", entry) == "Checked 2 submissions: 1 stale."
            await expect(page.locator("#needs .entry .badge")).to_have_text(["stale", "to approve"])
            await expect(entry.get_by_role("button")).to_have_text(["Deny"])
            assert (await browser.press("Deny", entry)).startswith("Denied as mutation")
            assert (await colony.ledger.mutations())[-1].details[0]["message"] == "the operator denied this"

            entry = await open_entry(browser, "/coded")
            await expect(entry.get_by_role("button")).to_have_count(0)
            await entry.get_by_role("link", name="Read all of it").click()
            await expect(page.locator("#the-plan")).to_contain_text(LONG)
            await browser.check("long-submission")
            await colony.apply(adding("coded"))
            assert "stale_revision" in await browser.press("Approve")

            last = await park(colony, adding("last"))
            await sign_in_read_only(browser)
            words = SettleSubmission(last.digest[:16], last.ticket, True).words()
            await expect(await open_entry(browser, "/last")).to_contain_text(f"colony {' '.join(words)}")
        await run_command(db, *words)
        assert "/last" in await paths(colony) and await colony.ledger.scan("/change/submit", CHECKED) == []


@on_asyncio
async def test_a_button_does_not_approve_a_later_submission_of_the_same_manifest(tmp_path):
    async with (
        served(db := tmp_path / "colony.db", root=root_that_asks_for_approval()) as (colony, _),
        connect(db) as remote,
    ):
        shown = await park(colony, adding("a"))
        await SettleSubmission(shown.digest, shown.ticket, False).run(remote, colony.ledger)
        await park(colony, adding("a"))
        with pytest.raises(ColonyError, match="no submission"):
            await SettleSubmission(shown.digest, shown.ticket, True).run(remote, colony.ledger)
        assert "/a" not in await paths(colony)


class Claim(Message):
    customer: int
    note: str = ""


class Verdict(Decision):
    customer: int


class Signed(Decision):
    customer: int
    signature: str


class Cancel(Message):
    customer: int


class Desk:
    """A keyed cell that refunds once a person approves, and the result of each claim."""

    def __init__(self, decision=Verdict):
        self.paid, self.ends = [], {}
        self.model = ScriptedModel(
            lambda x: (
                "Done." if x.messages[-1].role == "tool" else call("refund", note=x.messages[-1].content)
            )
        )

        async def refund(note: str) -> str:
            self.paid.append(note)
            return "paid"

        class Customer(Cell):
            keyed_by = "customer"
            awaits = (decision, Cancel)

            @handler
            async def claim(_, claim: Claim, ctx: Context[None]) -> None:
                async def loop():
                    tool = Tool(refund, Approval(decision, notify=id))
                    done = await run_tools(ctx, SPEC, claim.note, [tool], max_tokens=1000)
                    self.ends[claim.customer] = done.results[0].status
                    tasks.cancel_scope.cancel()

                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(loop)
                    await ctx.wait_for(Cancel)
                    tasks.cancel_scope.cancel()
                if claim.customer not in self.ends:
                    await ctx.wait_for(decision, where=lambda x: x.request == "another")

        self.options = {"cells": [Customer], "root": {"cells": {"desk": {"type": "Customer"}}}}

    def served(self, db):
        return served_scripted(db, self.model, **self.options)

    async def claim(self, colony, customer, note):
        await colony.tell("/desk", Claim(customer, note))

        async def waits():
            await colony.flush()
            return [x for x in await colony.ledger.questions.all(limit=100) if x.key == str(customer)]

        return (await until(waits))[0].question.id


@at_both_sizes
@on_asyncio
async def test_a_tool_call_is_approved_or_denied_with_its_arguments_in_view(tmp_path, size):
    async with (desk := Desk()).served(db := tmp_path / "colony.db") as (colony, client):
        requests = [await desk.claim(colony, *x) for x in enumerate(["é <b>", "no", LONG[-2500:], "last"])]
        assert "to approve  /desk['0'] wants to call refund" in await run_command(db, "status")
        async with browsing(client, size) as browser:
            entry = await open_entry(browser, "['0']")
            await expect(entry).to_contain_text('"note": "é <b>"')
            await browser.check("call")
            assert await browser.press("Approve", entry) == "Approved the call of refund by /desk['0']."
            await browser.press("Deny", await open_entry(browser, "['1']"))

            entry = await open_entry(browser, "['2']")
            await expect(entry.get_by_role("button")).to_have_count(0)
            await entry.get_by_role("link", name="Read all of it").click()
            await expect(browser.page.locator("#the-call")).to_contain_text(LONG[-2500:])
            await browser.press("Approve")
            await expect(browser.page.locator("main")).to_contain_text("This is no longer there")
            await expect(browser.page.locator("main button, #stale:visible")).to_have_count(0)

            await sign_in_read_only(browser)
            words = DecideCall(requests[3], False).words()
            await expect(await open_entry(browser, "['3']")).to_contain_text(f"colony {' '.join(words)}")
            await run_command(db, *words)
            await until(lambda: len(desk.ends) == 4)
            await expect(browser.page.locator("#nothing-needed")).to_be_visible()
            assert (await browser.go(f"approval={requests[0]}")).status == 404
        assert desk.ends == {0: "done", 1: "refused", 2: "done", 3: "refused"}
        assert desk.paid == ["é <b>", LONG[-2500:]]
        recent = await colony.ledger.recent_traces()
        assert [x.key for x in recent if x.hop["route"] == "Verdict"] == ["3", "2", "1", "0"]


@on_asyncio
async def test_a_call_is_decided_once_while_the_colony_is_stopped_and_made_when_it_runs(tmp_path):
    async with (desk := Desk()).served(db := tmp_path / "colony.db") as (colony, _):
        request = await desk.claim(colony, 7, "shoes")
    [listed] = map(json.loads, (await run_command(db, "waits", "--approvals", "--json")).splitlines())
    assert (listed["request"], listed["arguments"], listed["obstacle"]) == (request, {"note": "shoes"}, None)
    assert "is not running" in await run_command(db, "waits", "--approve", request)
    with pytest.raises(AssertionError, match="it is already decided"):
        await run_command(db, "waits", "--deny", request)
    assert "Nothing needs you." in await run_command(db, "status")
    async with desk.served(db):
        assert await until(lambda: desk.paid) == ["shoes"]


@on_asyncio
async def test_a_decision_needs_the_full_id_of_an_open_request_that_has_not_timed_out(tmp_path, monkeypatch):
    async with (desk := Desk()).served(db := tmp_path / "colony.db") as (colony, _), connect(db) as remote:
        request = await desk.claim(colony, 1, "f" * 32)
        for wrong in "", request[:31], "f" * 32, "\ud800":
            with pytest.raises(ColonyError, match="no waiting call"):
                await DecideCall(wrong, True).run(remote, colony.ledger)
        with monkeypatch.context() as patch, pytest.raises(ColonyError, match="it has timed out"):
            patch.setattr(time, "time", lambda: 1e11)
            await DecideCall(request, True).run(remote, colony.ledger)
        with pytest.raises(AssertionError, match="not both"):
            await run_command(db, "waits", "--approve", request, "--deny", request)
        await colony.give_up((await colony.ledger.questions.all(limit=1))[0].message)
        await colony.flush()
        with pytest.raises(ColonyError, match="no waiting call"):
            await DecideCall(request, True).run(remote, colony.ledger)
    assert desk.paid == []


@on_asyncio
async def test_a_decision_that_needs_more_fields_is_listed_with_why_it_has_no_button(tmp_path):
    async with (desk := Desk(Signed)).served(db := tmp_path / "colony.db") as (colony, client):
        request = await desk.claim(colony, 1, "shoes")
        html = (await client.get("/")).text
        assert "a Signed needs signature as well" in html and "DecideCall" not in html
        assert "--approve" not in html and "nothing-needed" not in html
        with pytest.raises(AssertionError, match="needs signature"):
            await run_command(db, "waits", "--approve", request)


async def test_an_approval_that_its_turn_no_longer_waits_for_is_not_listed(autojump_clock):
    desk = Desk()
    async with simulate(model=desk.model, **desk.options) as colony:
        await desk.claim(colony, 1, "shoes")
        await anyio.sleep(60)
        await colony.tell("/desk", Cancel(1))
        await anyio.sleep(60)
        await colony.flush()
        assert [x.waits_for for x in await colony.ledger.waits()] == ["Verdict"]
        assert await colony.ledger.questions.all(limit=10) == []
