import re
from pathlib import Path

import anyio
import pytest

from benchmarks.watch import end_to_end
from cells.alerts.incident_keys import blind_key
from cells.alerts.messages import changed
from cells.council.seat_cell import SeatCell
from cells.watch.council.cell import MAX_WAITING
from cells.watch.council.labelled_examples import TRAINING_FILES, labelled_lines
from colony import MutationRejected
from colony.llm import ModelError
from colony.testing import simulate
from tests.cells.council.conftest import own_cache  # noqa: F401
from tests.cells.council.rig import prompt_of, seat_of
from tests.cells.watch.council.rig import ONE_MODEL, asked, hear, model, soft
from tests.cells.watch.rig import flag, incidents, raise_flag, root, sent, watch

ROLES = "operator", "skeptic", "steward"
THREE = [{"role": role} for role in ROLES]


@pytest.mark.parametrize(
    ("leanings", "outcome", "rounds"),
    [
        ((1, 1, 1), "candidate", 1),
        ((-1, -1, -1), "nothing_wrong", 1),
        ((-1, 1, -1), "inconclusive", 2),
        ((-1, -1, ModelError("it broke")), "inconclusive", 2),
    ],
)
async def test_the_three_exits_and_only_a_candidate_is_sent(leanings, outcome, rounds, autojump_clock):
    [finding], alerts = await hear(model(dict(zip(ROLES, leanings, strict=True))), seats=THREE)
    assert (finding.outcome, len(finding.votes)) == (outcome, 3 * rounds)
    assert [x.severity for x in alerts] == ["warning"] * (outcome == "candidate")


@pytest.mark.parametrize("leaning", [1, -1])
async def test_a_model_at_chance_neither_raises_nor_clears(leaning, autojump_clock):
    [finding], alerts = await hear(at_chance := model(leaning, skilled=False))
    assert (finding.outcome, finding.reason, alerts) == ("inconclusive", "no seat has passed its exam", [])
    assert asked(at_chance) == []


async def test_beside_such_a_model_the_embeddings_decide(autojump_clock):
    lines = (
        "postgres: PANIC: could not write to file: No space left",
        "sshd: Connection closed by invalid user",
    )
    flags = [soft(f"s{n}", summary=line) for n, line in enumerate(lines)]
    findings, _ = await hear(model(skilled=False), *flags, embeddings=None)
    assert [(x.outcome, [y.seat for y in x.votes]) for x in findings] == [
        ("candidate", ["neighbours"]),
        ("nothing_wrong", ["neighbours"]),
    ]


@pytest.mark.parametrize(("leaning", "outcome"), [(1, "candidate"), (-1, "inconclusive")])
async def test_with_no_embedding_model_to_be_had_the_others_can_still_raise(leaning, outcome, autojump_clock):
    offline = model(leaning)
    script = offline._script
    offline._script = lambda request: ModelError("the hub is down") if request.texts else script(request)
    [finding], _ = await hear(offline, embeddings=None)
    assert (finding.outcome, "neighbours: the hub is down" in finding.reason) == (outcome, True)


def test_no_line_of_an_exam_or_a_benchmark_is_one_that_a_seat_learns_from():
    def words(lines):
        return {re.sub(r"[\d\W]+", " ", line.partition(": ")[2]).strip().lower() for line in lines}

    files = sorted(Path(end_to_end.__file__).parent.glob("cases*.txt"))
    held = [line for file in files for _, lines in end_to_end.read_cases(file).values() for line in lines]
    held += [each.evidence[0] for each in labelled_lines("exam")]
    assert len(held) > 250
    assert words(each.evidence[0] for each in labelled_lines(*TRAINING_FILES)) & words(held) == set()


async def test_a_cleared_flag_is_in_the_digest_after_the_others(autojump_clock):
    async with watch(model=model(-1), council=ONE_MODEL) as colony:
        await raise_flag(colony, soft("fan"))
        await colony.tell("/watch/gate", soft("cron", "notice"))
        await anyio.sleep(3 * 86400)
        [digest] = await sent(colony)
    assert [row.split(maxsplit=1)[1] for row in digest.text.splitlines()] == [
        "not judged, 1 flag: cron is notice",
        "nothing_wrong, 1 flag: fan is warning",
    ]


@pytest.mark.parametrize("seats", [None, model(-1), model(1, seconds=999)])
async def test_no_council_can_veto_or_delay_a_critical(seats, autojump_clock):
    critical = flag(severity="critical")
    _, alerts = await hear(seats, critical)
    assert [(x.severity, x.at) for x in alerts] == [("critical", critical.at)]


async def test_a_spent_budget_is_inconclusive(autojump_clock):
    [finding], _ = await hear(model(-1, seconds=9), time="3s")
    assert (finding.outcome, "3 seconds ran out" in finding.reason) == ("inconclusive", True)


@pytest.mark.parametrize("budget", [{"daily_tokens": 1}, {"daily_time": "2s"}])
async def test_the_days_budget_ends_and_comes_back(budget, autojump_clock):
    async with watch(model=model(-1, seconds=2), council={**ONE_MODEL, **budget}) as colony:
        for name, wait in ("a", 60), ("b", 26 * 3600), ("c", 60):
            await raise_flag(colony, soft(name))
            await anyio.sleep(wait)
        findings = [x.finding for x in await incidents(colony) if not x.finding.own]
        assert ["day's budget" in x.reason for x in findings] == [False, True, False]


async def test_a_blind_source_is_never_cleared(autojump_clock):
    findings, _ = await hear(model(-1), changed(flag(kind="blind"), key=blind_key("log")), soft())
    assert [(x.outcome, x.reason) for x in findings] == [("inconclusive", "the source is blind")] * 2


async def test_a_gauge_is_not_for_seats_that_were_examined_on_log_lines(autojump_clock):
    [finding], _ = await hear(model(-1), soft(kind="anomaly"))
    assert (finding.outcome, finding.votes) == ("inconclusive", [])


async def test_a_storm_is_grouped_queued_and_bounded(autojump_clock):
    crowd = [soft(f"s{n}", "notice") for n in range(MAX_WAITING + 4)]
    findings, _ = await hear(model(-1), *[soft("same")] * 50, *crowd, daily_tokens=10**9)
    assert (findings[0].flags, findings[0].outcome) == (50, "nothing_wrong")
    assert [x.reason for x in findings if x.outcome != "nothing_wrong"] == ["too many flags were waiting"] * 5


async def test_flags_that_no_seat_read_are_not_cleared(autojump_clock):
    [finding], _ = await hear(model(-1), *(soft(summary=f"fault {n}") for n in range(6)))
    assert (finding.outcome, finding.reason) == ("inconclusive", "2 of 6 flags went unread")


@pytest.mark.parametrize(
    ("leaning", "outcome"), [(0.3, "inconclusive"), (2, "candidate"), (-0.3, "nothing_wrong")]
)
async def test_what_is_merely_new_is_raised_only_if_the_seats_are_very_sure(leaning, outcome, autojump_clock):
    [finding], _ = await hear(model(leaning), soft(severity="notice"))
    assert finding.outcome == outcome


async def test_seats_may_have_models_and_briefs_of_their_own(autojump_clock):
    own = {"role": "gardener", "brief": "You tend the plants.", "model": "another"}
    await hear(seats := model(), seats=[{"role": "operator"}, own])
    assert seats.loads == 2
    assert {seat_of(x) for x in asked(seats) if "You tend" in prompt_of(x)} == {"gardener"}
    with pytest.raises(MutationRejected, match="no role 'oracle'"):
        await hear(seats, seats=[{"role": "oracle"}])


async def test_a_seat_may_be_a_cell_and_a_missing_one_is_named(autojump_clock):
    remote = [{"role": role, "cell": f"/{role}"} for role in ROLES]
    async with simulate(root=root(council={"seats": remote, "embeddings": ""}), model=model()) as colony:
        for role in ROLES[:2]:
            await colony.spawn(f"/{role}", SeatCell("scripted"))
        await raise_flag(colony, soft())
        await anyio.sleep(60)
        incident, _ = await incidents(colony)
    assert (incident.finding.outcome, "; steward: " in incident.finding.reason) == ("candidate", True)
