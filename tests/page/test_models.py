import os
import sys
import threading
from types import SimpleNamespace

import pynvml
import pytest
from playwright.async_api import expect

from benchmarks.llm.shapes import Shape, write_random
from colony import Cell, Context, Message, handler, open_colony
from colony.colony import admin_of
from colony.llm import ChatMessage, ModelSpec
from colony.llm.capacity import admission, budget, measured_usage
from colony.llm.capacity.kv_report import plan
from colony.llm.capacity.memory_limits import memory_to_plan_for
from colony.llm.llama.thread import llama_thread, wait_for
from colony.llm.sizes import GIB, MIB
from colony.page import Bar, Record
from colony.page.builtin import cell
from colony.page.builtin.models import extension_for
from colony.words import show_size
from tests.page.browser import MARKUP, at_both_sizes, browsing
from tests.page.view_values import address, entries_of, read_view, rows_of, section, text_of
from tests.server.rig import busy_colony, on_asyncio


class Say(Message):
    who: str
    lane: str = "talk"


class Talker(Cell):
    model: ModelSpec
    keyed_by = "who"

    def models(self):
        return [self.model]

    @handler
    async def say(self, say: Say, ctx: Context) -> None:
        await ctx.model(self.model).chat([ChatMessage("user", "hello " * 9)], lane=say.lane, max_tokens=2)


@pytest.fixture(autouse=True)
def fresh_process(tmp_path, monkeypatch):
    monkeypatch.setenv("COLONY_LANE_DIR", str(tmp_path / "lanes"))
    monkeypatch.setenv("COLONY_MODEL_BUDGET", "1GiB")
    monkeypatch.setattr(budget, "_planned", {})


@pytest.fixture
def tiny(tmp_path):
    return ModelSpec(str(write_random(Shape("llama"), tmp_path / "tiny.gguf")), 2, 256, threads=1)


@pytest.fixture
def driver(monkeypatch):
    """NVML with one card, of which this process has 1 GiB and another has 2."""
    running = [
        SimpleNamespace(pid=os.getpid(), usedGpuMemory=GIB),
        SimpleNamespace(pid=0, usedGpuMemory=2 * GIB),
    ]
    answers = {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": 0,
        "nvmlDeviceGetName": "RTX 4090",
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(used=3 * GIB, total=24 * GIB),
        "nvmlDeviceGetComputeRunningProcesses": running,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)


async def page_of(colony):
    admin = admin_of(colony)
    return await read_view(admin, extension_for(admin).views[0], {"models": "all"})


def block(page, title):
    [found] = [x for x in section(page, "Memory").parts if x.title == title]
    return {name: value.text if isinstance(value, Bar) else value for name, value in rows_of(found)}


async def test_the_plan_matches_colony_kv_and_opening_the_page_loads_no_model(tiny, monkeypatch):
    with llama_thread() as thread:
        planned = await wait_for(thread.submit(lambda: plan(tiny, None, None, with_table=False)))
    parts = planned.weights_bytes, planned.kv_bytes, planned.compute_bytes
    async with open_colony() as colony:
        talker = await colony.spawn("/talker", Talker(tiny))
        with monkeypatch.context() as patch:
            patch.delattr(budget, "in_child")
            patch.delattr(budget, "llama_thread")
            before = await page_of(colony)
        assert [x.badge.text for x in entries_of(before)] == ["not loaded"]
        assert rows_of(section(before, "Memory"))[-1][3:6] == [show_size(x) for x in parts]
        total = f"{show_size(sum(parts))} of 1.00 GiB"
        assert [block(before, "RAM")[x] for x in ("Planned", "Loaded now")] == [total, "0.0 MiB of 1.00 GiB"]

        for who in "aabc":
            await talker.ask(Talker.say, Say(who))
        page, stats = await page_of(colony), await colony.ledger.stats("/talker")
        of_cell = await read_view(admin_of(colony), cell.extension.views[0], {"cell": "/talker"})
    assert block(page, "RAM")["Loaded now"] == total
    [entry] = entries_of(page)
    calls = dict(rows_of(entry.blocks[2]))
    assert (entry.badge.text, calls["Calls"], calls["Evictions"]) == ("loaded", "4 answered", "1")
    assert calls["Tokens"] == f"{stats.prompt_tokens} of prompts, {stats.output_tokens} of output"
    assert 0 < calls["Reused"].part < calls["Reused"].whole == stats.prompt_tokens
    assert "95% within" in calls["First token"]
    (_, whose, one, tokens), (_, _, other, _) = rows_of(entry.blocks[3])
    assert whose == "/talker" and one.startswith("talk (key hash") and one != other
    assert tokens.part > 50 and tokens.whole == 256
    assert rows_of(section(of_cell, "Model use"))[0][:2] == ["tiny.gguf", "4"]


async def test_a_card_is_shown_against_its_budget_and_what_the_driver_says(tiny, driver, monkeypatch):
    async def here(function, *arguments):
        with llama_thread() as thread:
            return await wait_for(thread.submit(function, *arguments))

    monkeypatch.setattr(
        admission, "detect_available_memory", lambda _: memory_to_plan_for(None, 200 * MIB, GIB)
    )
    monkeypatch.setattr(budget, "gpu_backends", lambda: ["cuda"])
    monkeypatch.setattr(budget, "in_child", here)
    async with open_colony() as colony:
        await (await colony.spawn("/talker", Talker(tiny))).ask(Talker.say, Say("a"))
        page, size = await page_of(colony), budget.known_plan().loaded[0].footprint
    card = block(page, "Card")
    assert card["Planned"] == card["Loaded now"] == f"{show_size(size.total_bytes)} of 200.0 MiB"
    assert card["In use on RTX 4090"] == "3.00 GiB of 24.00 GiB"
    assert card["By this colony"] == "1.00 GiB of 24.00 GiB"
    assert block(page, "RAM")["Planned"] == f"{show_size(size.host_bytes)} of 1.00 GiB"
    assert "every layer on the GPU" in text_of(entries_of(page))


async def test_a_card_that_cannot_be_read_says_why_and_does_not_block_the_page(driver, monkeypatch):
    def lost(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    async with open_colony() as colony:
        monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lost)
        assert "GPU is lost" in block(await page_of(colony), "Card")["In use"]

        began, may_end, reader = [], threading.Event(), measured_usage.MemoryReader()
        monkeypatch.setattr(pynvml, "nvmlInit", lambda: (began.append(1), may_end.wait(60)))
        while not began:
            await reader.read()
        assert (await reader.read()).why_no_cards == "the driver has not answered yet" and began == [1]
        may_end.set()

        monkeypatch.setitem(sys.modules, "pynvml", None)
        page = await page_of(colony)
    assert "nvidia-ml-py is not installed" in block(page, "Card")["In use"]
    assert block(page, "RAM")["Budget"].startswith("Not known yet")


async def test_the_panel_lists_an_endpoint_without_its_secrets_and_is_hidden_with_no_model(monkeypatch):
    monkeypatch.setenv("SERVER", "http://127.0.0.1:9/resolved")
    monkeypatch.setenv("SERVER_KEY", "the-key-itself")

    def llm(endpoint):
        model = {"name": "qwen", "endpoint": endpoint, "api_key_env": "SERVER_KEY"}
        return {"type": "llm", "params": {"model": model}}

    async def panel(colony):
        admin = admin_of(colony)
        return await extension_for(admin).panels[0].read(Record(admin.ledger, await admin.ledger.graph(), 0))

    async with open_colony() as colony:
        assert not (listing := await panel(colony)).entries and not listing.note
    async with open_colony(
        root={"cells": {"a": llm("${SERVER}"), "b": llm("http://127.0.0.1:9/typed")}}
    ) as colony:
        page, listing = await page_of(colony), await panel(colony)
    assert [x.note[0] for x in listing.entries] == ["${SERVER}", "http://127.0.0.1:9/•••"]
    assert address(page, "/a") == {"cell": "/a"}
    assert not [x for x in ("resolved", "typed", "the-key-itself") if x in repr((page, listing))]


@at_both_sizes
@on_asyncio
async def test_the_overview_links_to_the_lanes_and_a_lane_to_its_cell(tmp_path, tiny, size):
    async with busy_colony(tmp_path) as (colony, client), browsing(client, size) as browser:
        page = browser.page
        await (await colony.spawn("/talker", Talker(tiny))).ask(Talker.say, Say("a", MARKUP))
        await colony.flush()
        await browser.go()
        await page.locator("#models").get_by_role("link", name="Memory and lanes").click()
        await expect(page.locator("tr", has_text="operator").locator("meter")).to_have_attribute(
            "value", "48"
        )
        await expect(page.locator("#memory")).to_contain_text("COLONY_MODEL_BUDGET is 1.00 GiB")
        await browser.check("models")
        await page.locator("tr", has_text=MARKUP).get_by_role("link", name="/talker").click()
        await expect(page.locator("#model-use")).to_contain_text("tiny.gguf")
