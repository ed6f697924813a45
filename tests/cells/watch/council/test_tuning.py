import gzip
import random
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

from cells.alerts.gate.cell import Ack, Gate, Ignore, Mattered
from cells.alerts.gate.council_scores import Corrected
from cells.alerts.messages import Recovered
from cells.watch.council.cause_queue import FLAG_POLL_INTERVAL
from colony.llm import ModelError
from colony.testing import ScriptedModel, run, simulate
from tests.cells.council.conftest import own_cache  # noqa: F401
from tests.cells.council.rig import seat_of
from tests.cells.tuner import ModelsByName, Tuner, scores, tune, with_tuner
from tests.cells.watch.council.released import ROOT
from tests.cells.watch.council.rig import ONE_MODEL, asked, model, soft
from tests.cells.watch.council.test_root_cause import FAULT, FULL, Log
from tests.cells.watch.rig import flag, incidents, now, raise_flag, root, sent

COUNCIL = "/watch/council"
WORDS = {"reason": "The backup volume was full.", "next": "See what fills /srv/backup."}
EXTREMES = {
    "cause_model": ["", "scripted", "slow", "hangs", "fails"],
    "cause_rounds": [1, 4],
    "cause_tokens": [1, 10**9],
    "cause_think": [0, 512],
}


@asynccontextmanager
async def tuned_watch(models, **council):
    watch = root(council=ONE_MODEL | council, gate={"daily_cap": 100})
    document = with_tuner({"cells": {"watch": watch}}, "watch/council")
    async with simulate(root=document, cells=[Tuner], model=models) as colony:
        yield colony
        await colony.flush()
        assert await colony.ledger.dead_letters() == []


async def order(colony, handler, message):
    return await colony.ref("/watch/gate", Gate).ask(handler, message)


async def full_disk(colony, wait=600):
    log = Log(colony)
    await log.routine(3)
    await log.write(FULL)
    await log.write(FAULT, wait=wait)


async def a_bad_day(seed, daily_time, tuning):
    """Return the alerts and the verdicts."""
    events, moves, verdicts = random.Random(seed), random.Random(-seed), {"operator": 0}

    async def keep_tuning():
        while True:
            await anyio.sleep(moves.expovariate(1 / 40))
            await tune(colony, COUNCIL, **{name: moves.choice(values) for name, values in EXTREMES.items()})

    models = ModelsByName(
        model(verdicts, seconds=3),
        slow=model(seconds=50, look=("gauges", {})),
        hangs=ScriptedModel(lambda _: anyio.sleep_forever()),
        fails=ScriptedModel(lambda _: ModelError("503")),
    )
    async with tuned_watch(models, daily_time=daily_time, time="30s") as colony:
        await Log(colony).write(FULL)
        async with anyio.create_task_group() as tasks:
            if tuning:
                await tune(colony, COUNCIL, cause_model=("slow", "hangs", "fails")[seed % 3])
                tasks.start_soon(keep_tuning)
            for number in range(28):
                name, verdicts["operator"] = f"s{events.randrange(12)}", events.choice([2, 2, -2])
                message = events.choices(
                    [
                        soft(name, summary=f"{name}: error {number} in /srv/backup", fact=str(number)),
                        flag(name, events.choice(["warning", "critical"])),
                        Recovered(f"box/{name}", now(), "it is back"),
                    ],
                    [7, 2, 1],
                )[0]
                for cell in "gate", "council":
                    await colony.tell(f"/watch/{cell}", message)
                await anyio.sleep(events.choice([8.3, 8.3, 21.7, 190.1]))
            tasks.cancel_scope.cancel()
        await anyio.sleep(86400)
        trails = [(x.number, what, at) for x in await incidents(colony) for at, what in x.trail]
        return await sent(colony), [x for x in trails if x[1].startswith("the council")]


@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.parametrize(("daily_time", "runs_out"), [("32s", True), ("1d", False)])
def test_no_value_of_a_tunable_changes_which_alerts_are_sent_or_delays_one_by_over_a_second(
    seed, daily_time, runs_out
):
    (usual, verdicts), (tuned, tuned_verdicts) = (run(a_bad_day, seed, daily_time, x) for x in (False, True))
    assert ("candidate (1 trouble" in repr(verdicts), "budget is spent" in repr(verdicts)) == (True, runs_out)
    assert [x[:2] for x in tuned_verdicts] == [x[:2] for x in verdicts]
    assert all(y[2] - x[2] <= FLAG_POLL_INTERVAL for x, y in zip(verdicts, tuned_verdicts, strict=True))
    assert [(x.severity, x.teaser, x.keys) for x in tuned] == [(x.severity, x.teaser, x.keys) for x in usual]
    assert all(after.at - before.at <= FLAG_POLL_INTERVAL for before, after in zip(usual, tuned, strict=True))


async def test_a_search_for_a_cause_gives_way_to_a_flag_and_is_made_later(autojump_clock):
    thorough = model(cause="100% full", said=WORDS, seconds=40)
    async with tuned_watch(ModelsByName(model(2), thorough=thorough), cause_model="thorough") as colony:
        await full_disk(colony, wait=20.5)
        came = now()
        await raise_flag(colony, soft())
        await anyio.sleep(900)
        *_, backup, web = await incidents(colony)
        charged = sum(
            tokens for tokens, _ in (await colony.ledger.key(COUNCIL, "")).state["cause_spent"].values()
        )
        used = await colony.ledger.stats(COUNCIL)
    assert 0 < charged <= used.models["thorough"].prompt_tokens + used.models["thorough"].output_tokens
    assert web.finding.judged_at - came <= 2 + FLAG_POLL_INTERVAL
    assert backup.finding.investigation.sat_at > came
    assert backup.finding.investigation.explanation == WORDS["reason"]


async def test_a_seat_that_judges_is_not_shown_a_cause(autojump_clock):
    leaning = {"operator": 2}
    seats = model(leaning, cause="100% full", look=("past_incidents", {"words": "snapshot"}))
    async with tuned_watch(ModelsByName(seats)) as colony:
        await full_disk(colony)
        leaning["operator"] = 0
        await raise_flag(colony, soft())
        await anyio.sleep(600)
    last = repr([x for x in asked(seats) if "trouble" in x.options][-1].messages)
    assert ("incident 1" in last, "likely cause" in last) == (True, False)


async def test_the_tunables_reach_the_search_for_a_cause_and_not_the_verdict(autojump_clock):
    judge, other = model(2), model(cause="100% full", said=WORDS)
    async with tuned_watch(ModelsByName(judge, other=other)) as colony:
        await tune(colony, COUNCIL, cause_model="other", cause_think=100)
        await full_disk(colony)
        assert WORDS["reason"] in (await sent(colony))[0].text
        assert await scores(colony, COUNCIL) == {"explained": (1, 1)}
        await tune(colony, COUNCIL, cause_tokens=1)
        await Log(colony).write(FAULT.replace("keeper", "saver").replace("save", "write a"), wait=600)
        assert await scores(colony, COUNCIL) == {"explained": (2, 0.5)}
    assert {("trouble" in x.options, x.think) for x in asked(judge)} == {(True, False)}
    assert {("trouble" in x.options, x.think) for x in asked(other) if x.options} == {(False, 100)}


async def test_a_trials_tunes_repeat_no_exam_and_keep_the_patrols_time(autojump_clock):
    judge, other = model(2), model()
    async with tuned_watch(ModelsByName(judge, other=other)) as colony:
        for block in range(24):
            await tune(colony, COUNCIL, cause_model="other" * (block % 2))
            await raise_flag(colony, soft(f"s{block}"))
            await anyio.sleep(3500)
        await anyio.sleep(2500)
        await colony.flush()
        assert (await colony.ledger.stats("/watch/archive", since=now() - 2000)).turns
    for each in judge, other:
        assert sum(seat_of(x) == "exam" for x in each.requests) == 48 + 24


async def test_a_watch_that_was_the_whole_document_keeps_its_incidents_when_it_is_wired(
    tmp_path, autojump_clock
):
    async with simulate(tmp_path / "db", root=root()) as colony:
        await raise_flag(colony, flag())
    document = with_tuner({"cells": {"watch": root()}}, "watch/council")
    async with simulate(tmp_path / "db", root=document, cells=[Tuner]) as colony:
        assert (await tune(colony, COUNCIL, cause_rounds=1))["cause_rounds"] == 2
        assert len(await incidents(colony)) == 1


async def test_a_released_watch_can_be_wired_to_a_tuner(tmp_path, autojump_clock):
    released = gzip.decompress(Path(__file__).with_name("released.db.gz").read_bytes())
    (db := tmp_path / "db").write_bytes(released)
    async with simulate(db, root=with_tuner(ROOT, "watch/council"), cells=[Tuner], model=model()) as colony:
        assert (await tune(colony, COUNCIL, cause_model="scripted"))["cause_model"] == ""
        await anyio.sleep(3600)
        assert [x.finding.outcome for x in await incidents(colony)] == ["candidate"] * 3


@pytest.mark.parametrize(
    ("leaning", "handler", "message", "agreed"),
    [
        (2, Gate.ack, Ack(1), 1),
        (2, Gate.mattered, Mattered(1), 1),
        (2, Gate.ignore, Ignore("1"), 0),
        (-2, Gate.mattered, Mattered(1), 0),
        (-2, Gate.ignore, Ignore("1"), 1),
        (0, Gate.mattered, Mattered(1), 0),
    ],
)
async def test_a_label_scores_the_verdict_once_and_for_its_time(
    leaning, handler, message, agreed, autojump_clock
):
    async with tuned_watch(ModelsByName(model(leaning))) as colony:
        await raise_flag(colony, soft())
        await anyio.sleep(3600)
        for _ in range(2):
            assert await order(colony, handler, message) is None
        assert await scores(colony, COUNCIL, until=now() - 3000) == {"agreed": (1, agreed)}
        assert await scores(colony, COUNCIL, since=now() - 3000) == {}


async def test_a_hard_fact_and_a_score_from_outside_the_gate_are_no_samples(autojump_clock):
    async with tuned_watch(ModelsByName(model())) as colony:
        await raise_flag(colony, flag())
        await anyio.sleep(600)
        await order(colony, Gate.mattered, Mattered(1))
        await colony.tell(COUNCIL, Corrected("agreed", True, now()))
        assert await scores(colony, COUNCIL) == {}


@pytest.mark.parametrize(("rating", "value"), [("right", 1), ("wrong", 0)])
async def test_the_owner_rates_a_cause_once(rating, value, autojump_clock):
    async with tuned_watch(ModelsByName(model(2, cause="100% full"))) as colony:
        await full_disk(colony, wait=3600)
        for each in None, rating, "right":
            assert await order(colony, Gate.ack, Ack(1, each)) is None
        assert (await scores(colony, COUNCIL, until=now() - 3000))["cause_right"] == (1, value)


async def test_a_rating_with_no_one_cause_to_rate_is_refused_and_acknowledges_nothing(autojump_clock):
    async with tuned_watch(ModelsByName(model())) as colony:
        for name in "ab":
            await colony.tell("/watch/gate", flag(name))
        await anyio.sleep(600)
        assert "has not looked for the cause" in await order(colony, Gate.ack, Ack(1, "wrong"))
        assert "rate the cause of one incident" in await order(colony, Gate.ack, Ack(3, "wrong"))
        assert not any(x.acked for x in await incidents(colony))
