import anyio
import pytest

from cells.alerts.gate.cell import Ack, Gate, Ignore, Mattered
from cells.alerts.gate.council_queries import Recall
from cells.alerts.gate.labels import LABELS, MAX_LABELS
from cells.watch.council.cell import Load, WatchCouncil
from colony import open_colony
from tests.cells.watch.council.rig import asked, model, soft
from tests.cells.watch.rig import incidents, raise_flag, root, rows, sent, watch

BOTH = {"model": "scripted"}
QUIET = "kiln: warning: retrying the glaze sensor on shelf {}, will try again"
LOUD = "kiln: fatal: heating element {} failed, cannot start, shutting down"


async def judged(colony, summary, name):
    await raise_flag(colony, soft(name, summary=summary))
    await anyio.sleep(600)
    return (await incidents(colony))[-1]


async def order(colony, handler, message):
    assert await colony.ref("/watch/gate", Gate).ask(handler, message) is None


async def test_one_correction_raises_the_next_similar_line_until_it_is_taken_back(autojump_clock):
    async with watch(model=model(-2), council=BOTH) as colony:
        first = await judged(colony, QUIET.format(1), "a")
        await order(colony, Gate.mattered, Mattered(first.number))
        similar = await judged(colony, QUIET.format("22") + " soon", "b")
        other = await judged(colony, "sshd: Connection closed by invalid user", "c")
        await order(colony, Gate.mattered, Mattered(first.number, undo=True))
        later = await judged(colony, QUIET.format(3), "d")
        [alert] = await sent(colony)
    outcomes = [x.finding.outcome for x in (first, similar, other, later)]
    assert outcomes == ["nothing_wrong", "candidate", "nothing_wrong", "nothing_wrong"]
    assert f"you said that this mattered: {QUIET.format(1)}" in alert.text


@pytest.mark.parametrize(
    ("pattern", "outcome"), [("1", "nothing_wrong"), ("element 1", "nothing_wrong"), ("a", "candidate")]
)
async def test_to_ignore_a_line_clears_the_next_like_it_but_to_ignore_a_service_does_not(
    pattern, outcome, autojump_clock
):
    async with watch(model=model(2), council=BOTH) as colony:
        first = await judged(colony, LOUD.format(1), "a")
        await order(colony, Gate.ignore, Ignore(pattern))
        similar = await judged(colony, LOUD.format(2), "b")
        elsewhere = await judged(colony, LOUD.format(2).replace("kiln", "boiler"), "c")
        graver = await judged(colony, LOUD.format(2) + ", panic", "e")
        await order(colony, Gate.ignore, Ignore(pattern, undo=True))
        later = await judged(colony, LOUD.format(3), "d")
    assert [x.finding.outcome for x in (first, similar, later)] == ["candidate", outcome, "candidate"]
    assert (elsewhere.finding.outcome, graver.finding.outcome) == ("candidate", "candidate")
    assert similar.needs_digest or outcome == "candidate"


async def test_an_acknowledged_alert_is_an_example_for_the_seats_and_overrules_none(autojump_clock):
    async with watch(model=(seats := model(2)), council=BOTH) as colony:
        first = await judged(colony, LOUD.format(1), "a")
        await order(colony, Gate.ack, Ack(first.number))
        similar = await judged(colony, LOUD.format(2), "b")
    last = [x for x in asked(seats) if "trouble" in x.options][-1]
    assert [x.content for x in last.messages[-3:]] == [
        f'1: "{LOUD.format(1)}"',
        "trouble",
        f'1: "{LOUD.format(2)}"',
    ]
    assert [vote.seat for vote in similar.finding.votes] == ["neighbours", "operator"]


async def test_with_no_model_what_mattered_is_raised_when_it_comes_again(tmp_path, autojump_clock):
    async with watch(tmp_path / "db") as colony:
        first = await judged(colony, "load is 9", "load")
        await order(colony, Gate.mattered, Mattered(first.number))
    async with watch(tmp_path / "db") as colony:
        await judged(colony, "load is 12", "load")
        assert [(x.severity, x.teaser) for x in await sent(colony)] == [("warning", "load is 12")]


async def test_refusals_and_the_limit(autojump_clock):
    async with watch() as colony:
        gate = colony.ref("/watch/gate", Gate)
        assert "no incident 7" in await gate.ask(Gate.mattered, Mattered(7))
        assert "have not said" in await gate.ask(Gate.mattered, Mattered(7, undo=True))
        for number in range(1, MAX_LABELS + 3):
            await colony.tell("/watch/gate", soft(f"s{number}"))
            await anyio.sleep(1)
            await order(colony, Gate.mattered, Mattered(number))
        labels = await rows(colony, "gate", LABELS)
        assert {x.order for x in labels} == {f"mattered {n}" for n in range(3, MAX_LABELS + 3)}
        await order(colony, Gate.ignore, Ignore("9"))
        assert "is ignored" in await gate.ask(Gate.mattered, Mattered(9))
        assert (await gate.ask(Gate.recall, Recall("box/s9", "warning", 0))).labels is None


@pytest.mark.model
def test_one_correction_carries_to_other_words_with_the_real_embedding_model():
    async def main():
        now = 1e9
        params = root(council={"embeddings": "sentence-transformers/all-MiniLM-L6-v2"})
        async with open_colony(root=params, clock=lambda: now) as colony:

            async def outcome(name, summary):
                nonlocal now
                await raise_flag(colony, soft(name, summary=summary))
                now += 5
                return (await incidents(colony))[-1].finding.outcome

            ready = await colony.ref("/watch/council", WatchCouncil).ask(WatchCouncil.load, Load())
            assert ready.skills["judgement neighbours"].weight > 0
            before = await outcome(
                "a", "photosync: skipping album Holiday, token refresh failed, will retry later"
            )
            await order(colony, Gate.mattered, Mattered(1))
            after = await outcome(
                "b", "photosync: skipped the album Garden: could not refresh the token, retrying"
            )
            other = await outcome("c", "sshd: Failed password for invalid user guest from 203.0.113.9")
            assert (before != "candidate", after, other) == (True, "candidate", "nothing_wrong")

    anyio.run(main)
