import gc
import itertools
import threading
import uuid
import weakref
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial, wraps

import anyio
import msgspec
import pydantic
import pytest
from msgspec import Struct

from colony import Cell, Context, Message, Undeliverable, handler, open_colony, step_key
from colony.llm import ChatMessage, ModelError, ModelSpec
from colony.testing import ScriptedModel, simulate
from tests.runtime.stage import ENDINGS, acting, cell_that, run_twice
from tests.specimens import Note, dead

SPEC = ModelSpec("scripted")


class Payment(Struct):
    cents: Decimal
    at: datetime
    lines: tuple[int, ...]


class Verdict(pydantic.BaseModel):
    cents: int


@pytest.fixture
def calls():
    return []


@pytest.fixture
def pay(calls):
    async def pay(cents: int = 0) -> int:
        calls.append(cents)
        return len(calls)

    return pay


async def test_a_step_s_function_is_not_kept_after_its_turn():
    functions = weakref.WeakSet()

    class Measurer(Cell):
        @handler
        async def note(self, note: Note, ctx: Context[None]) -> int:
            async def measure() -> int:
                return len(ctx.path)

            functions.add(measure)
            return await ctx.step("measure", measure)

    async with simulate() as colony:
        cell = await colony.spawn("/m", Measurer())
        assert await cell.ask(Measurer.note, Note("a")) == 2
        await colony.wait_idle()
        gc.collect()
        assert not functions


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_step_that_has_returned_never_runs_again(tmp_path, ending, pay, calls, autojump_clock):
    async def body(ctx):
        return [await ctx.step("pay", pay, cents) for cents in (5, 5, 7)]

    assert await run_twice(tmp_path / "c.db", body, ending) == ([[1, 2, 3]] * 2, [])
    assert calls == [5, 5, 7]


async def test_a_result_has_the_type_that_its_function_names(tmp_path, autojump_clock):
    payments = [Payment(Decimal("1.10"), datetime(2026, 1, 1, tzinfo=UTC), (1, 2))]

    def fetch() -> list[Payment]:
        return payments

    results, _ = await run_twice(tmp_path / "c.db", lambda ctx: ctx.step("fetch", fetch), "crash")
    assert results == [payments, payments] and results[0] is not payments


async def test_any_kind_of_function_can_be_a_step(tmp_path, pay, autojump_clock):
    numbers = itertools.count()

    def with_client(_client, cents: int) -> int:
        return cents + next(numbers)

    @wraps(next)
    def wrapped(_=None):
        return next(numbers)

    async def body(ctx):
        functions = (
            uuid.uuid4,
            lambda: next(numbers),
            lambda: pay(),
            partial(with_client, object(), 5),
            wrapped,
        )
        return [await ctx.step("any", function) for function in functions]

    (first, second), codes = await run_twice(tmp_path / "c.db", body, "crash")
    assert (first, codes) == (second, []) and first[1:] == [0, 1, 6, 2] and type(second[0]) is uuid.UUID


async def test_concurrent_steps_of_one_name_each_get_their_own_result(tmp_path, calls, autojump_clock):
    orders = iter([(1, 2, 3), (3, 1, 2)])

    async def double(number: int) -> int:
        calls.append(number)
        await anyio.sleep(5 - number)
        return 2 * number

    async def body(ctx):
        async def one(number):
            found[number] = await ctx.step("double", double, number)

        found = {}
        async with anyio.create_task_group() as tasks:
            for number in next(orders):
                tasks.start_soon(one, number)
        return found

    assert await run_twice(tmp_path / "c.db", body, "crash") == ([{1: 2, 2: 4, 3: 6}] * 2, [])
    assert sorted(calls) == [1, 2, 3]


async def test_other_arguments_are_a_dead_letter_even_if_the_handler_catches_it(pay, calls, autojump_clock):
    async def body(ctx):
        try:
            await ctx.step("pay", pay, 40 * ctx.attempt)
        except Undeliverable:
            return
        raise OSError

    async with acting(body) as colony:
        assert (await dead(colony), calls) == (["step_mismatch"], [40])


async def test_a_forgotten_step_runs_again_with_its_key_and_the_others_do_not(calls, autojump_clock):
    texts, keys = iter(["hi", "hello", "hello", "hello"]), []

    async def mail(text: str) -> None:
        keys.append(step_key())
        calls.append(text)

    async def body(ctx):
        await ctx.step("pay", calls.append, 40)
        await ctx.step("mail", mail, next(texts))
        if len(keys) == 1:
            raise OSError

    async with acting(body) as colony:
        await colony.wait_idle()
        await colony.retry("all")
        assert (await dead(colony), calls) == (["step_mismatch"], [40, "hi"])
        [letter] = await colony.ledger.dead_letters()
        assert [(x.name, x.status) for x in letter.steps] == [("pay", "done"), ("mail", "done")]
        with pytest.raises(Undeliverable, match="it has pay, mail"):
            await colony.retry(letter.id, forget="email")
        await colony.retry(letter.id, forget="mail")
        assert (await dead(colony), calls, keys[0]) == ([], [40, "hi", "hello"], keys[1])


async def test_a_step_that_raised_must_keep_its_arguments(calls, autojump_clock):
    prices = iter([40, 400])

    async def times_out(cents: int) -> None:
        calls.append(cents)
        raise TimeoutError

    async def body(ctx):
        await ctx.step("pay", times_out, next(prices))

    async with acting(body) as colony:
        assert (await dead(colony), calls) == (["step_mismatch"], [40])


@pytest.mark.parametrize(
    ("field", "codes"), [(("currency", str), ["step_mismatch"]), (("currency", str, "EUR"), [])]
)
async def test_an_ask_whose_class_gained_a_field_is_not_made_twice(
    tmp_path, calls, field, codes, autojump_clock
):
    for fields, extra in ([], {}), ([field], {"currency": "EUR"}):
        Charge = msgspec.defstruct("Charge", [("cents", int), *fields], bases=(Message,))

        class Gateway(Cell):
            @handler
            async def charge(self, charge: Charge) -> None:
                calls.append(charge.cents)

        class Agent(Cell):
            @handler
            async def note(self, _: Note, ctx: Context[None]) -> None:
                await ctx.ask("gateway", Gateway.charge, Charge(40, **extra))  # noqa: B023
                if not extra:  # noqa: B023
                    raise OSError

        async with simulate(tmp_path / "c.db", cells=[Gateway, Agent]) as colony:
            if not extra:
                await colony.spawn("/gateway", Gateway())
                await (await colony.spawn("/agent", Agent())).tell(Agent.note, Note())
            await anyio.sleep(100)
            assert (await dead(colony), calls) == (codes if extra else [], [40])


async def test_a_loop_that_tries_a_step_again_keeps_its_key(tmp_path, calls, autojump_clock):
    async def flaky() -> str:
        calls.append(step_key())
        if len(calls) < 3:
            raise OSError
        return step_key()

    async def body(ctx):
        while True:
            try:
                return await ctx.step("flaky", flaky)
            except OSError:
                continue

    results, _ = await run_twice(tmp_path / "c.db", body, "failure")
    assert results + calls == [calls[0]] * 5


async def test_a_step_that_ended_as_its_handler_was_cancelled_is_not_run_again(calls, autojump_clock):
    async def body(ctx):
        def pay() -> None:
            calls.append(step_key())
            scope.cancel()

        with anyio.CancelScope() as scope:
            await ctx.step("pay", pay)
        await ctx.step("pay", pay)

    async with acting(body) as colony:
        assert (await dead(colony), len(calls)) == ([], 1)


async def test_a_step_that_outlasts_its_turn_does_not_undo_the_next_attempt(calls, autojump_clock):
    async def pay() -> None:
        calls.append(step_key())
        if len(calls) == 1:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(30)
            raise OSError

    async def body(ctx):
        await ctx.step("pay", pay)
        raise ValueError

    async with acting(body, timeout=10) as colony:
        for _ in range(3):
            await anyio.sleep(20)
            await colony.retry("all")
        await colony.wait_idle()
    assert len(calls) == 2


async def test_each_step_of_each_message_has_a_key_of_its_own(calls, autojump_clock):
    async def body(ctx):
        calls.extend([await ctx.step("key", step_key) for _ in range(2)])

    async with acting(body) as colony:
        await colony.tell("/actor", Note())
        await colony.wait_idle()
    assert len({uuid.UUID(key) for key in calls}) == 4
    with pytest.raises(LookupError, match=r"ctx\.step"):
        step_key()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_plain_function_runs_in_a_thread_that_knows_its_key(backend):
    def where() -> tuple[int, str]:
        return threading.get_ident(), step_key()

    async def main():
        async with open_colony() as colony:
            actor = cell_that(lambda ctx: ctx.step("where", where))
            return await (await colony.spawn("/actor", actor())).ask(actor.note, Note())

    thread, key = anyio.run(main, backend=backend)
    assert thread != threading.get_ident() and uuid.UUID(key)


async def test_a_result_that_cannot_be_stored_is_a_dead_letter_after_one_run(calls, autojump_clock):
    async with acting(lambda ctx: ctx.step("open", lambda: calls.append(1) or object())) as colony:
        assert (await dead(colony), calls) == (["handler_failed"], [1])


def said(text):
    return [ChatMessage("user", text)]


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_models_answer_goes_only_to_an_equal_call(tmp_path, ending, autojump_clock):
    prompts = iter(["same", "old", "same", "new", "same", "same"])

    async def body(ctx):
        return [(await ctx.model(SPEC).chat(said(next(prompts)))).value for _ in range(3)]

    results, _ = await run_twice(tmp_path / "c.db", body, ending, model=ScriptedModel("abcdef"))
    assert results == [["a", "b", "c"], ["d", "a", "c"]]


async def test_a_stream_is_replayed(tmp_path, autojump_clock):
    async def body(ctx):
        async with ctx.model(SPEC).stream(said("go")) as stream:
            return "".join([text async for text in stream])

    results, _ = await run_twice(tmp_path / "c.db", body, "crash", model=ScriptedModel(["one two", "other"]))
    assert results == ["one two"] * 2


@pytest.mark.parametrize("bad", ["no json", ModelError("down")])
async def test_a_bad_answer_is_never_replayed(bad, calls, autojump_clock):
    async def body(ctx):
        calls.append((await ctx.model(SPEC).answer(said("price"), Verdict)).value.cents)
        if len(calls) == 1:
            raise OSError

    async with acting(body, model=ScriptedModel([bad, {"cents": 40}, {"cents": 400}])) as colony:
        assert (await dead(colony), calls) == ([], [40, 40])
