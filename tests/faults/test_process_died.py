"""A message that kills the process is found, and no other is blamed."""

import os
import signal
import subprocess
import sys

import anyio
import pytest

from colony import Cell, Context, Message, Started, handler
from colony.testing import Crash, simulate
from tests.faults import killer
from tests.specimens import Add, Counter, Note

MOST_BOOTS = 12


class Later(Message):
    text: str


class Unreadable(Message):
    def __post_init__(self):
        if os.environ.get("READING_KILLS"):
            raise Crash


class Fragile(Cell):
    @handler
    async def unreadable(self, _: Unreadable) -> None:
        pass

    @handler
    async def note(self, note: Note, ctx: Context[None]) -> None:
        first, _, rest = note.text.partition(" ")
        await anyio.sleep(0.01)
        match first:
            case "kill":
                raise Crash
            case "step":
                await ctx.step("kill", crash)
            case "fail" if ctx.attempt == 1:
                raise OSError("down")
            case "fail":
                raise Crash
            case "ask":
                await ctx.ask("/callee", Fragile.note, Note(rest))
            case "then":
                await ctx.ask("/counter", Counter.add, Add(0))
                raise Crash
            case "timer":
                ctx.schedule(Later("kill"), after=1)
            case "steps":
                for _ in range(10):
                    await ctx.step("work", anyio.sleep, 1)
                ctx.tell("/counter", Add())
            case "after":
                await ctx.step(f"at {ctx.now()}" if rest == "new" else rest, int)
                raise Crash
            case "slow":
                await anyio.sleep(30)
            case "healthy":
                ctx.tell("/counter", Add())

    @handler
    async def _later(self, _: Later) -> None:
        raise Crash


class DiesAtBirth(Cell):
    @handler
    async def started(self, _: Started) -> None:
        raise Crash


def crash():
    raise Crash


CELLS = Fragile, Counter, DiesAtBirth


async def prepare(path, mail, order=("/caller", "/callee")):
    """Leave the mail on disk, with none of it handled."""
    with pytest.raises(Crash):
        async with simulate(path) as colony:
            await colony.spawn("/counter", Counter())
            for cell in *order, "/bystander":
                await colony.spawn(cell, Fragile())
            for cell, text in mail:
                await colony.tell(cell, Note(text))
            await colony.flush()
            raise Crash


async def boot_until_it_lives(path):
    """Return the count, and the messages that were blamed."""
    for _ in range(MOST_BOOTS):
        try:
            async with simulate(path, cells=CELLS) as colony:
                await anyio.sleep(200)
                count = await colony.ref("/counter", Counter).ask(Counter.add, Add(0))
                assert not (await colony.ledger.totals()).waiting or "birth" in path.name
                dead = await colony.ledger.dead_letters(code="process_died")
                return count, [(x.envelope.target, x.body.get("text")) for x in dead]
        except Crash:
            await anyio.sleep(1)
    raise AssertionError("the colony never got through a boot")


@pytest.mark.parametrize("order", [("/caller", "/callee"), ("/callee", "/caller")])
@pytest.mark.parametrize(
    ("text", "guilty"),
    [
        ("kill", ("/caller", "kill")),
        ("step", ("/caller", "step")),
        ("fail", ("/caller", "fail")),
        ("then", ("/caller", "then")),
        ("after old", ("/caller", "after old")),
        ("after new", ("/caller", "after new")),
        ("timer", ("/caller", "kill")),
        ("ask kill", ("/callee", "kill")),
    ],
)
@pytest.mark.parametrize("beside", [[], [("/bystander", "slow")]], ids=["alone", "beside a slow turn"])
async def test_only_the_message_that_kills_is_blamed(tmp_path, text, guilty, order, beside, autojump_clock):
    healthy = [("/caller", "healthy")] * 3
    await prepare(tmp_path / "c.db", [*beside, *healthy, ("/caller", text), *healthy], order)
    assert await boot_until_it_lives(tmp_path / "c.db") == (6, [guilty])


async def test_a_cell_that_kills_when_started_is_left_dormant(tmp_path, autojump_clock):
    await prepare(path := tmp_path / "birth.db", [("/caller", "healthy"), ("/bystander", "slow")])
    with pytest.raises(Crash):
        async with simulate(path, cells=CELLS) as colony:
            await colony.spawn("/infant", DiesAtBirth())
            await anyio.sleep(1)
    assert await boot_until_it_lives(path) == (1, [("/infant", None)])


async def test_healthy_mail_outlives_any_number_of_kills_from_outside(tmp_path, autojump_clock):
    mail = [(cell, "healthy") for cell in ("/caller", "/callee", "/bystander") for _ in range(20)]
    await prepare(tmp_path / "c.db", mail)
    for kill in range(20):
        with pytest.raises(Crash):
            async with simulate(tmp_path / "c.db", cells=CELLS):
                await anyio.sleep(0.005 if kill < 3 else 0.015)
                raise Crash
    assert await boot_until_it_lives(tmp_path / "c.db") == (60, [])


async def test_after_an_unexplained_death_two_more_deaths_blame_no_message(tmp_path, autojump_clock):
    await prepare(tmp_path / "c.db", [("/caller", "healthy")] * 5)
    # The first message is killed alone and then handled. The second is then killed alone three times.
    for seconds in *[0.005] * 3, 0.015, 0.005, 0.005:
        with pytest.raises(Crash):
            async with simulate(tmp_path / "c.db", cells=CELLS):
                await anyio.sleep(seconds)
                raise Crash
    assert await boot_until_it_lives(tmp_path / "c.db") == (5, [])


async def test_a_long_turn_that_gets_further_between_kills_is_not_blamed(tmp_path, autojump_clock):
    await prepare(tmp_path / "c.db", [("/caller", "steps")])
    for _ in range(8):
        with pytest.raises(Crash):
            async with simulate(tmp_path / "c.db", cells=CELLS):
                await anyio.sleep(1.5)
                raise Crash
    assert await boot_until_it_lives(tmp_path / "c.db") == (1, [])


async def test_a_message_that_kills_as_it_is_decoded_is_blamed(tmp_path, monkeypatch, autojump_clock):
    await prepare(tmp_path / "c.db", [("/caller", "healthy"), ("/bystander", "healthy")])
    with pytest.raises(Crash):
        async with simulate(tmp_path / "c.db", cells=CELLS) as colony:
            await colony.tell("/caller", Unreadable())
            await colony.flush()
            raise Crash
    monkeypatch.setenv("READING_KILLS", "1")
    assert await boot_until_it_lives(tmp_path / "c.db") == (2, [("/caller", None)])


@pytest.mark.parametrize(("how", "status"), [("exit", 9), ("thread", -signal.SIGKILL)])
def test_a_real_process_gets_past_the_message_that_kills_it(tmp_path, how, status):
    command = [sys.executable, killer.__file__, tmp_path / "c.db", how]
    for _ in range(MOST_BOOTS):
        child = subprocess.run(command, capture_output=True, text=True, timeout=60)
        if child.returncode != status:
            break
    assert (child.returncode, child.stdout.strip()) == (0, f"4 process_died {how}"), child.stderr
