"""Idempotency keys and streams: how a caller outside the colony gets its reply."""

from typing import Any

import anyio
import pytest

from colony import Cell, ColonyError, Context, Message, Undeliverable, handler, open_colony
from colony.runtime import streams
from colony.testing import simulate
from tests.runtime.rig import Job, Service, codes, on_both_backends
from tests.specimens import edges

DAY = 86400


class Receipt(Message):
    number: int


def cell_of(body, returns=Any, **members):
    async def work(self, job: Job, ctx: Context[None]) -> returns:
        return await body(job, ctx)

    return type(Cell)("Worker", (Cell,), {"work": handler(work), "__module__": __name__} | members)


async def test_a_repeated_tell_is_the_first_for_a_week_after_it_was_handled(autojump_clock, tmp_path):
    service, ids = Service(), []
    for days in 0, 6.9, 0.2:
        await anyio.sleep(days * DAY)
        async with simulate(tmp_path / "c.db") as colony:
            await service.start(colony)
            ids += [await colony.tell("/worker", Job(1), idempotency_key="hook") for _ in range(2)]
            await colony.wait_idle()
    assert (service.done, len(set(ids[:4])), len(set(ids))) == ([1, 1], 1, 2)


async def test_expired_keys_are_deleted_and_that_of_waiting_mail_is_kept(autojump_clock):
    async def body(job, ctx):
        await ctx.sleep(30 * DAY * (job.number == 1))

    async with simulate() as colony:
        await colony.spawn("/worker", cell_of(body, keyed_by="number")())
        first = [await colony.tell("/worker", Job(n), idempotency_key="old") for n in range(1, 11)]
        await anyio.sleep(20 * DAY)
        await colony.tell("/worker", Job(2), idempotency_key="new")
        assert await colony._runtime.database.read("SELECT count(*) FROM idempotency") == [(2,)]
        assert await colony.tell("/worker", Job(1), idempotency_key="old") == first[0]


async def test_a_repeated_ask_gets_the_first_reply_after_a_timeout_and_a_restart(autojump_clock, tmp_path):
    calls = []

    async def body(job, ctx):
        await anyio.sleep(3)
        calls.append(job.number)
        return Receipt(len(calls))

    cls = cell_of(body, Receipt)
    async with simulate(tmp_path / "c.db") as colony:
        ref = await colony.spawn("/worker", cls())
        with pytest.raises(TimeoutError):
            await ref.ask(cls.work, Job(1), idempotency_key="a", timeout=1)
        assert await ref.ask(cls.work, Job(1), idempotency_key="a") == Receipt(1)
        with pytest.raises(TimeoutError):
            await ref.ask(cls.work, Job(2), idempotency_key="b", timeout=1)
    async with simulate(tmp_path / "c.db") as colony:
        ref = await colony.spawn("/worker", cls())
        replies = [await ref.ask(cls.work, Job(n), idempotency_key=key) for n, key in enumerate("ab", 1)]
    assert (replies, calls) == ([Receipt(1), Receipt(2)], [1, 2])


@on_both_backends
async def test_repeats_at_the_same_moment_share_one_turn_and_get_a_copy_each():
    calls, replies = [], []

    async def body(job, ctx):
        calls.append(job)
        return [1]

    async def ask():
        replies.append(await ref.ask(cls.work, Job(), idempotency_key="a"))

    cls = cell_of(body, list[int])
    async with open_colony() as colony, anyio.create_task_group() as tasks:
        ref = await colony.spawn("/worker", cls())
        for _ in range(20):
            tasks.start_soon(ask)
    assert (len(calls), replies, len(set(map(id, replies)))) == (1, [[1]] * 20, 20)


async def test_the_same_key_with_another_message_is_refused_and_at_another_cell_is_not():
    service = Service()
    async with simulate() as colony:
        await service.start(colony)
        await colony.spawn("/other", service.Worker())
        await colony.tell("/worker", Job(1), idempotency_key="a")
        await colony.tell("/other", Job(2), idempotency_key="a")
        with pytest.raises(
            Undeliverable, match="idempotency_mismatch: the idempotency key 'a' was used for another"
        ):
            await colony.tell("/worker", Job(3), idempotency_key="a")
        for bad in "", "x" * 256, "a\nb", 17:
            with pytest.raises(ValueError, match="an idempotency key is 1 to 255"):
                await colony.tell("/worker", Job(3), idempotency_key=bad)
        await colony.wait_idle()
    assert sorted(service.done) == [1, 2]


async def test_a_message_to_a_hive_or_for_a_wait_is_not_repeated(autojump_clock):
    async def body(job, ctx):
        await ctx.wait_for(Receipt)
        done.append(job.number)

    done = []
    async with simulate() as colony:
        await colony.spawn("/hive/worker", cell_of(body, awaits=(Receipt,))())
        await colony.apply({"diff": {"add_edges": edges(("hive", "hive/worker"))}})
        for number in 1, 1, 2:
            await colony.tell("/hive", Job(number), idempotency_key=str(number))
            await colony.tell("/hive/worker", Receipt(0), idempotency_key="yes")
        await colony.wait_idle()
        assert done == [1]
        await colony.tell("/hive/worker", Receipt(0))
        await colony.wait_idle()
    assert done == [1, 2]


async def test_repeating_an_ask_that_failed_runs_the_same_envelope_again_with_its_steps(autojump_clock):
    paid, down = [], [True]

    async def body(job, ctx):
        await ctx.step("pay", paid.append, job.number)
        if down:
            raise ConnectionError
        return 1

    cls = cell_of(body)
    async with simulate() as colony:
        ref = await colony.spawn("/worker", cls())
        for _ in range(2):
            with pytest.raises(Undeliverable, match="handler_failed"):
                await ref.ask(cls.work, Job(5), idempotency_key="a")
        assert await codes(colony) == ["handler_failed"]
        down.clear()
        assert (await ref.ask(cls.work, Job(5), idempotency_key="a"), paid, await codes(colony)) == (
            1,
            [5],
            [],
        )


async def test_waiting_for_a_told_message_neither_hangs_nor_cuts_its_retries_short(autojump_clock):
    service = Service({1: ConnectionError("the bank is down")})
    async with simulate() as colony:
        await service.start(colony)
        await colony.tell("/worker", Job(1), idempotency_key="a")
        with pytest.raises(Undeliverable, match=r"retrying: .*the bank is down") as caught:
            await service.ref.ask(service.Worker.work, Job(1), idempotency_key="a", timeout=5)
        await anyio.sleep(3600)
        service.errors.clear()
        assert caught.value.transient and await codes(colony) == []
        assert await service.ref.ask(service.Worker.work, Job(1), idempotency_key="a") == 1


async def test_a_reply_that_cannot_be_stored_fails_an_asked_turn_but_not_a_told_one(autojump_clock):
    async def body(job, ctx):
        return object()

    cls = cell_of(body)
    async with simulate() as colony:
        ref = await colony.spawn("/worker", cls())
        await ref.tell(cls.work, Job(), idempotency_key="told")
        with pytest.raises(ColonyError, match="has been handled, but its reply could not be stored"):
            await ref.ask(cls.work, Job(), idempotency_key="told")
        with pytest.raises(Undeliverable, match="may need a return annotation"):
            await ref.ask(cls.work, Job(), idempotency_key="asked")


@on_both_backends
async def test_a_reader_gets_each_piece_while_the_turn_runs_and_then_the_reply():
    read = anyio.Semaphore(0)

    async def body(job, ctx):
        for piece in "a", {"done": [1]}:
            ctx.stream(piece)
            await read.acquire()
        return "whole"

    cls, pieces = cell_of(body), []
    async with open_colony() as colony:
        async with (await colony.spawn("/worker", cls())).stream(cls.work, Job()) as stream:
            async for piece in stream:
                pieces.append((piece.value, piece.attempt, piece.index))
                read.release()
            assert await stream.reply() == "whole"
        assert not colony._runtime.turns._services.streams.by_message
    assert pieces == [("a", 1, 0), ({"done": [1]}, 1, 1)]


async def test_pieces_say_their_attempt_and_the_reader_gets_the_failure(autojump_clock):
    async def body(job, ctx):
        ctx.stream("a")
        await ctx.sleep(DAY)
        raise KeyError("bug")

    cls, pieces = cell_of(body), []
    async with simulate() as colony, (await colony.spawn("/worker", cls())).stream(cls.work, Job()) as stream:
        with pytest.raises(Undeliverable, match="handler_failed"):
            async for piece in stream:
                pieces.append((piece.attempt, piece.index))
    assert pieces == [(1, 0), (2, 0), (3, 0), (4, 0)]


async def test_a_late_reader_of_a_told_message_starts_at_the_first_piece(autojump_clock):
    async def body(job, ctx):
        for number in range(4):
            ctx.stream(number)
            await anyio.sleep(1)

    cls = cell_of(body)
    async with simulate() as colony:
        ref = await colony.spawn("/worker", cls())
        await ref.tell(cls.work, Job(), idempotency_key="a")
        await anyio.sleep(2.5)
        for expected in [0, 1, 2, 3], []:
            async with ref.stream(cls.work, Job(), idempotency_key="a") as stream:
                assert [piece.value async for piece in stream] == expected


async def test_a_slow_reader_holds_up_no_turn_and_sees_the_gap(autojump_clock, monkeypatch):
    monkeypatch.setattr(streams, "BUFFER_BYTES", 3000)

    async def body(job, ctx):
        for _ in range(100):
            ctx.stream("x" * 700)

    cls = cell_of(body)
    async with simulate() as colony, (await colony.spawn("/worker", cls())).stream(cls.work, Job()) as stream:
        await colony.wait_idle()
        assert [piece.index async for piece in stream] == [97, 98, 99]


async def test_a_reader_ends_at_its_timeout_when_the_cell_goes_and_when_the_colony_stops(autojump_clock):
    async def body(job, ctx):
        await ctx.sleep(DAY)

    async def read(ref, **how):
        try:
            async with ref.stream(cls.work, Job(), **how) as stream:
                [piece async for piece in stream]
        except (TimeoutError, ColonyError) as error:
            errors.append(type(error).__name__)

    cls, errors = cell_of(body), []
    async with anyio.create_task_group() as tasks, simulate() as colony:
        await read(await colony.spawn("/a", cls()), timeout=5)
        for path in "bc":
            tasks.start_soon(read, await colony.spawn(path, cls()))
        await anyio.sleep(1)
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "b"}}]}})
        await anyio.sleep(1)
    assert errors == ["TimeoutError", "Undeliverable", "ColonyClosed"]


async def test_a_stream_is_done_once_its_turn_has_ended(autojump_clock):
    async def body(job, ctx):
        await ctx.sleep(5)

    cls = cell_of(body)
    async with simulate() as colony, (await colony.spawn("/worker", cls())).stream(cls.work, Job()) as stream:
        await anyio.sleep(4)
        assert not stream.done
        await anyio.sleep(2)
        assert stream.done
