from pathlib import Path

import anyio

from cells.argus.charter.parsing import read_charter
from colony.testing import ScriptedModel, expand, simulate
from tests.cells.argus.rig import MINUTE, Rig

COUNTRIES = "France Japan Italy Spain Germany Egypt Russia China "
COUNTRIES += "Greece Portugal Ireland Austria Poland Norway Sweden Peru"
CITIES = "Paris Tokyo Rome Madrid Berlin Cairo Moscow Beijing "
CITIES += "Athens Lisbon Dublin Vienna Warsaw Oslo Stockholm Lima"
CAPITALS = dict(zip(COUNTRIES.split(), CITIES.split(), strict=True))


def stand_in(request):
    """A worker that names the capital in its sixth word."""
    (capital,) = (city for country, city in CAPITALS.items() if country in request.messages[-1].content)
    return " ".join(["well"] * 5 + [capital] + ["more"] * 99)


async def test_the_example_walks_down_to_the_gate_and_stops(autojump_clock):
    model = ScriptedModel(stand_in, seconds=0.25)
    async with simulate(root="argus-example", model=model) as colony:
        argus = Rig(colony, model, "/argus-example/argus")
        await anyio.sleep(1)
        await argus.enable("shorter-answers", True)
        await anyio.sleep(6 * MINUTE)
        receipts = await argus.receipts()
        assert [x.change.new for x in receipts if x.outcome == "kept"] == [8, 6]
        assert [x.change.new for x in receipts if x.reason == "rehearsal"] == [4, 5]
        assert receipts[-1].reason == "no_step_left"
        assert await colony.ledger.dead_letters() == []


def test_the_example_with_real_models_is_valid():
    folder = Path(__file__).parents[3] / "examples" / "argus"
    worker = expand(folder / "colony.toml")[0]["/worker"]
    for name in "prompt.toml", "model.toml":
        charter = read_charter(folder / name)
        assert {rule.param for rule in charter.rules} <= set(worker.tunable)
        assert not any(goal.enabled for goal in charter.goals)
