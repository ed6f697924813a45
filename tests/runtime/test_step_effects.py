"""What a step's function does to the turn would be lost in a replay, so it is refused."""

import anyio
import pytest

from colony import Cell, Context, Message, State, Table, handler, open_colony
from colony.testing import simulate
from tests.runtime.rig import letters
from tests.specimens import Note


class Count(State):
    n: int = 0


class Job(Message):
    who: str = "ada"


NOTES = Table("notes", Note)


def add(ctx):
    ctx.state.n += 1


ACTS = {
    "changed while": add,
    "ctx.state changed": lambda ctx: setattr(ctx, "state", Count(5)),
    "cannot emit": lambda ctx: ctx.emit(Note()),
    "cannot tell": lambda ctx: ctx.tell(ctx.path, Job()),
    "cannot schedule": lambda ctx: ctx.schedule(Job(), after=5),
    "or send": lambda ctx: ctx.after_commit(Job()),
    "cannot unschedule": lambda ctx: ctx.unschedule("x"),
    "cannot forget": lambda ctx: ctx.forget(),
    "cannot change rows": lambda ctx: ctx.table(NOTES).put(Note()),
}


async def outcome(body):
    class Clerk(Cell):
        keyed_by, emits, tables = "who", (Note,), (NOTES,)

        @handler
        async def job(self, _: Job, ctx: Context[Count]) -> None:
            await body(ctx)
            counts.append(ctx.state.n)

    counts = []
    async with simulate() as colony:
        await colony.spawn("/clerk", Clerk())
        await colony.tell("/clerk", Job())
        await anyio.sleep(100)
        return counts, [letter.detail for letter in await letters(colony)]


@pytest.mark.parametrize("said", ACTS)
async def test_an_effect_inside_a_step_is_refused_with_the_steps_name(said, autojump_clock):
    counts, [detail] = await outcome(lambda ctx: ctx.step("book", lambda: ACTS[said](ctx)))
    assert not counts
    assert said in detail and "step 'book'" in detail


async def test_other_tasks_may_change_the_state_while_a_step_runs(autojump_clock):
    async def body(ctx):
        async def one(seconds):
            await ctx.step(f"read {seconds}", anyio.sleep, seconds)
            add(ctx)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(one, 1)
            tasks.start_soon(one, 3)
            await one(2)

    assert await outcome(body) == ([3], [])


@pytest.mark.parametrize("when", ["sync", "first", "between", "last"])
async def test_a_steps_change_to_the_state_is_refused_beside_other_calls(when, autojump_clock):
    async def body(ctx):
        async def book():
            for now in "first", "between":
                if when == now:
                    add(ctx)
                await anyio.sleep(1)
            if when == "last":
                add(ctx)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ctx.step, "read", anyio.sleep, 5)
            tasks.start_soon(ctx.step, "book", (lambda: add(ctx)) if when == "sync" else book)

    counts, [detail] = await outcome(body)
    assert not counts and "changed while the step 'book' ran" in detail


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_checked_coroutine_gets_its_cancellation_and_gives_its_result(backend, tmp_path):
    async def work():
        with anyio.move_on_after(0) as scope:
            await anyio.sleep_forever()
        return scope.cancelled_caught

    class Clerk(Cell):
        @handler
        async def job(self, _: Job, ctx: Context[Count]) -> Note:
            results.append(await ctx.step("work", work))
            return Note()

    async def main():
        async with open_colony(tmp_path / "colony.db") as colony:
            await colony.spawn("/clerk", Clerk())
            await colony.ref("/clerk", Clerk).ask(Clerk.job, Job())

    results = []
    anyio.run(main, backend=backend)
    assert results == [True]
