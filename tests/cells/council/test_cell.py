import pytest

from cells.council.cell import Council, Decided, Matter
from colony import Cell, Context, MutationRejected, State, handler, parse_toml
from colony.testing import ScriptedModel, simulate
from tests.cells.council.rig import prompt_of, scripted

DOCUMENT = """
[cells.council]
type = "general-council"

[cells.council.params]
question = "May this invoice be paid?"
verdict = ["pay", "hold"]
all_clear = "pay"
model = "m"
seats = [{ name = "a", brief = "You are the treasurer." }, { name = "b" }]
"""
MATTER = Matter("invoice 17", ["the roof was mended twice"])


class Seen(State):
    subjects: list[str] = []


class Clerk(Cell):
    @handler
    async def decided(self, decided: Decided, ctx: Context[Seen]) -> list[str]:
        ctx.state.subjects.append(decided.subject)
        return ctx.state.subjects


def root(**params):
    document = parse_toml(DOCUMENT)
    document["cells"]["council"]["params"] |= params
    return document


async def decide(document, model, matter=MATTER):
    async with simulate(root=document, model=model) as colony:
        decision = await colony.ref("/council", Council).ask(Council.decide, matter)
        await colony.flush()
        assert await colony.ledger.dead_letters() == []
        return decision


async def test_a_council_from_a_document_replies(autojump_clock):
    decision = await decide(root(), scripted({"a": "hold", "b": "hold"}))
    assert (decision.exit, decision.verdict, decision.claim.cites[0].text) == (
        "candidate",
        "hold",
        MATTER.evidence[0],
    )


async def test_its_decisions_go_along_edges_with_the_exit_as_a_header(autojump_clock):
    document = root()
    document["cells"]["clerk"] = {"type": "Clerk"}
    document["edges"] = [{"from": "council", "to": "clerk", "condition": "hop.exit == 'nothing_wrong'"}]
    async with simulate(root=document, cells=[Clerk], model=scripted({"a": "pay", "b": "pay"})) as colony:
        decision = await colony.ref("/council", Council).ask(Council.decide, MATTER)
        seen = await colony.ref("/clerk", Clerk).ask(Clerk.decided, Decided("last", decision))
    assert seen == ["invoice 17", "last"]


async def test_a_seat_reads_files_through_a_cell(tmp_path, autojump_clock):
    autojump_clock.autojump_threshold = 5  # The files are read in a thread.
    (tmp_path / "orders.txt").write_text("no order for a roof\n")
    document = root(seats=[{"name": "a", "tools": ["files"]}])
    document["cells"]["files"] = {"type": "files", "params": {"folder": str(tmp_path)}}
    call = "read_file", {"path": "orders.txt"}
    decision = await decide(
        document, scripted({"a": lambda x: "hold" if "no order" in x else "pay"}, {"a": [call]})
    )
    assert decision.verdict == "hold"


async def test_a_model_that_fails_the_owners_exam_decides_nothing(autojump_clock):
    exam = [{"evidence": [f"case {n}"], "answer": ("pay", "hold")[n % 2]} for n in range(8)]
    model = ScriptedModel(lambda _: {"pay": 0, "hold": -9})
    decision = await decide(root(exam=exam), model)
    assert (decision.exit, decision.reason) == ("inconclusive", "no seat has passed its exam")
    assert not any("invoice 17" in prompt_of(request) for request in model.requests)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"all_clear": "paid"}, "use one of pay, hold"),
        ({"seats": [{"name": "a"}, {"name": "a"}]}, "same name"),
        ({"seats": [{"model": "m", "cell": "x"}]}, "needs one of"),
        ({"time": "2h"}, "at most 1h"),
        ({"exam": [{"evidence": ["x"], "answer": "pay"}]}, "8 to"),
    ],
)
async def test_bad_params_are_refused_at_the_door(params, message, autojump_clock):
    with pytest.raises(MutationRejected, match=message):
        await decide(root(**params), None)
