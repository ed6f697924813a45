from itertools import pairwise

import anyio
import pytest

from colony import Cell, ColonyError, Context, Message, Retry, Tune, Undeliverable, handler, open_colony
from colony.testing import simulate
from tests.runtime.rig import Job, Service, codes, held, letters, on_both_backends

HOUR, DAY = 3600, 86400


@pytest.mark.parametrize(
    "bug", [ZeroDivisionError, KeyError, AssertionError, NotImplementedError, SystemExit]
)
async def test_a_bug_gets_three_quick_tries_and_later_mail_keeps_its_place(bug, autojump_clock):
    service = Service({1: bug})
    async with simulate() as colony:
        await service.start(colony, 0, 1, 2)
        await colony.wait_idle()
        assert [number for number, _ in service.calls] == [0, 1, 1, 1, 2]
        assert await codes(colony) == ["handler_failed"]


async def test_an_outage_is_waited_out_in_order_with_backoff_up_to_a_minute(autojump_clock):
    service = Service({0: ConnectionError})
    async with simulate() as colony:
        await service.start(colony, *range(20))
        await colony.wait_idle()
        await anyio.sleep(HOUR)
        waits = [round(b[1] - a[1], 2) for a, b in pairwise(service.calls)]
        assert waits == sorted(waits) and (waits[0], waits[-1]) == (0.05, 60) and not service.done
        service.errors.clear()
        await anyio.sleep(61)
        assert (service.done, await codes(colony), await held(colony)) == (list(range(20)), [], [])


@on_both_backends
async def test_wait_idle_waits_out_a_short_outage():
    async def flaky():
        if len(service.calls) < 4:
            raise OSError

    service = Service({0: flaky}, backoff=0.001)
    async with open_colony() as colony:
        await service.start(colony, 0, 1)
        await colony.wait_idle()
        assert service.done == [0, 1]


async def test_the_day_of_retries_runs_on_across_restarts_but_not_between_them(tmp_path, autojump_clock):
    service = Service({0: OSError}, rest=600)
    for boot in range(5):
        async with simulate(tmp_path / "c.db") as colony:
            await service.start(colony, *([] if boot else [0, 1]))
            await anyio.sleep(5.5 * HOUR)
            assert (await codes(colony), service.done) == (
                (["handler_failed"], [1]) if boot == 4 else ([], [])
            )
        await anyio.sleep(DAY)


async def test_a_requested_wait_is_kept_across_a_restart(tmp_path, autojump_clock):
    service = Service({0: Retry(after=1000)})
    for boot in range(3):
        async with simulate(tmp_path / "c.db") as colony:
            await service.start(colony, *([] if boot else [0, 1]))
            await anyio.sleep(400)
            service.errors.clear()
    assert [(number, round(at)) for number, at in service.calls] == [(0, 0), (0, 1000), (1, 1000)]


@pytest.mark.parametrize(("error", "how"), [(KeyError, {}), (OSError, {"attempts": 3})])
async def test_attempts_survive_a_restart(tmp_path, error, how, autojump_clock):
    service = Service({0: error}, backoff=10, **how)
    for boot in range(12):
        async with simulate(tmp_path / "c.db") as colony:
            await service.start(colony, *([] if boot else [0]))
            await anyio.sleep(4)
            found = await codes(colony)
    assert (len(service.calls), found) == (3, ["handler_failed"])


@pytest.mark.parametrize(
    ("error", "how", "calls"),
    [
        (OSError, {"attempts": 1}, 1),
        (Retry(after=HOUR), {"attempts": 2}, 2),
        (KeyError, {"attempts": 7}, 7),
        (KeyError, {"quick_tries": 5}, 5),
        (RuntimeError, {"bugs": (RuntimeError,)}, 3),
        (KeyError, {"transient": (LookupError,), "retry_for": 30, "backoff": 1}, 6),
        (OSError, {"retry_for": 0}, 1),
        (ExceptionGroup("", [KeyError(), OSError()]), {"retry_for": 30, "backoff": 1}, 6),
    ],
)
async def test_supervision_sets_how_many_attempts_a_message_gets(error, how, calls, autojump_clock):
    service = Service({0: error}, **how)
    async with simulate() as colony:
        await service.start(colony, 0)
        await anyio.sleep(DAY)
        assert (len(service.calls), await codes(colony)) == (calls, ["handler_failed"])


@pytest.mark.parametrize("how", [{"backoff": 0}, {"rest": 0}])
async def test_an_outage_is_never_retried_in_a_busy_loop(how, autojump_clock):
    async def down():
        if len(service.calls) < 500:
            raise OSError

    service = Service({0: down}, retry_for=2, **how)
    async with simulate() as colony:
        await service.start(colony, 0)
        await anyio.sleep(10)
        assert await codes(colony) == ["handler_failed"]


async def test_wait_idle_does_not_wait_for_attempts_without_end(autojump_clock):
    service = Service({0: KeyError}, attempts=float("inf"), restarts=float("inf"))
    async with simulate() as colony:
        await service.start(colony, 0)
        with anyio.fail_after(HOUR):
            await colony.wait_idle()


async def test_an_asker_gets_the_error_of_an_outage_after_three_tries(autojump_clock):
    service = Service({0: OSError("no route to host")})
    async with simulate() as colony:
        await service.start(colony)
        with pytest.raises(Undeliverable, match="no route to host") as raised:
            await service.ask(0)
        assert raised.value.transient and len(service.calls) == 3


@pytest.mark.parametrize(("failing", "size"), [(1, 0), (1, 3 << 20), (12, 200_000)])
async def test_unordered_mail_passes_what_waits_however_much_that_is(tmp_path, failing, size, autojump_clock):
    service = Service(dict.fromkeys(range(failing), Retry(after=HOUR)), ordered=False)
    for boot in range(2):
        async with simulate(tmp_path / "c.db") as colony:
            await service.start(colony)
            for number in () if boot else range(failing):
                await colony.tell("/worker", Job(number, bytes(size)))
            await colony.tell("/worker", Job(100 + boot))
            await colony.wait_idle()
            assert service.done == [100, 101][: boot + 1]
            if boot:
                service.errors.clear()
                await anyio.sleep(2 * HOUR)
                assert sorted(service.done[2:]) == list(range(failing))
                assert (await colony.ledger.totals()).waiting == 0


async def test_the_operator_retries_a_waiting_message_now_or_gives_up_on_it(autojump_clock):
    service = Service(dict.fromkeys((0, 1), Retry("closed", after=HOUR)))
    async with simulate() as colony:
        first, second, third = await service.start(colony, 0, 1, 2)
        await colony.wait_idle()
        with pytest.raises(ColonyError, match="has not failed"):
            await colony.give_up(third)
        del service.errors[0]
        await colony.retry(first)
        await colony.wait_idle()
        assert (service.done, [x.id for x in await held(colony)]) == ([0], [second])
        await colony.give_up(second)
        await colony.wait_idle()
        [letter] = await letters(colony)
        assert (service.done, letter.id, letter.code) == ([0, 2], second, "given_up")
        assert "closed" in letter.detail and anyio.current_time() < 1


@pytest.mark.parametrize("act", ["retry", "give_up"])
async def test_the_operator_can_act_while_the_cell_is_dormant(tmp_path, act, autojump_clock):
    service = Service({0: Retry(after=HOUR)})
    async with simulate(tmp_path / "c.db") as colony:
        first, _ = await service.start(colony, 0, 1)
        await colony.wait_idle()
    service.errors.clear()
    async with simulate(tmp_path / "c.db") as colony:
        await getattr(colony, act)(first)
        await service.start(colony)
        await colony.wait_idle()
        assert service.done == ([0, 1] if act == "retry" else [1])


class Fetch(Message):
    load: bytes = b""


class Client(Cell):
    port: int = 0

    tunable = ("port",)

    @handler
    async def fetch(self, _: Fetch, ctx: Context[None]) -> None:
        if not self.port:
            raise Retry(after=HOUR)


@pytest.mark.parametrize(("count", "size"), [(2, 0), (20, 200_000), (2, 3 << 20)])
@pytest.mark.parametrize("restart", [False, True])
async def test_a_tune_overtakes_the_failing_message_that_it_fixes(
    tmp_path, count, size, restart, autojump_clock
):
    async def cure(colony):
        await colony.wait_idle()
        await colony.tell("/client", Tune({"port": 80}))
        await colony.wait_idle()
        await colony.flush()
        assert ((await colony.ledger.totals()).waiting, await codes(colony)) == (0, [])

    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/client", Client())
        for _ in range(count):
            await colony.tell("/client", Fetch(bytes(size)))
        await (colony.wait_idle() if restart else cure(colony))
    if restart:
        async with simulate(tmp_path / "c.db", cells=[Client]) as colony:
            await cure(colony)
