import json
from pathlib import Path

import anyio
import pytest

from cells.argus.goal_status import next_tick
from cells.argus.receipts.series import SeriesBuilder
from colony.testing import EPOCH, run, simulate
from tests.cells.argus import test_drafts as drafts
from tests.cells.argus.rig import GOAL, MINUTE, WINDOW, change, rig

WATCH = {"id": "watch", "metric": "latency_mean", "direction": "observe", "cell": "worker", "enabled": True}


def test_show_gives_each_goals_state(colony):
    async def main():
        async with rig(db=Path("colony.db")) as argus:
            goals = (
                GOAL,
                WATCH,
                GOAL | {"id": "starved", "min_samples": 500},
                GOAL | {"id": "off", "enabled": 0},
            )
            await argus.begin(*goals)
            await argus.load(*goals, WATCH | {"id": "fresh"})

    run(main)
    shown = json.loads(colony("charter", "show", "--json")[1])
    assert [x["state"] for x in shown["states"]] == ["on_trial", "observed", "blocked", "disabled", "new"]
    assert (shown["running"], shown["next_tick"]) == (False, None)
    text = colony("charter", "show")[1]
    assert "on trial: /worker effort 100 -> 50, since" in text
    assert "blocked: too_few_samples: /worker has 71 samples of latency_mean, and needs 500" in text
    assert "The colony is not running" in text


async def test_the_next_tick_is_read_from_the_clock_cell(autojump_clock):
    async with simulate(root="argus") as running:
        await anyio.sleep(20 * MINUTE)
        due = await next_tick(running.ledger, await running.ledger.graph(), "/argus")
        assert due == pytest.approx(EPOCH + 30 * MINUTE, abs=1)


def test_a_draft_is_shown_in_full_and_escaped_and_can_be_approved(colony):
    draft = f"{drafts.OLD} {'x' * 500}\x1b[2J\u202e end"

    async def main():
        async with drafts.quizzed(draft, db=Path("colony.db")) as (argus, _):
            return (await argus.begin(drafts.GOAL, rules=[drafts.RULE])).draft

    name = run(main)
    for text in colony("charter", "show")[1], colony("receipts")[1]:
        assert f"+ {'x' * 500}\\x1b[2J\\u202e end\n" in text and "  Be kind.\n" in text and name in text
    assert colony("charter", "approve", "0000")[0] == 1
    assert colony("charter", "approve", name)[1].startswith(f"approved the draft {name} for system")
    assert colony("charter", "deny", name)[0] == 0
    assert json.loads(colony("charter", "show", "--json")[1])["drafts"] == []


def test_the_plot_has_the_metric_and_each_trial(colony):
    async def main():
        async with rig([change(), change(75, revert_to=50)], db=Path("colony.db")) as argus:
            await argus.begin(GOAL | {"id": "$fast$"})
            await argus.after(2 * WINDOW)
            await argus.tick()
            await argus.after(WINDOW)
            return await argus.receipts()

    builder = SeriesBuilder()
    for receipt in run(main):
        builder.add(receipt)
    [series] = builder.series()
    assert [value for _, value in series.readings] == pytest.approx([1, 0.5])
    assert [trial.outcome for trial in series.trials.values()] == ["kept", "reverted"]
    assert colony("receipts", "--plot") == (0, "Wrote receipts.png.\n", "")
    assert Path("receipts.png").read_bytes().startswith(b"\x89PNG")
    assert colony("receipts", "--plot", "r.svg")[0] == 0
    drawn = Path("r.svg").read_text()
    assert all(
        text in drawn for text in ("$fast$: latency_mean of /worker", "effort 100 → 50", "trial, reverted")
    )
    assert "name a .png" in colony("receipts", "--plot", "r.txt")[2]
    assert "write --db" in colony("receipts", "colony.db")[2]
    assert "nothing to draw" in colony("receipts", "--plot", "--last", 1)[2]
