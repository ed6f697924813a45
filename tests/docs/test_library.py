"""The fragments and tables of the library's pages are true. Their whole programs run in other tests."""

import ast
import inspect
import re
import sys
import types
from contextlib import asynccontextmanager

import anyio
import msgspec
import pytest

import colony.upgrades
from colony import Cell, Context, Message, Supervision, handler, open_colony
from colony.llm import ChatMessage, ModelSpec
from colony.testing import ScriptedModel, Thought, run, simulate
from colony.tools import Tool, run_tools
from tests.test_docs import ROOT, blocks, python

TUTORIAL, API = "docs/tutorial/library.md", "docs/reference/api.md"
FAILURE, UPGRADING = "docs/guides/failure.md", "docs/guides/upgrading.md"


def fragment(page, start):
    return re.search(rf"`({re.escape(start)}[^`]*)`", (ROOT / page).read_text())[1]


async def execute(source, **names):
    code = compile(source, "<docs>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if running := eval(code, names):
        await running
    return names


class Go(Message):
    pass


class Poll(Message):
    pass


class Decision(Message):
    ticket: int


def run_turn(body, *mail, model=None):
    """Run `body(cell, ctx)` as a handler for 150 virtual seconds, and return the cell's stats."""

    class Example(Cell):
        awaits = (Decision,)

        @handler
        async def go(self, go: Go, ctx: Context[None]) -> None:
            await body(self, ctx)

        @handler
        async def poll(self, poll: Poll) -> None:
            pass

    async def main():
        async with simulate(model=model) as running:
            await running.spawn("/example", Example())
            for message in Go(), *mail:
                await running.tell("/example", message)
            await anyio.sleep(150)
            return await running.ledger.stats("/example")

    return run(main)


def test_the_repeating_timer_fires_each_minute():
    source = fragment(TUTORIAL, "ctx.schedule(Poll")
    assert run_turn(lambda _, ctx: execute(source, ctx=ctx, Poll=Poll)).turns == 3


@pytest.mark.parametrize(("page", "mean"), [(TUTORIAL, 1), (API, 0)])
def test_the_score_shows_in_the_stats(page, mean):
    source = fragment(page, "ctx.score(")
    stats = run_turn(lambda _, ctx: execute(source, ctx=ctx, answered_at=ctx.now()))
    assert stats.scores["correct"].mean == mean


def test_the_time_from_a_step_is_the_same_on_a_retry():
    times = []

    async def body(_, ctx):
        times.append((await execute("now = " + fragment(FAILURE, "await ctx.step("), ctx=ctx))["now"])
        if ctx.attempt == 1:
            raise OSError

    run_turn(body)
    assert times == [times[0]] * 2


def test_the_guarding_step_ends_a_turn_with_another_amount():
    paid = []

    async def body(_, ctx):
        await execute(fragment(UPGRADING, "await ctx.step("), ctx=ctx, cents=ctx.attempt)
        paid.append(ctx.attempt)
        raise OSError

    assert run_turn(body).dead_letters == 1
    assert paid == [1]


def test_the_filter_of_a_wait_skips_another_tickets_decision():
    taken = []

    async def body(_, ctx):
        source = f"taken.append(await ctx.wait_for(Decision, {fragment(API, 'where=lambda')}))"
        await execute(source, ctx=ctx, taken=taken, Decision=Decision, ticket=types.SimpleNamespace(id=2))

    run_turn(body, Decision(1), Decision(2))
    assert taken == [Decision(2)]


def test_a_resource_is_opened_once():
    opened = []

    @asynccontextmanager
    async def opener():
        opened.append(True)
        yield

    async def body(_, ctx):
        cell = types.SimpleNamespace(_open=opener)
        await execute(fragment(TUTORIAL, "await ctx.resource("), ctx=ctx, self=cell)

    assert run_turn(body, Go()).turns == 2
    assert opened == [True]


def test_a_scripted_thought_is_followed_by_its_answer():
    replies = []

    async def body(_, ctx):
        replies.append(await ctx.model(ModelSpec("a/b")).chat([ChatMessage("user", "Hi")], think=True))

    thought = eval(fragment(API, "Thought("), {"Thought": Thought, "answer": "Hello"})
    run_turn(body, model=ScriptedModel([thought]))
    assert [reply.value for reply in replies] == ["Hello"]


def test_a_renamed_field_reads_the_old_value():
    field = eval(fragment(UPGRADING, "msgspec.field("), {"msgspec": msgspec})
    assert msgspec.convert({"old": 7}, msgspec.defstruct("Row", [("new", int, field)])).new == 7


def test_a_condition_on_the_old_name_carries_the_renamed_message():
    class Invoice(Message):
        renamed_from = ("Bill",)

    class Sender(Cell):
        emits = (Invoice,)

        @handler
        async def go(self, go: Go, ctx: Context[None]) -> None:
            ctx.emit(Invoice())

    class Receiver(Cell):
        @handler
        async def invoice(self, invoice: Invoice) -> None:
            pass

    async def main():
        async with simulate() as running:
            await running.spawn("/a", Sender())
            await running.spawn("/b", Receiver())
            edge = {"from": "a", "to": "b", "condition": fragment(UPGRADING, "hop.route ==")}
            await running.apply({"diff": {"add_edges": [edge]}})
            await running.tell("/a", Go())
            await anyio.sleep(1)
            return await running.ledger.stats("/b")

    assert run(main).turns == 1


def test_the_upgrade_check_passes_version_two(tmp_path, monkeypatch):
    first, second = blocks(UPGRADING, "python")
    python(tmp_path, "-c", first)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "shop", shop := types.ModuleType("shop"))
    exec(second, vars(shop))
    source = fragment(UPGRADING, "report = ") + "\n" + fragment(UPGRADING, "assert report")
    assert anyio.run(lambda: execute(source, colony=colony, Customer=shop.Customer))["report"].checked


@pytest.mark.parametrize(
    ("page", "function", "count"),
    [(FAILURE, Supervision, 9), ("docs/guides/tools.md", run_tools, 3), ("docs/guides/tools.md", Tool, 3)],
)
def test_the_defaults_in_tables_are_the_real_ones(page, function, count):
    rows = re.findall(r"^\| `(\w+)` \| ([\d,.]+|True|False|None) \|", (ROOT / page).read_text(), re.MULTILINE)
    real = inspect.signature(function).parameters
    stated = {name: ast.literal_eval(value.replace(",", "")) for name, value in rows if name in real}
    assert len(stated) == count
    assert stated == {name: real[name].default for name in stated}


def test_the_reference_names_every_argument_of_open_colony():
    assert re.findall(r"(\w+)=", fragment(API, "open_colony(path")) == [
        *inspect.signature(open_colony).parameters
    ]


def test_the_architecture_names_every_package_and_no_missing_path():
    paths = set(re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/design/architecture.md").read_text()))
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert {f"colony/{file.parent.name}/" for file in ROOT.glob("colony/*/__init__.py")} <= paths
