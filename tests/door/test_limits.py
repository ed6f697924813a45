import pytest

from benchmarks.runtime.limits import TOO_MUCH
from colony import MutationRejected
from colony.testing import simulate
from tests.specimens import Note, add, dead


@pytest.mark.parametrize("what", TOO_MUCH)
async def test_past_a_limit_the_door_refuses_and_names_it(what):
    async with simulate() as colony:
        with pytest.raises(MutationRejected, match=r"limit_exceeded.*\d"):
            await colony.apply(TOO_MUCH[what]())
        assert (await colony.ledger.graph()).nodes == []


@pytest.mark.parametrize(
    "condition",
    [
        "(" * 500 + "true" + ")" * 500,
        "!" * 1000 + "true",
        "[" * 500 + "]" * 500,
        "1+" * 500 + "1 > 0",
        "body" + ".a" * 500,
    ],
    ids=lambda condition: condition[:6],
)
async def test_a_deep_condition_is_refused_or_evaluated_and_never_kills_the_process(condition):
    edge = {"from": "a", "to": "b", "condition": condition}
    async with simulate() as colony:
        try:
            await colony.apply(
                {"diff": {"add_nodes": [add("a", "relay"), add("b", "relay")], "add_edges": [edge]}}
            )
        except MutationRejected as rejection:
            assert rejection.code in ("edge_schema", "limit_exceeded")
        else:
            await colony.tell("/a", Note())
            assert await dead(colony) in (["no_route"], ["condition_failed"])
