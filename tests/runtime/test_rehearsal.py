import sqlite3
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import anyio
import pytest
from msgspec import Struct
from msgspec.structs import replace

from colony import (
    CannotRehearse,
    Cell,
    ColonyError,
    Context,
    Message,
    State,
    Supervision,
    Table,
    Tune,
    Undeliverable,
    handler,
    rehearsable,
)
from colony.ledger import past_turns
from colony.llm import ChatMessage, ModelError, ModelSpec
from colony.proxy import Proxy
from colony.runtime import rehearsed_turn
from colony.testing import ScriptedModel, simulate
from colony.tools import run_tools
from tests.specimens import edges

HOOKS: dict[str, Any] = {}
"""What the tests have the cells do. Each is an async function of a Context."""


@pytest.fixture(autouse=True)
def no_hooks():
    HOOKS.clear()


class Question(Message):
    text: str
    who: str = "ann"

    def __post_init__(self):
        if "strict" in HOOKS:
            raise ValueError("who is now required")


class Said(Message):
    text: str


class Later(Message):
    pass


class Do(Message):
    pass


class Seen(State):
    count: int = 0


class Row(Struct):
    number: int


ROWS = Table("rows", Row, key="number")


async def hook(name, ctx):
    if name in HOOKS:
        await HOOKS[name](ctx)


class Worker(Cell):
    tokens: int = 16
    model: ModelSpec = ModelSpec("small")

    emits = (Said,)
    tunable = ("tokens", "model")
    supervision = Supervision(timeout=600)

    def models(self):
        return (self.model,)

    @handler
    @rehearsable
    async def answer(self, question: Question, ctx: Context[Seen]) -> None:
        ctx.state.count += 1
        ctx.score("count", ctx.state.count)
        await hook("worker", ctx)
        chat = [ChatMessage("user", question.text)]
        reply = await ctx.model(self.model).chat(chat, lane="chat", max_tokens=self.tokens)
        ctx.emit(Said(reply.value))

    @handler
    async def later(self, _: Later, ctx: Context[Seen]) -> None:
        pass


class KeyedWorker(Worker):
    keyed_by = "who"
    later = None


class Grader(Cell):
    emits = (Said, Question)

    @rehearsable
    @handler
    async def mark(self, said: Said, ctx: Context[Seen]) -> None:
        ctx.state.count += 1
        ctx.score("correct", ctx.envelope.context.get("expected", "Paris") in said.text)
        await hook(ctx.path, ctx)


class Actor(Cell):
    @handler
    async def act(self, _: Said, ctx: Context[None]) -> None:
        ctx.score("acted", 1)
        await hook("actor", ctx)


class Tuner(Cell):
    emits = (Tune,)
    guarded = True

    @handler
    async def do(self, _: Do, ctx: Context[None]) -> None:
        try:
            HOOKS["result"] = await HOOKS["tuner"](ctx)
        except Exception as error:
            HOOKS["result"] = error


class UnguardedTuner(Tuner):
    guarded = False


CELLS = Worker, KeyedWorker, Grader, Actor, Tuner, UnguardedTuner


def paris(seconds=0.0):
    return ScriptedModel(lambda _: "The capital is Paris", seconds=seconds)


def staged(path=None, *, model=None, more=(), cells=CELLS, **types):
    types = {"worker": "Worker", "grader": "Grader", "tuner": "Tuner", "actor": "Actor"} | types
    wires = [*(more or edges(("worker", "grader"))), *edges(("tuner", "worker"))]
    root = {"cells": {name: {"type": each} for name, each in types.items()}, "edges": wires}
    return simulate(path, root=root, cells=cells, model=model or paris())


async def as_tuner(colony, function, path="/tuner"):
    HOOKS["tuner"] = function
    is_unguarded = any(x.type == "UnguardedTuner" for x in (await colony.ledger.graph()).nodes)
    await colony.ref(path, UnguardedTuner if is_unguarded else Tuner).ask(Tuner.do, Do())
    if isinstance(result := HOOKS.pop("result"), Exception):
        raise result
    return result


async def recorded(colony, **how):
    return await as_tuner(colony, lambda ctx: ctx.recorded("worker", **how))


async def rehearse(colony, number, **values):
    return await as_tuner(colony, lambda ctx: ctx.rehearse("worker", number, values))


async def asked(colony, text="France?", who="ann"):
    """Have the worker answer, and return the message's id."""
    await colony.tell("/worker", Question(text, who))
    await colony.wait_idle()
    return (await recorded(colony, limit=1))[0].id


async def test_a_recorded_turn_has_what_it_sent_and_the_scores_that_followed(autojump_clock):
    async with staged(more=edges(("worker", "grader"), ("worker", "actor"))) as colony:
        await asked(colony, "first")
        await as_tuner(colony, lambda ctx: ctx.tune("worker", Tune({"tokens": 2})))
        await anyio.sleep(10)
        await asked(colony, "second")
        first, second = await recorded(colony)
        assert (first.type, first.body) == ("Question", {"text": "first", "who": "ann"})
        assert first.emitted == [("Said", {"text": "The capital is Paris"})]
        assert first.scores == {"/worker": {"count": 1}, "/grader": {"correct": 1}, "/actor": {"acted": 1}}
        assert second.scores["/grader"] == {"correct": 0}
        assert await recorded(colony, limit=1) == await recorded(colony, since=first.at + 1) == [second]


async def test_scores_stop_at_the_next_turn_of_the_cell(autojump_clock):
    async def ask_again(ctx):
        if ctx.state.count != 3:
            ctx.emit(Question("again"))

    HOOKS["/grader"] = ask_again
    async with staged(more=edges(("worker", "grader"), ("grader", "worker"))) as colony:
        number = await asked(colony)
        assert [x.scores["/worker"]["count"] for x in await recorded(colony)] == [1, 2, 3]
        assert [x.scores["/worker"]["count"] for x in await recorded(colony, limit=2)] == [2, 3]
        assert (await rehearse(colony, number)).scores["/worker"] == {"count": 4}


async def test_scores_are_gathered_for_four_hops(autojump_clock):
    async def pass_on(ctx):
        ctx.forward()

    names = [f"g{n}" for n in range(1, 6)]
    HOOKS.update({f"/{name}": pass_on for name in names})
    chain = edges(*zip(["worker", *names], names, strict=False))
    async with staged(more=chain, **dict.fromkeys(names, "Grader")) as colony:
        rehearsal = await rehearse(colony, await asked(colony))
        [turn] = await recorded(colony)
    assert set(turn.scores) == set(rehearsal.scores) == {"/worker", "/g1", "/g2", "/g3", "/g4"}


async def test_many_emissions_are_cut_short_and_their_scores_averaged(autojump_clock):
    async def flood(ctx):
        for number in range(100):
            ctx.emit(Said(f"Paris {number}" if number < 16 else "Rome"))

    HOOKS["worker"] = flood
    async with staged() as colony:
        rehearsal = await rehearse(colony, await asked(colony))
        [turn] = await recorded(colony)
    assert len(turn.emitted) == 16
    assert turn.scores["/grader"] == rehearsal.scores["/grader"] == {"correct": 16 / 64}


async def test_a_late_score_for_earlier_work_is_not_this_turns_score(autojump_clock):
    async def verdicts(ctx):
        ctx.score("old", 1, at=ctx.now() - 3600)
        ctx.score("this", 1, at=ctx.now() - 1)

    HOOKS["/grader"] = verdicts
    async with staged(model=paris(5)) as colony:
        rehearsal = await rehearse(colony, await asked(colony))
        [turn] = await recorded(colony)
    assert set(turn.scores["/grader"]) == set(rehearsal.scores["/grader"]) == {"correct", "this"}


async def test_only_the_newest_turns_are_searched_but_a_message_may_be_older(autojump_clock, monkeypatch):
    monkeypatch.setattr(past_turns, "MAX_TURNS_SEARCHED", 30)
    monkeypatch.setattr(past_turns, "_SEGMENTS_PER_PAGE", 4)
    async with staged(model=paris(1)) as colony:
        for number in range(100):
            await colony.tell("/worker", Question(str(number)))
        await colony.wait_idle()
        turns = await recorded(colony, limit=1000)
    assert 10 <= len(turns) <= 20
    assert [x.body["text"] for x in turns] == [str(n) for n in range(100 - len(turns), 100)]
    assert all(x.scores["/grader"] == {"correct": 1} for x in turns)


async def test_the_oldest_turns_are_left_out_when_the_bodies_are_too_large(autojump_clock, monkeypatch):
    monkeypatch.setattr(past_turns, "MAX_BYTES_RETURNED", 2500)
    async with staged() as colony:
        for letter in "abcd":
            await asked(colony, letter, letter * 1000)
        assert [x.body["text"] for x in await recorded(colony)] == ["c", "d"]


@pytest.mark.parametrize("how", [{"limit": 0}, {"limit": 1001}, {"since": float("nan")}])
async def test_a_limit_or_a_time_out_of_range_is_refused(autojump_clock, how):
    async with staged() as colony:
        with pytest.raises(ValueError, match=f"{min(how)} is"):
            await recorded(colony, **how)


async def test_a_rehearsal_tries_the_values_and_bills_the_caller(autojump_clock):
    async def ask_a_model(ctx):
        await ctx.model(ModelSpec("judge")).chat([ChatMessage("user", "Is that right?")])

    async with staged(model=(model := paris(2))) as colony:
        number = await asked(colony)
        HOOKS["/grader"] = ask_a_model
        present, short = await rehearse(colony, number), await rehearse(colony, number, tokens=2)
        assert present.scores == {"/worker": {"count": 2}, "/grader": {"correct": 1}}
        assert short.scores == {"/worker": {"count": 2}, "/grader": {"correct": 0}}
        assert (present.output_tokens, short.output_tokens, short.failure) == (4, 2, None)
        assert (short.seconds, short.model_seconds, short.prompt_tokens) == (2, 2, 7)
        assert {(x.priority, x.lane) for x in model.requests[1:]} == {("background", None)}
        await colony.flush()
        calls = [(await colony.ledger.stats(x)).model_calls for x in ("/worker", "/grader", "/tuner")]
        assert calls == [1, 0, 4]


def tables(path, but):
    """All that the file holds, less the record of one cell's own turns."""
    with closing(sqlite3.connect(path)) as database:
        [(node,)] = database.execute("SELECT id FROM nodes WHERE path = ?", [but])
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        found = {name: database.execute(f"SELECT * FROM {name}").fetchall() for name in names}
    segments = found.pop("segments")
    for name in "model_calls", "model_requests":
        found[name] = [row for row in found[name] if row[1] != node]
    found["messages"] = [x for row in segments for x in past_turns.decode_segment(row[6]) if x.cell != node]
    found["turns"] = [x for row in segments for x in past_turns._decode_turns(row[5]) if x.cell != node]
    return found


async def test_a_rehearsal_leaves_every_table_as_it_was(tmp_path, autojump_clock):
    async def do_everything(ctx):
        rows = ctx.table(ROWS)
        rows.put(Row(ctx.state.count))
        ctx.score("rows", len(await rows.scan()))
        rows.delete(0)
        ctx.tell("actor", Said("told"))
        ctx.stream("piece")
        if ctx.path == "/worker":
            ctx.after_commit(Later())
            ctx.unschedule("1")
            ctx.schedule(Later(), after=10**6, key=str(ctx.state.count))
        else:
            ctx.emit(Said("to nobody"))

    async def fail(ctx):
        await do_everything(ctx)
        raise KeyError("a bug")

    HOOKS.update({"worker": do_everything, "/grader": do_everything})
    async with staged(path := tmp_path / "c.db") as colony:
        await asked(colony)
        number = (await recorded(colony))[0].id
        await colony.flush()
        before = tables(path, but="/tuner")
        for _ in range(2):
            scores = (await rehearse(colony, number, tokens=3)).scores
            assert scores == {"/worker": {"count": 2, "rows": 2}, "/grader": {"correct": 0, "rows": 2}}
        HOOKS["worker"] = fail
        assert (await rehearse(colony, number)).failure == "KeyError: 'a bug'"
        await colony.wait_idle()
        await colony.flush()
        assert tables(path, but="/tuner") == before
        assert all(before[x] for x in ("instances", "cell_rows", "timers", "scores", "model_calls", "turns"))
        del HOOKS["worker"]
        await asked(colony)
        assert (await recorded(colony))[-1].scores["/worker"] == {"count": 2}


async def test_a_key_is_rehearsed_on_its_own_state_also_after_a_restart(tmp_path, autojump_clock):
    async def forget(ctx):
        ctx.forget()

    async with staged(tmp_path / "c.db", worker="KeyedWorker") as colony:
        ann, _, bob = [await asked(colony, who=who) for who in ("ann", "ann", "bob")]
    HOOKS["worker"] = forget
    async with staged(tmp_path / "c.db", worker="KeyedWorker") as colony:
        counts = [(await rehearse(colony, x)).scores["/worker"]["count"] for x in (ann, bob, ann)]
    assert counts == [3, 2, 3]


async def test_edges_decide_who_grades_and_an_unmarked_handler_never_runs(autojump_clock):
    async def act(ctx):
        HOOKS["acted"] = True

    wires = [
        {"from": "worker", "to": "grader", "modifier": {"set_context": {"expected": "Rome"}}},
        {"from": "worker", "to": "short", "condition": "size(body.text) < 12"},
        {"from": "worker", "to": "actor"},
    ]
    async with staged(more=wires, short="Grader") as colony:
        number = await asked(colony)
        HOOKS["actor"] = act
        assert (await rehearse(colony, number)).scores == {"/worker": {"count": 2}, "/grader": {"correct": 0}}
        assert set((await rehearse(colony, number, tokens=1)).scores) == {"/worker", "/grader", "/short"}
    assert "acted" not in HOOKS


async def test_the_cell_takes_its_mail_during_a_rehearsal_and_cancelling_ends_it(autojump_clock):
    async def hang(ctx):
        del HOOKS["worker"]
        try:
            await anyio.sleep_forever()
        finally:
            HOOKS["ended"] = anyio.current_time()

    async def give_up(ctx):
        with anyio.move_on_after(100):
            return await ctx.rehearse("worker", number, {})

    async with staged() as colony, anyio.create_task_group() as tasks:
        number, began = await asked(colony), anyio.current_time()
        HOOKS["worker"] = hang
        tasks.start_soon(as_tuner, colony, give_up)
        await anyio.sleep(1)
        await colony.ref("/worker", Worker).ask(Worker.answer, Question("now"), timeout=1)
        await anyio.sleep(200)
    assert HOOKS["ended"] == pytest.approx(began + 100, abs=1)


REFUSED = {
    "step", "ask", "ask_all", "tune", "tunables", "propose", "preview", "catalog", "graph", "stats",
    "wait_for", "sleep", "resource", "recorded", "rehearse",
}  # fmt: skip


async def test_what_cannot_be_rehearsed_is_refused_even_if_the_handler_catches_it(
    autojump_clock, monkeypatch
):
    monkeypatch.setattr(Context, "added_later", lambda _: HOOKS.update(acted=True), raising=False)
    listed = {*rehearsed_turn.READS, *rehearsed_turn.GATHERED, *rehearsed_turn.DROPPED, "model"}
    others = {name for name in dir(Context) if not name.startswith("_")} - listed
    assert others >= {*REFUSED, "added_later"}
    async with staged(model=(model := paris())) as colony:
        number = await asked(colony)
        for name in others:

            async def use(ctx, name=name):
                with suppress(Exception):
                    getattr(ctx, name)()

            HOOKS["worker"] = use
            with pytest.raises(CannotRehearse, match=f"/worker: Worker.answer uses ctx.{name}, which cannot"):
                await rehearse(colony, number)
    assert ("acted" in HOOKS, len(model.requests)) == (False, 1)


async def test_libraries_that_act_through_ctx_are_refused_before_they_act(autojump_clock):
    def pay() -> str:
        """Pay."""
        HOOKS["acted"] = True
        return "paid"

    async def tool_loop(ctx):
        assert isinstance(ctx, Context)
        await run_tools(ctx, ModelSpec("small"), "Pay.", [pay])

    async def proxy(ctx):
        Proxy(ctx)

    async def past_the_list(ctx):
        await Context.step(ctx, "pay", pay)

    async with staged() as colony:
        number = await asked(colony)
        for HOOKS["worker"] in tool_loop, proxy, past_the_list:
            with pytest.raises(CannotRehearse, match=r"Worker.answer uses"):
                await rehearse(colony, number)
    assert "acted" not in HOOKS


def test_a_pydantic_ai_agent_is_refused_before_it_runs():
    from pydantic_ai import Agent
    from pydantic_ai.models.function import FunctionModel

    from colony.pydantic_ai import durable

    async def run_agent(ctx):
        await durable(Agent(FunctionModel(lambda *_: HOOKS.update(acted=True))), ctx).run("Pay.")

    async def main():
        async with staged() as colony:
            number = await asked(colony)
            HOOKS["worker"] = run_agent
            with pytest.raises(CannotRehearse, match=r"uses ctx.step"):
                await rehearse(colony, number)

    anyio.run(main)
    assert "acted" not in HOOKS


async def test_a_context_is_of_no_use_after_its_rehearsal(autojump_clock):
    async def keep(ctx):
        HOOKS["model"] = ctx.model(ModelSpec("small"))

    async with staged() as colony:
        number = await asked(colony)
        HOOKS["worker"] = keep
        await rehearse(colony, number)
        with pytest.raises(RuntimeError, match="turn is over"):
            await HOOKS["model"].chat([ChatMessage("user", "Still there?")])


async def test_a_message_that_cannot_be_run_again_is_refused_with_the_cause(autojump_clock):
    async with staged() as colony:
        number = await asked(colony)
        await colony.tell("/worker", Later())
        await colony.wait_idle()
        unmarked = (await recorded(colony))[-1].id
        for other in number + 1, 10**9, 10**30, -1:  # The first went to the grader.
            with pytest.raises(CannotRehearse, match=f"no message {other} to it is on record"):
                await rehearse(colony, other)
        with pytest.raises(CannotRehearse, match=r"Worker.later is not marked @rehearsable"):
            await rehearse(colony, unmarked)
        HOOKS["strict"] = True
        with pytest.raises(CannotRehearse, match=r"cannot read this Question: .*who is now required"):
            await rehearse(colony, number)


async def test_a_dormant_cell_is_not_rehearsed(tmp_path, autojump_clock):
    async with staged(tmp_path / "c.db") as colony:
        number = await asked(colony)
    async with simulate(tmp_path / "c.db", cells=[Tuner]) as colony:
        with pytest.raises(CannotRehearse, match="/worker is dormant: this process has no class Worker"):
            await rehearse(colony, number)


async def test_both_calls_need_an_edge_that_carries_a_tune(autojump_clock):
    closed = [{"from": "blocked", "to": "worker", "condition": "hop.route != 'Tune'"}]
    async with staged(more=closed, stranger="Tuner", blocked="Tuner") as colony:
        number = await asked(colony)
        for path in "/stranger", "/blocked":
            for call in (
                (lambda ctx: ctx.recorded("worker")),
                (lambda ctx: ctx.rehearse("worker", number, {})),
            ):
                with pytest.raises(
                    Undeliverable, match=f"no edge carries a Tune from {path}.*draw that edge"
                ):
                    await as_tuner(colony, call, path)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"token": 1}, "did you mean 'tokens'"),
        ({"tokens": "few"}, "Expected `int`"),
        ({"tokens": object()}, "must be plain data"),
    ],
)
async def test_values_that_a_tune_could_not_set_are_refused(autojump_clock, values, cause):
    async with staged() as colony:
        with pytest.raises(ColonyError, match=cause) as raised:
            await rehearse(colony, await asked(colony), **values)
    assert type(raised.value) is ColonyError


async def test_an_edge_alone_does_not_allow_reading_a_cells_turns(autojump_clock):
    async with staged(tuner="UnguardedTuner") as colony:
        for call in lambda: recorded(colony), lambda: rehearse(colony, 1):
            with pytest.raises(ColonyError, match="/tuner is not guarded"):
                await call()


async def test_the_check_of_a_tuned_model_holds_up_none_of_the_targets_mail(autojump_clock):
    async def slow(asked, staying):
        await anyio.sleep(40)

    async with staged() as colony, anyio.create_task_group() as tasks:
        with_settings(colony, why_refused=slow)
        tasks.start_soon(as_tuner, colony, lambda ctx: ctx.tune("worker", Tune({"model": {"name": "large"}})))
        for _ in range(100):
            await colony.tell("/worker", Question("France?", "ann"))
            await anyio.sleep(1)
        assert (await colony.ledger.stats("/worker")).response_p95 < 1
        assert [node.path for node in (await colony.ledger.graph()).nodes if node.tuned] == ["/worker"]


def with_settings(colony, **changes):
    colony._runtime.settings = replace(colony._runtime.settings, **changes)


async def test_another_model_must_pass_the_doors_check(autojump_clock):
    async def too_large(asked, staying):
        return ModelError(f"{min(x.name for x in asked)} does not fit beside {min(x.name for x in staying)}")

    async with staged(model=(model := paris())) as colony:
        number = await asked(colony)
        with_settings(colony, why_refused=too_large)
        with pytest.raises(ColonyError, match="large does not fit beside small"):
            await rehearse(colony, number, model={"name": "large"})
    assert model.loads == 1


async def test_a_load_is_not_timed_and_a_rehearsed_model_is_unloaded(autojump_clock):
    @asynccontextmanager
    async def load_slowly(spec):
        await anyio.sleep(700)
        yield model.backend(spec)
        HOOKS["unloaded"] = spec.name

    async with staged(model=(model := paris(2))) as colony:
        number = await asked(colony)
        colony._runtime.turns._services.models._open_backend = load_slowly
        rehearsal = await rehearse(colony, number, model={"name": "large", "idle_seconds": None})
        assert (rehearsal.seconds, rehearsal.model_seconds, rehearsal.failure) == (2, 2, None)
        await anyio.sleep(1000)
        assert HOOKS["unloaded"] == "large"


async def test_an_outage_is_raised_even_if_the_handler_has_a_fallback(autojump_clock):
    async def fall_back(ctx):
        with suppress(ModelError):
            await ctx.model(ModelSpec("small")).chat([ChatMessage("user", "First try")])

    down = ModelError("the endpoint is down")
    async with staged(model=ScriptedModel(["Paris", down, down, "Paris"])) as colony:
        number = await asked(colony)
        with pytest.raises(ModelError, match="is down"):
            await rehearse(colony, number)
        HOOKS["worker"] = fall_back
        with pytest.raises(ModelError, match="is down"):
            await rehearse(colony, number)


async def test_a_handler_or_grader_that_fails_is_a_result(autojump_clock):
    async def hang(ctx):
        await anyio.sleep_forever()

    async def spoil_state(ctx):
        ctx.state = None

    async def divide(ctx):
        raise ZeroDivisionError("no answer")

    async with staged(model=ScriptedModel(["Paris", " ", "Paris", "Paris"])) as colony:
        number = await asked(colony)
        empty = await rehearse(colony, number)
        assert (empty.scores, "BadAnswer: the model's answer is empty" in empty.failure) == ({}, True)
        assert "TooLong" in (await rehearse(colony, number, tokens=5000)).failure
        HOOKS["/grader"] = divide
        assert (await rehearse(colony, number)).failure == "/grader: ZeroDivisionError: no answer"
        HOOKS["worker"] = spoil_state
        assert "ctx.state must stay a Seen" in (await rehearse(colony, number)).failure
        HOOKS["worker"] = hang
        assert (await rehearse(colony, number)).failure == "the handler ran for longer than its 600 seconds"
