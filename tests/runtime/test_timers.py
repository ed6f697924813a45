import anyio
import pytest

from colony import Cell, Context, Message, Retry, Started, handler, open_colony
from colony.testing import simulate
from tests.runtime.rig import codes


class Poll(Message):
    pass


class Stop(Message):
    pass


def poller(on_poll):
    class Poller(Cell):
        every: float = 10

        @handler
        async def start(self, _: Started, ctx: Context[None]) -> None:
            ctx.schedule(Poll(), every=self.every)

        @handler
        async def _poll(self, _: Poll, ctx: Context[None]) -> None:
            on_poll(ctx)

        @handler
        async def stop(self, _: Stop, ctx: Context[None]) -> None:
            ctx.unschedule("Poll")

    return Poller


async def test_a_failed_turn_does_not_end_a_series_and_unschedule_does(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/poller", poller(lambda _: 1 / 0)())
        await anyio.sleep(45)
        await colony.tell("/poller", Stop())
        await anyio.sleep(100)
        assert (await codes(colony), colony.next_due) == (["handler_failed"] * 4, None)


async def test_a_series_does_not_pile_up_behind_an_outage_or_a_restart(tmp_path, autojump_clock):
    polls = []

    def poll(_):
        if anyio.current_time() < 500:
            raise Retry(after=101)
        polls.append(round(anyio.current_time()))

    for seconds in 255, 280:
        async with simulate(tmp_path / "c.db") as colony:
            await colony.spawn("/poller", poller(poll)())
            await anyio.sleep(seconds)
    assert polls == [515, 520, 530]


async def test_a_restart_keeps_the_phase_and_makes_up_for_one_missed_time(tmp_path, autojump_clock):
    polls = []
    cls = poller(lambda _: polls.append(round(anyio.current_time())))
    for up, down in (7, 0), (7, 0), (7, 44), (7, 0):
        async with simulate(tmp_path / "c.db") as colony:
            await colony.spawn("/poller", cls())
            await anyio.sleep(up)
        await anyio.sleep(down)
    assert polls == [10, 20, 65, 70]


@pytest.mark.parametrize("jumps", [(86400, 0), (-86400, 0), (-86400,), (1e9, -1e8, 0)])
@pytest.mark.parametrize("restart", [False, True])
async def test_a_series_goes_on_whatever_the_clock_does(tmp_path, jumps, restart):
    offset, polled = 0, anyio.Semaphore(0)
    cell = poller(lambda _: polled.release())(every=0.005)

    async def run(*offsets):
        nonlocal offset
        async with open_colony(tmp_path / "c.db", clock=lambda: 1e9 + offset + elapsed()) as colony:
            await colony.spawn("/poller", cell)
            for offset in offsets:  # noqa: B007
                for _ in range(polled.value + 3):
                    await polled.acquire()

    def elapsed(began=anyio.current_time()):  # noqa: B008
        return anyio.current_time() - began

    with anyio.fail_after(30):
        for offset in (0, *jumps) if restart else (0,):
            await (run(offset) if restart else run(0, *jumps))
