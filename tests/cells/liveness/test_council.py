"""One council in three processes."""

import anyio
import pytest

from cells.council.cell import Matter
from colony import connect
from colony.llm import open_model
from colony.llm.model_files import find
from tests.cells.liveness.rig import bridge, edges, remote
from tests.server.rig import until

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = {"name": NAME, "lanes": 1, "threads": 1}
LINE = "postgres: PANIC: could not write to file pg_wal/xlogtemp: Input/output error"


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.model)])
def test_three_processes_hold_one_council_and_a_missing_seat_is_named(nats, nodes, real):
    if real and find(NAME) is None:
        anyio.run(fetch)
    seat = {"type": "seat", "params": {"model": MODEL}} if real else {"type": "ScriptedSeat"}
    anyio.run(hold_council, seat, nats.start(), *nodes)


async def fetch():
    async with open_model(NAME):
        pass


async def hold_council(seat, nats, a, b, c):
    async def flag(number):
        async with connect(a.db) as colony:
            await colony.tell("/council", Matter(f"line {number}", [LINE]))

    async def finding(number):
        found = (await until(lambda: a.got("/findings", at_least=number), 240))[-1]["decision"]
        return found, [vote["seat"] for vote in found["opinions"] if vote["failure"]]

    async def is_voting(node):
        return 'colony_mailbox_depth{cell="/seat"} 1' in (await node.http("/metrics")).text

    seats = [{"name": x, "cell": y} for x, y in {"operator": "seat", "skeptic": "b", "steward": "c"}.items()]
    question = {"question": "Is this line trouble?", "verdict": ["yes", "no"], "all_clear": "no"}
    cells = {
        "bridge": bridge(nats, "a", ["b", "c"]),
        "seat": seat,
        "council": {
            "type": "general-council",
            "params": {**question, "seats": seats, "rounds": 1, "time": "4m"},
        },
        **{name: remote(name, "seat", timeout="4m") for name in "bc"},
        **{name: {"type": "Recorder"} for name in ("findings", "late")},
    }
    a.start(cells=cells, edges=edges("council>findings", "b>late", "c>late"))
    for node in b, c:
        node.start(cells={"bridge": bridge(nats, node.name, ["a"], exports={"seat": "seat"}), "seat": seat})
    for node in a, b, c:
        await node.is_up()

    await flag(1)
    await until(lambda: is_voting(b), 240)
    for victim in b, nats:  # While the council is deciding.
        victim.kill()
        victim.start()
    whole, missing = await finding(1)
    assert ([vote["seat"] for vote in whole["opinions"]], missing) == (["operator", "skeptic", "steward"], [])
    assert ("colony_kv_slot_tokens{" in (await c.http("/metrics")).text) == (seat["type"] == "seat")

    c.kill()
    hasty = {"template": "remote", "params": {"peer": "c", "export": "seat", "timeout": "1s"}}
    await a.http("/colony/mutations", {"diff": {"replace_nodes": [{"match": {"name": "c"}, "with": hasty}]}})
    await flag(2)
    partial, missing = await finding(2)
    assert missing == ["steward"]
    assert partial["exit"] != "nothing_wrong"
    assert "steward" in partial["reason"] and "c/seat gave no reply" in partial["reason"]
    assert (len(await a.got("/findings")), await a.got("/late")) == (2, [])
    print(*(f"{x['exit']}: {x['reason']}" for x in (whole, partial)), sep="\n")
