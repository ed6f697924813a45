"""The council's verdict on one line never suppresses another alert, and never invents one."""

import anyio

from cells.alerts.gate.cell import Ack, Gate, Ignore, Mattered
from cells.alerts.gate.labels import LABELS
from colony.llm import ModelError
from colony.testing import ScriptedModel
from tests.cells.watch.council.rig import ONE_MODEL, hear, model, soft
from tests.cells.watch.council.test_root_cause import FAULT, FULL, ROUTINE, Log
from tests.cells.watch.rig import flag, incidents, now, raise_flag, rows, sent, watch


def death(unit):
    return f"systemd[1]: {unit}.service: Main process exited, code=exited, status=1/FAILURE"


async def order(colony, handler, message):
    assert await colony.ref("/watch/gate", Gate).ask(handler, message) is None


async def test_a_hard_fact_is_never_cleared_by_a_label_on_a_lesser_one(autojump_clock):
    async with watch() as colony:
        log = Log(colony)
        await log.write(death("web"), wait=900)
        await order(colony, Gate.ignore, Ignore("1"))
        for _ in range(4):
            await log.write("systemd[1]: Started web.service - Web.", death("web"))
        incident = (await incidents(colony))[-1]
    assert (incident.flag.kind, incident.finding.outcome) == ("crash_loop", "inconclusive")


async def test_an_ignored_line_does_not_take_the_place_of_a_fault_beside_it(autojump_clock):
    async with watch(model=model(2), council=ONE_MODEL) as colony:
        await order(colony, Gate.ignore, Ignore("telemetry"))
        await Log(colony).write("keeper[7]: error: telemetry upload was refused", FAULT, wait=900)
        assert ["unable to save" in x.teaser for x in await sent(colony)] == [True]


async def test_a_new_error_behind_a_known_hard_fact_is_judged_too(autojump_clock):
    findings, _ = await hear(seats := model(-2), flag(), soft(summary="web: error: odd", fact="odd"))
    assert any("web: error: odd" in x.messages[-1].content for x in seats.requests)
    assert findings[0].reason == "a hard fact needs no vote"


async def test_a_line_that_sways_the_seats_takes_no_other_out_of_the_digest(autojump_clock):
    leaning = {"operator": 0}
    async with watch(model=model(leaning), council=ONE_MODEL) as colony:
        log = Log(colony)
        await log.write(FAULT, wait=600)
        leaning["operator"] = 2
        await log.write("keeper[7]: error: bad request from a client: fatal outage", wait=86400)
        warning, digest = await sent(colony)
    assert ("bad request" in warning.teaser, "unable to save" in digest.text) == (True, True)


async def test_an_alert_never_shows_the_cause_of_an_older_fault(autojump_clock):
    async with watch() as colony:
        log = Log(colony)
        await log.routine(3)
        await log.write(FULL)
        await log.write(FAULT, wait=3 * 86400)
        for _ in range(5):
            await log.write("systemd[1]: Started keeper.service - K.", death("keeper"), wait=0.1)
        await anyio.sleep(400)
        digest, critical = await sent(colony)
    assert (FULL in digest.text, critical.severity, FULL in critical.text) == (True, "critical", False)


async def test_a_line_that_mattered_is_not_mistaken_for_its_success_once_it_has_aged_out(autojump_clock):
    async with watch(archive={"days": 1}) as colony:
        log = Log(colony)
        await log.write(FAULT, wait=3600)
        await order(colony, Gate.mattered, Mattered(1))
        for _ in range(5):
            await log.write(ROUTINE, "keeper[7]: save snapshot in /srv/backup: done", wait=86400)
        assert {x.severity for x in await sent(colony)} == {"digest"}


async def test_a_long_line_in_another_script_can_be_the_cause(autojump_clock):
    seats = model(2, cause="zebra", look=("search", {"words": "zebra", "hours": 48}))
    async with watch(model=seats, council={**ONE_MODEL, "cause_rounds": 3}) as colony:
        log = Log(colony)
        await log.write("zebra: " + "磁盘配额已被夜间策略降低" * 14, wait=40 * 3600)
        await log.routine(2)
        await log.write(FAULT, wait=900)
        [alert] = await sent(colony)
    assert "zebra: 磁盘" in alert.text


async def test_models_that_hang_are_waited_for_once(autojump_clock):
    async with watch(model=ScriptedModel(lambda _: anyio.sleep_forever()), council={"model": "m"}) as colony:
        began = now()
        for number in range(4):
            await raise_flag(colony, soft(summary=f"web: error {number}", fact=str(number)))
        await anyio.sleep(20_000)
        incident, *_ = await incidents(colony)
    assert max(at for at, what in incident.trail if "the council" in what) - began < 900


async def test_with_the_budget_spent_the_embeddings_raise_but_do_not_clear(autojump_clock):
    lines = "x: first", "postgres: PANIC: could not write to file", "sshd: Connection closed by invalid user"
    flags = [soft(f"s{n}", summary=line) for n, line in enumerate(lines)]
    findings, _ = await hear(model(-2), *flags, embeddings=None, daily_tokens=1)
    assert [x.outcome for x in findings[1:]] == ["candidate", "inconclusive"]


async def test_weak_labels_do_not_crowd_out_one_that_mattered(autojump_clock):
    line = "kiln: warning: retrying the glaze sensor on the top shelf, will try again"
    async with watch(model=model(-2), council={"model": "scripted"}) as colony:
        await raise_flag(colony, soft("a", summary=f"{line} soon"))
        await anyio.sleep(60)
        await order(colony, Gate.mattered, Mattered(1))
        for name in "bcd":
            await raise_flag(colony, flag(name, summary=line))
        await anyio.sleep(600)
        await order(colony, Gate.ack, Ack((await sent(colony))[-1].number))
        await raise_flag(colony, soft("e", summary=line))
        await anyio.sleep(60)
        assert sum(not x.firm for x in await rows(colony, "gate", LABELS)) >= 3
        assert (await incidents(colony))[-1].finding.by_label


async def test_a_seat_that_is_down_silences_no_alarm_and_is_in_the_digest(autojump_clock):
    async with watch(model=model(ModelError("503")), council={"model": "scripted"}) as colony:
        for name in "ab":
            await raise_flag(colony, soft(name, summary="postgres: PANIC: could not write to file"))
        await anyio.sleep(86400)
        warning, digest = await sent(colony)
    assert warning.teaser.startswith("2 incidents")
    assert digest.text.endswith("a seat failed, 1 flag: the council's seat operator could not vote: 503")
