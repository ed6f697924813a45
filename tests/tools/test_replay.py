import itertools
import json
from contextlib import suppress
from functools import partial

import anyio
import pytest
from pydantic import BaseModel

from colony import step_key
from colony.llm import ChatMessage, ModelError
from colony.testing import Crash, ScriptedModel
from colony.tools import Tool, run_tools
from colony.tools.defaults import read_with_defaults
from tests.tools.rig import SPEC, Go, call, outcome, running


async def pay(keys: list[str], cents: int) -> str:
    keys.append(step_key())
    return "paid"


def mail(keys: list[str]) -> str:
    keys.append(step_key())
    if anyio.current_time() < 600:
        raise ConnectionRefusedError("the mail server is down")
    return "sent"


async def test_an_outage_repeats_neither_a_finished_tool_nor_a_call_of_the_model(autojump_clock):
    paid, mailed, seen = [], [], []

    async def body(ctx):
        seen.clear()
        prompt = [ChatMessage("system", f"It is {ctx.now()}."), ChatMessage("user", "Refund me.")]
        return await run_tools(
            ctx, SPEC, prompt, [partial(pay, paid), partial(mail, mailed)], on_result=seen.append
        )

    script = ['{"na', call("pay"), call("pay", cents=5), ModelError("down"), call("mail"), "Done."]
    done = await outcome(body, model := ScriptedModel(script))
    assert (done.value, done.calls, len(model.requests), len(paid)) == ("Done.", 5, 6, 1)
    assert len(mailed) > 3 and len(set(mailed)) == 1
    assert [result.text for result in seen] == ["paid", "sent"]


async def test_a_crash_at_any_commit_repeats_only_the_step_under_way(tmp_path, autojump_clock):
    for commits in itertools.count(2):
        keys, answers, accepted, finished = [], [], False, False

        async def body(ctx, keys=keys, answers=answers):
            answers.append(
                (await run_tools(ctx, SPEC, "Twice.", [Tool(partial(pay, keys), repeatable=True)])).value
            )

        model = ScriptedModel(lambda request: "Done." if request.messages[3:] else call("pay", cents=5))
        with suppress(Crash):
            async with running(body, model, tmp_path / f"{commits}", crash_after=commits) as colony:
                await colony.tell("/agent", Go())
                await colony.flush()
                accepted = True
                await anyio.sleep(60)
            finished = True
        async with running(body, model, tmp_path / f"{commits}"):
            await anyio.sleep(60)
        if accepted:
            assert answers[-1] == "Done." and len(set(keys)) == 2 and len(keys) + len(model.requests) <= 6
            assert keys == sorted(keys, key=keys.index)
        if finished:
            break
    assert commits > 8


async def test_a_bug_in_a_tool_is_a_dead_letter_that_resumes_once_it_is_fixed(autojump_clock):
    paid, divisor, answers = [], 0, []

    def share(cents: int) -> float:
        return cents / divisor

    async def body(ctx):
        answers.append((await run_tools(ctx, SPEC, "Go.", [partial(pay, paid), share])).value)

    async with running(
        body, ScriptedModel([call("pay", cents=5), call("share", cents=5), "Done."])
    ) as colony:
        await colony.tell("/agent", Go())
        await anyio.sleep(60)
        [letter] = await colony.ledger.dead_letters()
        divisor = 1
        await colony.retry(letter.envelope.id)
        await anyio.sleep(60)
    assert "ZeroDivisionError" in letter.detail and (answers, len(paid)) == (["Done."], 1)


@pytest.mark.parametrize("name", ["", "refund"])
async def test_a_question_that_varies_needs_a_name_and_never_pays_twice(name, autojump_clock):
    paid = []

    async def body(ctx):
        tools = [partial(pay, paid), partial(mail, [])]
        return await run_tools(ctx, SPEC, f"Attempt {ctx.attempt}.", tools, name=name)

    ended = await outcome(body, ScriptedModel([call("pay", cents=5), call("mail"), "Done."]))
    assert (ended.value if name else ended.code, len(paid)) == ("Done." if name else "step_mismatch", 1)


async def test_loops_that_run_at_once_get_their_own_answers_back(autojump_clock):
    def script(request):
        return request.messages[0].content if request.messages[1:] else call("mail")

    async def body(ctx):
        answers = {}

        async def one(question):
            answers[question] = (await run_tools(ctx, SPEC, question, [partial(mail, [])])).value

        async with anyio.create_task_group() as tasks:
            for question in "abc" if ctx.attempt % 2 else "cba":
                tasks.start_soon(one, question)
        return answers

    assert await outcome(body, ScriptedModel(script)) == {x: x for x in "abc"}


async def test_equal_loops_that_run_at_once_are_refused(autojump_clock):
    async def body(ctx):
        async with anyio.create_task_group() as tasks:
            for _ in range(2):
                tasks.start_soon(run_tools, ctx, SPEC, "The same.", [])

    assert (
        "give each its own name=" in (await outcome(body, ScriptedModel(lambda _: "Yes.", seconds=1))).detail
    )


async def test_an_omitted_argument_keeps_its_default_after_a_deploy(tmp_path, autojump_clock):
    paid = []

    def version(default):
        class Line(BaseModel):
            item: str
            count: int = default

        nobody = None  # A default need not fit its type.

        async def refund(lines: list[Line], cents: int = default, to: str = nobody) -> str:
            if default == 1:
                raise ConnectionError
            paid.append((lines[0].count, lines[1].count, cents, to))
            return "paid"

        return lambda ctx: run_tools(ctx, SPEC, "Refund me.", [refund])

    model = ScriptedModel([call("refund", lines=[{"item": "a"}, {"item": "b", "count": 2}]), "Done."])
    async with running(version(1), model, tmp_path / "c.db") as colony:
        await colony.tell("/agent", Go())
        await anyio.sleep(10)
    async with running(version(900), model, tmp_path / "c.db"):
        await anyio.sleep(120)
    assert paid == [(1, 2, 1, None)]


def test_a_default_with_no_json_is_not_replaced_by_its_text():
    unset = object()
    given = read_with_defaults(lambda text: {"note": unset} | json.loads(text), '{"note":"<object>"}', "{}")
    assert given == {"note": unset}
