import json
from pathlib import Path

import pytest

from colony import MutationRejected
from colony.testing import simulate

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


@pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["name"])
async def test_each_case_gives_its_outcome(case):
    async with simulate() as colony:
        for body in CASES["setup"]:
            await colony.apply(body)
        before = await colony.ledger.graph()
        try:
            outcome = (await colony.apply(case["body"])).outcome
        except MutationRejected as rejection:
            outcome = rejection.code
            assert await colony.ledger.graph() == before
        assert outcome == case["expect"]
        assert len(await colony.ledger.mutations()) == len(CASES["setup"]) + 1
