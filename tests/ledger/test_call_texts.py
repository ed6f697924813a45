import random
import sqlite3
from contextlib import closing

import anyio
import pytest
from pydantic import BaseModel

from colony import Cell, Context, handler
from colony.ledger.call_text import MAX_MESSAGES, call_text
from colony.ledger.hop_work import WorkLimits
from colony.llm import ChatMessage
from colony.llm.request import Completion, CompletionRequest
from colony.testing import ScriptedModel, simulate
from tests.page.trace_cells import SPEC, Order

QUOTA = 4 << 20
SECRET = "hunter2-hunter2"


class Talker(Cell):
    """Its prompts are far larger than its mail, and hardly compress."""

    size: int = 0
    login: str = ""

    keyed_by = "customer"

    @handler
    async def order(self, order: Order, ctx: Context[None]) -> None:
        noise = random.Random(ctx.envelope.id).randbytes(self.size).hex()
        await ctx.model(SPEC).chat([ChatMessage("user", f"{self.login}{noise}{order.text}")], lane=self.login)
        ctx.score("spoke", 1)


class Refund(BaseModel):
    cents: int


class Versatile(Cell):
    @handler
    async def order(self, _: Order, ctx: Context[None]) -> None:
        model, said = ctx.model(SPEC), [ChatMessage("user", "Well?")]
        await model.embed(["one", "two"])
        await model.score(said, ["yes", "no"])
        await model.call_tool(said, [Refund], max_tokens=99)
        with anyio.move_on_after(0.5):
            await model.chat(said)


def echo(request):
    return request.messages[-1].content[:40]


def talker(**params):
    return {"root": {"cells": {"t": {"type": "Talker", "params": params}}}, "cells": [Talker]}


async def calls_of(colony, trace):
    await colony.wait_idle()
    await colony.flush()
    [hop] = (await colony.ledger.traces.one(trace, trace, WorkLimits(9, 9, 9, 9, 0))).hops
    return hop.work.calls


async def test_each_kind_of_call_is_kept_with_what_it_asked_for(autojump_clock):
    model = ScriptedModel([[[1, 0], [0, 1]], {"yes": -0.5, "no": -2}, Refund(cents=5)], seconds=1)
    async with simulate(model=model) as colony:
        await colony.spawn("/v", Versatile())
        embed, score, tool, chat = await calls_of(colony, await colony.tell("/v", Order("")))
    assert [x.call.kind for x in (embed, score, tool, chat)] == ["embed", "score", "call_tool", "chat"]
    assert (
        embed.text.prompt == [("text", "one"), ("text", "two")] and "of 2 numbers" in embed.text.reply[0][1]
    )
    assert score.text.reply == [("log-probabilities", "  -0.500  yes\n  -2.000  no")]
    assert [x.partition(":")[0] for _, x in tool.text.asked] == ["Refund", "max_tokens=99"]
    assert tool.text.reply[0][1].replace(" ", "") == 'Refund({"cents":5})'
    assert (chat.call.outcome, chat.call.seconds, chat.text.reply) == ("cancelled", 0.5, [])


async def test_the_value_of_a_variable_is_not_stored(monkeypatch, autojump_clock):
    monkeypatch.setenv("BANK", SECRET)
    async with simulate(model=ScriptedModel(echo), **talker(login="${BANK}")) as colony:
        [x] = await calls_of(colony, await colony.tell("/t", Order("!")))
    assert (x.text.prompt, x.text.reply) == ([("user", "${BANK}!")], [("reply", "${BANK}!")])
    assert x.call.lane == "${BANK}"


def test_a_long_call_is_scrubbed_before_it_is_cut_and_keeps_its_short_parts():
    messages = [ChatMessage("user", f"message {n}") for n in range(MAX_MESSAGES + 50)]
    request = CompletionRequest((*messages, ChatMessage("tool", f"start {SECRET * 5000} end\ud800")))
    text = call_text(request, Completion("short"), "", lambda x: x.replace(SECRET, "${BANK}"), 10_000)
    prompt = [x for _, x in text.prompt]
    assert prompt[:4] == ["message 0", "message 1", "[51 messages are not on record]", "message 53"]
    assert prompt[-1].startswith("start ${BANK}") and prompt[-1].endswith("end\\ud800")
    assert "characters are not on record" in prompt[-1] and "hunter" not in prompt[-1]
    assert text.reply == [("reply", "short")] and text.left_out > 25_000 and len("".join(prompt)) < 10_100


async def test_an_owner_can_keep_prompts_off_the_record(tmp_path, autojump_clock):
    model = ScriptedModel(echo)
    async with simulate(tmp_path / "c.db", model=model, keep_prompts=False, **talker()) as colony:
        [x] = await calls_of(colony, await colony.tell("/t", Order("hello")))
    assert (x.call.text, x.has_text) == ("off", False) and x.call.prompt_tokens


async def test_forgetting_a_key_or_purging_a_cell_deletes_its_prompts(tmp_path, autojump_clock):
    async with simulate(tmp_path / "c.db", model=ScriptedModel(echo), **talker()) as colony:
        traces = [await colony.tell("/t", Order("hello", name)) for name in ("ada", "bob")]
        await calls_of(colony, traces[0])
        traces.append(await colony.tell("/t", Order("again", "ada")))
        await colony.ref("/t", Talker).forget("ada")
        assert [(await calls_of(colony, x))[0].has_text for x in traces] == [False, True, False]
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "t"}}]}})
        assert (await calls_of(colony, traces[1]))[0].has_text
        await colony.apply({"diff": {"purge_nodes": [{"match": {"name": "t"}}]}})
        assert not (await calls_of(colony, traces[1]))[0].has_text


@pytest.mark.parametrize("ballast", [0, 2_000_000])
async def test_texts_are_deleted_before_hops_and_scores(tmp_path, ballast, autojump_clock):
    """The ballast stands for state, which takes most of the room and is never dropped."""
    async with simulate(file := tmp_path / "c.db"):
        pass
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("INSERT INTO instances VALUES (999, '', zeroblob(?), 0)", [ballast])
    async with simulate(
        file, model=ScriptedModel(["ok"] * 200), quota=QUOTA, **talker(size=12_000)
    ) as colony:
        traces = []
        for _ in range(200):
            traces.append(await colony.tell("/t", Order("")))
            await anyio.sleep(1)
        [first], [last] = await calls_of(colony, traces[0]), await calls_of(colony, traces[-1])
        stats = await colony.ledger.stats("/t")
    assert (stats.scores["spoke"].count, stats.pruned) == (200, False)
    assert (first.call.text, first.has_text) == ("kept", False) and (ballast or last.has_text)
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("SELECT total(length(text)) FROM model_texts").fetchone()[0] < QUOTA / 5
