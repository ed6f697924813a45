import anyio
import pytest

from cells.alerts.gate.cell import Gate, Mattered, Show
from cells.alerts.messages import Readings, SourceReading
from cells.watch.messages import Lines
from colony.testing import EPOCH
from tests.cells.watch.council.rig import ONE_MODEL, asked, model
from tests.cells.watch.rig import incidents, now, sent, stamped, watch

FULL = "storaged: volume /srv/backup is 100% full"
FAULT = "keeper[7]: error: unable to save snapshot in /srv/backup: write failed"
HINT = "zebra: quota lowered by the nightly policy"
ROUTINE = "CRON[1]: session opened for user root"


class Log:
    def __init__(self, colony):
        self.colony, self.lines = colony, 0

    async def write(self, *texts, wait=60):
        lines = Lines("log", self.lines + 1, [stamped(now() - EPOCH, x) for x in texts], now())
        self.lines += len(texts)
        for cell in "archive", "sentinel":
            await self.colony.tell(f"/watch/{cell}", lines)
        await anyio.sleep(wait)

    async def routine(self, hours, *texts, every=600):
        for _ in range(int(hours * 3600 / every)):
            await self.write(ROUTINE, *texts, wait=every)


async def failed_backup(colony):
    log = Log(colony)
    await log.routine(30, "zebra: quota checked by the hourly policy")
    await log.write(HINT, "zebra: quota checked by the hourly policy", wait=8 * 3600)
    await log.routine(8)
    await log.write(FULL)
    await log.write("cupsd: printer list reloaded")
    await log.write(FAULT, wait=600)
    incident = next(x for x in await incidents(colony) if "keeper" in x.flag.summary)
    return log, incident, await colony.ref("/watch/gate", Gate).ask(Gate.show, Show(incident.number))


async def test_with_no_model_code_names_the_cause_with_a_timeline_and_a_next_check(autojump_clock):
    async with watch() as colony:
        log, incident, text = await failed_backup(colony)
        await anyio.sleep(86400)
        digest = (await sent(colony))[-1]
    found = incident.finding.investigation
    assert (found.cause.text, found.cause.line, found.votes) == (FULL, log.lines - 2, [])
    assert all(x in text for x in ("by code alone", "Timeline:", f"Next: Read on from log:{log.lines - 2}."))
    assert f"likely cause: {FULL}" in digest.text


@pytest.mark.parametrize(
    ("reason", "shown"),
    [("The backup volume was full.", True), ("r" * 12, False), ('The volume says "read-only".', False)],
)
async def test_a_models_words_are_shown_only_if_they_pass_the_checks_and_never_in_a_push(
    reason, shown, autojump_clock
):
    seats = model(cause="100% full", said={"reason": reason, "next": "See what fills /srv/backup."})
    async with watch(model=seats, council=ONE_MODEL) as colony:
        _, incident, text = await failed_backup(colony)
        alerts = await sent(colony)
    assert (incident.finding.investigation.cause.text, reason in text, "See what fills" in text) == (
        FULL,
        shown,
        True,
    )
    assert any("keeper" in x.teaser for x in alerts)
    assert not any(reason in x.teaser + x.brief or "See what" in x.teaser + x.brief for x in alerts)


@pytest.mark.parametrize(
    ("look", "found"),
    [
        (("search", {"words": "quota lowered", "hours": 24}), HINT),
        (("count", {"words": "quota checked"}), "times in a day"),
        (("new_before", {"hours": 24}), HINT),
        (("gauges", {}), "gauges() found nothing"),
        (("past_incidents", {"words": "volume"}), "incident "),
    ],
)
async def test_seats_that_doubt_codes_suspects_look_further(look, found, autojump_clock):
    async with watch(
        model=(seats := model(look=look)), council=ONE_MODEL, sentinel={"learn_lines": 9}
    ) as colony:
        _, _, text = await failed_backup(colony)
    prompts = "\n".join(m.content for x in asked(seats) for m in x.messages if "keeper" in repr(x.messages))
    assert f"after {look[0]}(" in text
    assert found in prompts + text


async def test_a_skilled_seat_can_find_a_cause_that_code_did_not_list(autojump_clock):
    seats = model(cause="quota lowered", look=("search", {"words": "quota lowered", "hours": 24}))
    async with watch(model=seats, council={**ONE_MODEL, "cause_rounds": 3}) as colony:
        _, incident, _ = await failed_backup(colony)
    found = incident.finding.investigation
    assert (found.cause.text, found.cause in found.timeline) == (HINT, True)


async def test_a_model_at_chance_explains_what_code_found_and_cannot_change_it(autojump_clock):
    rules = [{"name": "keeper", "match": "unable to save snapshot"}]
    seats = model(skilled=False, cause="printer", said={"reason": "The backup volume was full."})
    async with watch(model=seats, council=ONE_MODEL, sentinel={"rules": rules}) as colony:
        _, incident, _ = await failed_backup(colony)
    found = incident.finding.investigation
    assert (found.cause.text, found.explanation) == (FULL, "The backup volume was full.")


async def test_the_same_fault_again_recalls_the_last_incident_and_its_cause(autojump_clock):
    async with watch(sentinel={"rules": [{"name": "keeper", "match": "unable to save snapshot"}]}) as colony:
        log, first, _ = await failed_backup(colony)
        await anyio.sleep(9 * 86400)
        await log.write(FAULT, wait=600)
        second = [x for x in await incidents(colony) if "keeper" in x.flag.summary][-1]
    [past] = second.finding.investigation.past
    assert past.note == f"incident {first.number}; likely cause: {FULL}"


@pytest.mark.parametrize(
    ("hours_apart", "times", "reopened"), [(0.25, 8, True), (24, 6, True), (24, 1, False)]
)
async def test_a_cleared_line_that_keeps_coming_is_opened_again(hours_apart, times, reopened, autojump_clock):
    async with watch(model=model(-1), council=ONE_MODEL) as colony:
        log = Log(colony)
        for _ in range(times + 1):
            await log.write(
                "sshd[4]: error: kex_exchange_identification: read: Connection reset", wait=hours_apart * 3600
            )
        await anyio.sleep(9 * 86400)
        alerts = await sent(colony)
    assert {x.severity for x in alerts} == {"digest"}
    assert (
        sum("keeps coming" in x.text and "it was cleared, but has come" in x.text for x in alerts) == reopened
    )


@pytest.mark.parametrize("council", [{}, ONE_MODEL, {"patrol": False}])
async def test_the_patrol_puts_a_routine_line_that_stopped_in_the_digest_once(council, autojump_clock):
    async with watch(model=(seats := model()), council=council) as colony:
        log = Log(colony)
        await log.routine(96, "replicate[5]: offsite copy is up to date", every=3600)
        await log.routine(96, every=3600)
        alerts = await sent(colony)
    told = [x for x in alerts if "found on patrol" in x.text and "replicate" in x.text]
    assert ([x.severity for x in told], len(alerts)) == (["digest"] * council.get("patrol", True), len(told))
    assert {x.priority for x in seats.requests} <= {"background"}


async def test_a_gauge_that_climbed_before_a_kill_is_its_cause(autojump_clock):
    async with watch() as colony:
        log = Log(colony)
        for step in range(200):
            used = 30 + max(step - 170, 0) * 2.3
            await colony.tell(
                "/watch/archive", Readings([SourceReading("memory", samples={"memory used %": used})], 300)
            )
            await log.write(ROUTINE, wait=300)
        await log.write("kernel: Out of memory: Killed process 41 (java) total-vm:8121440kB")
        [incident] = await incidents(colony)
    assert incident.finding.investigation.cause.source == "memory"


async def test_a_line_that_mattered_is_raised_when_it_comes_again_though_the_sentinel_is_silent(
    autojump_clock,
):
    async with watch() as colony:
        log, gate = Log(colony), colony.ref("/watch/gate", Gate)
        await log.write(FAULT, wait=86400)
        assert await gate.ask(Gate.mattered, Mattered(1)) is None
        await log.routine(24, every=3600)
        assert [x.severity for x in await sent(colony)] == ["digest"]
        await log.write(FAULT, wait=3600)
        [_, alert] = await sent(colony)
        assert (alert.severity, "unable to save" in alert.teaser, "has come again" in alert.text) == (
            "warning",
            True,
            True,
        )
        assert await gate.ask(Gate.mattered, Mattered(1, undo=True)) is None
        await anyio.sleep(20 * 86400)
        await log.write(FAULT, wait=3600)
        assert (await sent(colony))[2:] == []
