import time
import tracemalloc
from pathlib import Path

import pytest

from cells.agent.messages import TurnEnded
from cells.agent.watchdog.cell import AgentWatchdog
from cells.selftests.clock import Clock
from tests.cells.agent.rig import DAY, HOUR, MINUTE, alone, received


class SlowBuilds(Clock):
    """Each line of a file puts it a minute ahead, so a command that adds one has taken a minute."""

    def __init__(self, file: Path) -> None:
        super().__init__(time.time())
        self.file = file
        file.touch()

    def __call__(self) -> float:
        self.now += MINUTE * len(self.file.read_text().splitlines())
        self.file.write_text("")
        return self.now


def append(file: Path, text: str) -> None:
    with file.open("a") as opened:
        opened.write(text)


def rotate(log: Path) -> None:
    log.rename(log.with_suffix(".1"))
    log.touch()


@pytest.fixture
def clock() -> Clock:
    return Clock(time.time())


@pytest.fixture
def log(tmp_path: Path) -> Path:
    (tmp_path / "log").write_text("the agent's last words\n")
    return tmp_path / "log"


def terminal(log: Path) -> dict[str, object]:
    return {"log": log, "command": ["tee", "-a", log]}


def wakes(log: Path) -> int:
    return log.read_text().count("\n[end of wake ")


async def test_a_dead_agent_gets_two_wakes_though_each_takes_a_minute_to_build(
    tmp_path: Path, log: Path
) -> None:
    clock = SlowBuilds(tmp_path / "builds")
    began, build = clock(), ["sh", "-c", 'echo >> "$0"; echo built', clock.file]
    async with alone("stop-gap", terminal(log) | {"build": build}, clock) as colony:
        await clock.advance(colony, 4 * HOUR)
        [flag] = await received(colony, "Flag")
    assert wakes(log) == 2
    assert (flag["severity"], flag["floor"]) == ("critical", "alert")
    assert flag["came"] - began == pytest.approx(3 * 15 * MINUTE + 2 * MINUTE)


async def test_a_cell_is_woken_after_15_minutes_and_given_up_after_two_wakes(clock: Clock) -> None:
    began = clock()
    async with alone("stop-gap", {}, clock) as colony:
        await clock.advance(colony, 30 * DAY)
        assert [wake["came"] - began for wake in await received(colony, "Wake")] == [15 * MINUTE, 30 * MINUTE]
        assert len(await received(colony, "Flag")) == 1
        await colony.tell("/it", TurnEnded())
        assert len(await received(colony, "Recovered")) == 1
        await clock.advance(colony, 16 * MINUTE)
        assert len(await received(colony, "Wake")) == 3


async def test_an_answer_between_two_silences_starts_the_count_again(clock: Clock) -> None:
    async with alone("stop-gap", {}, clock) as colony:
        for _ in range(5):
            await clock.advance(colony, 31 * MINUTE)
            await colony.tell("/it", TurnEnded())
        assert len(await received(colony, "Wake")) == 10
        assert await received(colony, "Flag") == []


@pytest.mark.parametrize(("sleep", "woken"), [(5 * HOUR, 5 * HOUR), (900 * DAY, 2 * DAY), (-HOUR, 0)])
async def test_an_agent_that_scheduled_a_wake_is_left_until_it_misses_it(
    clock: Clock, sleep: int, woken: int
) -> None:
    began = clock()
    async with alone("stop-gap", {}, clock) as colony:
        await colony.tell("/it", TurnEnded(began + sleep))
        await clock.advance(colony, 3 * DAY)
        assert (await received(colony, "Wake"))[0]["came"] - began == woken + 15 * MINUTE


async def test_the_count_survives_restarts_and_downtime_is_not_held_against_the_agent(
    tmp_path: Path, clock: Clock
) -> None:
    async with alone("stop-gap", {}, clock, tmp_path / "db") as colony:
        await clock.advance(colony, 31 * MINUTE)
    clock.now += DAY
    async with alone("stop-gap", {}, clock, tmp_path / "db") as colony:
        assert await received(colony, "Flag") == []
        await clock.advance(colony, HOUR)
    async with alone("stop-gap", {}, clock, tmp_path / "db") as colony:
        await clock.advance(colony, DAY)
        assert (len(await received(colony, "Wake")), len(await received(colony, "Flag"))) == (2, 1)


@pytest.mark.parametrize(
    ("delay", "output", "alive"),
    [
        (30, "\x1b[1massistant\x1b[0m: on it\r\n", True),
        (10, "assistant: on it\n", True),
        (10, "error: credit exhausted\n", False),
        (30, "error: credit exhausted\n", False),
        (300, "assistant: ...\n[end of wake 2]\n", False),
    ],
)
async def test_only_the_agents_own_output_after_the_echo_answers(
    clock: Clock, log: Path, delay: int, output: str, alive: bool
) -> None:
    async with alone("stop-gap", terminal(log) | {"answer": "^assistant"}, clock) as colony:
        await clock.advance(colony, 30 * MINUTE + delay)
        append(log, output)
        await clock.advance(colony, 15 * MINUTE)
        assert bool(await received(colony, "Flag")) != alive


@pytest.mark.parametrize(
    ("reaction", "answer", "alive"),
    [
        ("cat; echo assistant: on it", "assistant", True),
        ("cat >/dev/null; echo assistant: on it", "assistant", True),
        ("fold -w 7", "as", False),
        ("head -n -1", "assistant", False),
        ('cat; echo I read $(tr 0-9 a-j <"$0" | cksum | tr 0-9 a-j)', "", True),
        ('cat; echo "[$$] Type your message"', "", False),
        ('cat; echo API Error: no credit, request $(cksum <"$0" | tr 0-9 a-j)', "", False),
        ('tee -a "$0" | sed \'s/ .*//; s/.*/sh: &: not found/\' >"$0.out"; cat "$0.out"', "", False),
    ],
)
async def test_an_immediate_answer_is_told_from_an_echo_and_from_a_dead_agents_reaction(
    clock: Clock, log: Path, reaction: str, answer: str, alive: bool
) -> None:
    append(log, "assistant: the wake quotes this line\n")
    command = ["sh", "-c", f'({reaction}) >>"$0"', log]
    async with alone("stop-gap", {"log": log, "command": command, "answer": answer}, clock) as colony:
        await clock.advance(colony, 2 * HOUR)
        assert bool(await received(colony, "Flag")) != alive


async def test_the_alert_quotes_the_agents_last_output_without_its_secrets(clock: Clock, log: Path) -> None:
    async with alone("stop-gap", terminal(log) | {"answer": "^assistant"}, clock) as colony:
        await clock.advance(colony, 20 * MINUTE)
        append(log, "\x1b[31mlogin failed, password=hunter22\x1b[0m\n$ \n")
        await clock.advance(colony, HOUR)
        [flag] = await received(colony, "Flag")
    assert [quote["text"] for quote in flag["quotes"]] == [
        "the agent's last words",
        "login failed, password=[redacted]",
    ]


async def test_rotating_the_log_is_no_sign_of_life_but_writing_to_the_new_one_is(
    clock: Clock, log: Path
) -> None:
    async with alone("stop-gap", terminal(log), clock) as colony:
        await clock.advance(colony, 40 * MINUTE)
        rotate(log)
        await clock.advance(colony, 10 * MINUTE)
        assert (len(await received(colony, "Flag")), await received(colony, "Recovered")) == (1, [])
        append(log, "back\n")
        await clock.advance(colony, MINUTE)
        assert len(await received(colony, "Recovered")) == 1


async def test_an_outside_agent_schedules_its_wake_in_a_file(tmp_path: Path, clock: Clock, log: Path) -> None:
    (promise := tmp_path / "next").write_text(f"\ufeff{clock() + HOUR:.0f}\r\n")
    async with alone("stop-gap", terminal(log) | {"next_wake": promise}, clock) as colony:
        await clock.advance(colony, 74 * MINUTE)
        assert wakes(log) == 0
        promise.write_text("after lunch")
        await clock.advance(colony, 2 * MINUTE)
        assert wakes(log) == 1
        assert "'after lunch' is no time" in (await received(colony, "Flag"))[0]["summary"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["sh", "-c", "echo working"], None),
        (["cat"], "has not answered"),
        (["sh", "-c", "echo half; echo no credit >&2; exit 3"], "status 3: no credit"),
        (["no-such-agent"], "cannot run no-such-agent"),
    ],
)
async def test_without_a_log_a_successful_command_counts_as_an_answer(
    clock: Clock, command: list[str], cause: str | None
) -> None:
    async with alone("stop-gap", {"command": command}, clock) as colony:
        await clock.advance(colony, 2 * HOUR)
        flags = await received(colony, "Flag")
    assert [cause in flag["summary"] for flag in flags] == ([True] if cause else [])


async def test_a_missing_log_is_blind_and_the_wake_still_goes(tmp_path: Path, clock: Clock) -> None:
    async with alone("stop-gap", {"log": tmp_path / "gone", "build": ["false"]}, clock) as colony:
        await clock.advance(colony, 16 * MINUTE)
        assert "BLIND" in (await received(colony, "Flag"))[0]["summary"]
        [wake] = await received(colony, "Wake")
    assert "log could not be read" in wake["text"] and "could not be built" in wake["text"]


async def test_a_wake_is_small_however_large_the_log_and_the_commitments_are(
    tmp_path: Path, clock: Clock, log: Path
) -> None:
    with log.open("r+b") as sparse:
        sparse.seek(2 << 30)
        sparse.write(b"\npassword=hunter22\nthe very last line\n")
    (promises := tmp_path / "commitments.md").write_text(
        "".join(f"- Promise {n} \u00e9\n  {'detail ' * 180}\n" for n in range(1000))
    )
    assert promises.stat().st_size > 1_250_000
    async with alone(
        "stop-gap", {"log": log, "commitments": promises, "build": ["seq", "100000"]}, clock
    ) as colony:
        tracemalloc.start()
        await clock.advance(colony, 16 * MINUTE)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        text = (await received(colony, "Wake"))[0]["text"]
    assert len(text.encode()) < 8000 and peak < 2 << 20
    assert "the very last line" in text and "hunter22" not in text and "detail" not in text
    assert f"Left out: {1000 - text.count('- Promise')} commitments" in text
    assert "Left out: the rest of its 588,895 bytes" in text and "last changed 15 minutes ago" in text


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"after": "15"}, "after: '15' is no duration"),
        ({"answer": "("}, "regular"),
        ({"log": "x", "echo": "1h"}, "echo"),
    ],
)
def test_bad_params_are_named(params: dict[str, str], cause: str) -> None:
    with pytest.raises(ValueError, match=cause):
        AgentWatchdog(**params)
