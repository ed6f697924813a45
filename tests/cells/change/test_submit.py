import json

import anyio
import pytest

from cells.change.broker import Broker, BrokerRuling, MayChange
from cells.change.messages import IsStale, Settle, Submission, Submitted
from cells.change.submit import PARKED, Submit
from colony import Cell, Context, MutationRejected, State, handler
from colony.door.template_files import shipped
from colony.testing import Crash, expand, simulate
from tests.specimens import Read, add, dead, edges, template


class Receipts(State):
    got: list[Submitted] = []


class Agent(Cell):
    emits = (Submission, Settle)

    @handler
    async def submit(self, submission: Submission, ctx: Context[None]) -> None:
        ctx.emit(submission)

    @handler
    async def settle(self, word: Settle, ctx: Context[None]) -> None:
        ctx.emit(word)

    @handler
    async def receipt(self, receipt: Submitted, ctx: Context[Receipts]) -> None:
        ctx.state.got.append(receipt)

    @handler
    async def read(self, _: Read, ctx: Context[Receipts]) -> list[Submitted]:
        return ctx.state.got


def row(scope, verdict="allow", capability="mutate", requester="/agent"):
    return {"requester": requester, "capability": capability, "scope": scope, "verdict": verdict}


def governed(*policy, path=None, **how):
    cells = {
        "change": {"template": "change", "params": {"broker": {"policy": list(policy)}}},
        "agent": {"type": "Agent"},
        "other": {"type": "Agent"},
        "pass": {"type": "relay"},
        "gate": {"type": "gate"},
        "console": {"type": "console"},
        "argus": {"template": "argus"},
    }
    wires = edges(("agent", "change"), ("other", "change"), ("gate", "pass"), ("pass", "console"))
    return simulate(path, root={"cells": cells, "edges": wires}, cells=[Agent], **how)


def wanting(**diff):
    return Submission.of(json.dumps({"diff": diff}))


def relay_at(name):
    return wanting(add_nodes=[add(name, "relay")])


async def receipts(colony, who="/agent"):
    await colony.wait_idle()
    return await colony.ref(who, Agent).ask(Agent.read, Read())


async def submit(colony, submission, who="/agent"):
    await colony.tell(who, submission)
    receipt = (await receipts(colony, who))[-1]
    if receipt.outcome != "parked":
        logged = (await colony.ledger.mutations())[-1]
        assert (logged.id, logged.requester, logged.error_code) == (receipt.id, who, receipt.error_code)
    return receipt.error_code or receipt.outcome


EVERYTHING = row("/"), row("/", capability="code.author")


@pytest.mark.parametrize(
    ("submission", "outcome"),
    [
        (relay_at("box/a"), "committed"),
        (relay_at("boxes/a"), "requester_not_permitted"),
        (relay_at("box/fenced/a"), "requester_not_permitted"),
        (relay_at("box/fenced/open"), "requester_not_permitted"),
        (relay_at("box/ask/a"), "parked"),
        (
            wanting(add_nodes=[add("box/a", "relay")], add_edges=edges(("pass", "box/a"))),
            "requester_not_permitted",
        ),
        (wanting(add_nodes=[add("box/a", "relya")]), "template_missing"),
        (wanting(add_templates=[template("mine", type="relay")]), "code_author_denied"),
        (Submission.of("not JSON"), "schema"),
        (Submission.of('{"requester": "operator", "diff": {}}'), "schema"),
        (Submission(relay_at("box/a").manifest + " ", relay_at("box/a").digest), "manifest_digest_mismatch"),
        (Submission.of(" " * (2 << 20)), "limit_exceeded"),
        (
            wanting(add_templates=[template("mine", type="relay")], add_nodes=[add("box/a", "mine")]),
            "code_author_denied",
        ),
        (wanting(add_nodes=[add("box/s", "script", code="def handle(m, c): pass")]), "code_author_denied"),
        (wanting(add_nodes=[add("box/t", "timer", every="${HOME:-1m}")]), "code_author_denied"),
        (wanting(add_nodes=[add("box/l", "log-file")]), "code_author_denied"),
    ],
)
async def test_the_broker_decides_by_what_a_manifest_touches_and_authors(submission, outcome, autojump_clock):
    async with governed(
        row("/box"), row("/box/fenced", "deny"), row("/box/ask", "ask"), row("/box/fenced/open")
    ) as colony:
        assert await submit(colony, submission) == outcome
        assert (await colony.ledger.graph()).revision == 1 + (outcome == "committed")


async def test_a_script_deep_in_the_operators_own_template_is_authorship_too(bwrap, autojump_clock):
    deep = template(
        "deep", cells={"a": {"cells": {"s": {"type": "script", "params": {"code": "def handle(m, c): 1"}}}}}
    )
    for policy, outcome in [((row("/"),), "code_author_denied"), (EVERYTHING, "committed")]:
        async with governed(*policy) as colony:
            await colony.apply({"diff": {"add_templates": [deep]}})
            assert await submit(colony, wanting(add_nodes=[add("x", "deep")])) == outcome


async def test_the_requester_is_the_envelopes_sender_and_no_match_denies(autojump_clock):
    async with governed(row("/")) as colony:
        assert await submit(colony, relay_at("a"), who="/other") == "requester_not_permitted"
        outside = await colony.ref("/change/submit", Submit).ask(Submit.submit, relay_at("a"))
        assert outside.error_code == "requester_not_permitted"


def matching(name, **more):
    return [{"match": {"name": name}, **more}]


DETOURS = {
    "swap submit": {
        "swap_nodes": matching("change/submit", **{"with": {"name": "mine", "template": "relay"}})
    },
    "move submit": {"move_nodes": matching("change/submit", to="mine")},
    "move its hive": {"move_nodes": matching("change", to="mine")},
    "remove the broker": {"remove_nodes": matching("change/broker")},
    "rewrite the policy": {"replace_nodes": matching("change/broker", **{"with": {"template": "broker"}})},
    "seed the policy": {"seed_rows": [{"target": "change/broker", "table": "policy", "rows": [row("/")]}]},
    "seed a charter": {
        "seed_rows": [
            {
                "target": "argus/charter",
                "table": "goals",
                "rows": [{"id": "g", "metric": "tokens", "direction": "lower"}],
            }
        ]
    },
    "a second submit": {"add_nodes": [add("mine", "submit")]},
    "a second door": {"add_nodes": [add("mine", "change")]},
    "wire the door": {"add_edges": edges(("agent", "/colony/mutations"))},
    "wire submit": {"add_nodes": [add("r", "relay")], "add_edges": edges(("r", "change"))},
    "unwire a rival": {"remove_edges": [{"match": {"from": "other", "to": "change"}}]},
    "take a rival's place": {"replace_nodes": matching("other", **{"with": {"template": "relay"}})},
    "an edge to the sink": {"add_nodes": [add("r", "relay")], "add_edges": edges(("r", "console"))},
    "an edge to it by a relay": {"add_nodes": [add("r", "relay")], "add_edges": edges(("r", "pass"))},
    "a sink of its own": {"add_nodes": [add("mine", "console")]},
    "inherit the door": {
        "add_nodes": [add("r", "relay")],
        "swap_nodes": matching("r", **{"with": {"name": "change/submit"}}),
    },
    "inherit the sink": {
        "add_nodes": [add("r", "relay")],
        "swap_nodes": matching("r", **{"with": {"name": "pass"}}),
    },
    "cut the gate off": {"remove_nodes": matching("pass")},
}


@pytest.mark.parametrize("detour", DETOURS)
async def test_no_policy_allows_a_detour(detour, autojump_clock):
    async with governed(*EVERYTHING) as colony:
        assert await submit(colony, wanting(**DETOURS[detour])) != "committed"
        [*_, receipt] = await receipts(colony)
        assert {"scope_out_of_bounds", "seed_target_not_a_store"} & {each["code"] for each in receipt.details}


async def test_not_even_the_operators_diff_may_wire_the_door(autojump_clock):
    async with simulate() as colony:
        with pytest.raises(MutationRejected, match="scope_out_of_bounds"):
            await colony.apply({"diff": {"add_nodes": [add("c", "change")]}})


async def test_concurrent_submissions_each_get_their_own_receipt(autojump_clock):
    async with governed(row("/", requester="/")) as colony:
        sent = {who: [relay_at(f"{who}{n}") for n in range(10)] for who in ("agent", "other")}
        async with anyio.create_task_group() as tasks:
            for who, submissions in sent.items():
                for submission in submissions:
                    tasks.start_soon(colony.tell, who, submission)
        for who, submissions in sent.items():
            got = {(x.digest, x.outcome) for x in await receipts(colony, who)}
            assert got == {(x.digest, "committed") for x in submissions}


async def test_approval_binds_the_digest_and_is_the_operators_alone(autojump_clock):
    async with governed(row("/", "ask")) as colony:
        a, b, c = map(relay_at, "abc")
        assert [await submit(colony, x) for x in (a, b, c, a)] == ["parked"] * 3 + ["naming_collision"]
        await colony.tell("/agent", Settle(a.digest, True))
        assert await dead(colony) == ["handler_failed"]
        desk = colony.ref("/change/submit", Submit)
        assert await desk.ask(Submit.settle, Settle(relay_at("d").digest, True)) is None
        for submission, approve in (c, False), (a, True), (b, True):
            await desk.ask(Submit.settle, Settle(submission.digest, approve))
        told = [x.error_code or x.outcome for x in await receipts(colony)][4:]
        assert told == ["requester_not_permitted", "committed", "committed"]
        assert await colony.ledger.scan("/change/submit", PARKED) == []


def replacing(name, kind, **params):
    return {"replace_nodes": matching(name, **{"with": {"template": kind, "params": params}})}


def adding(name, kind="relay", **params):
    return {"add_nodes": [add(name, kind, **params)]}


def removing(name):
    return {"remove_nodes": matching(name)}


def linking(source, target):
    return {"add_edges": edges((source, target))}


def registering(version, seed, **params):
    entry = template("mine", version=version, type="store", params={"tables": {"t": {"k": "text"}}, **params})
    entry["files"]["seed/t.jsonl"] = json.dumps({"k": seed})
    return {"add_templates": [entry]}


def policy_of(*rows):
    return replacing("change/broker", "broker", policy=list(rows))


BEFORE = {
    "add_nodes": [add("clock", "timer", every="1h"), add("r", "relay"), add("box/a", "relay")],
    **registering("1.0.0", "old"),
}
RETIMED = replacing("clock", "timer", every="2h")
SWAP = {"swap_nodes": matching("r", **{"with": {"name": "new", "template": "relay"}})}
STALE = "stale_revision"
MEANWHILE = {
    "a node elsewhere takes the next id": (adding("new"), [adding("far")], "committed"),
    "a swap's new node gets another id": (SWAP, [adding("far")], "committed"),
    "a seeded node gets another id": (adding("new", "mine"), [adding("far")], "committed"),
    "its hive gains a neighbour": (adding("box/b"), [adding("box/c")], "committed"),
    "params change and change back": (
        linking("clock", "r"),
        [RETIMED, replacing("clock", "timer", every="1h")],
        "committed",
    ),
    "an end is removed and resumed": (linking("clock", "r"), [removing("r"), adding("r")], "committed"),
    "a pinned template has a newer version": (
        adding("new", "mine@1.0.0"),
        [registering("1.1.0", "new")],
        "committed",
    ),
    "an end's params change": (linking("clock", "r"), [RETIMED], STALE),
    "an end's type changes": (linking("clock", "r"), [replacing("r", "Agent")], STALE),
    "an end gains an edge": (linking("clock", "r"), [linking("r", "box/a")], STALE),
    "an end is removed": (linking("clock", "r"), [removing("r")], STALE),
    "what it replaces is edited": (replacing("clock", "timer", every="3h"), [RETIMED], STALE),
    "what it removes gains an edge": (removing("r"), [linking("clock", "r")], STALE),
    "the hive that it removes gains a cell": (removing("box"), [adding("box/b")], STALE),
    "a twin takes the place of what it removes": (
        removing("r"),
        [{"move_nodes": matching("r", to="far")}, adding("r")],
        STALE,
    ),
    "a newer template seeds other rows": (adding("new", "mine"), [registering("1.1.0", "new")], STALE),
    "it would resume a removed cell": (adding("new"), [adding("new"), removing("new")], STALE),
    "its name is taken": (adding("new"), [adding("new")], STALE),
}


@pytest.mark.parametrize("case", MEANWHILE)
async def test_a_parked_manifest_goes_stale_only_if_what_it_touches_has_changed(
    tmp_path, case, autojump_clock
):
    wanted, meanwhile, outcome = MEANWHILE[case]
    async with governed(row("/", "ask"), path=tmp_path / "c.db") as colony:
        await colony.apply({"diff": BEFORE})
        assert await submit(colony, wanting(**wanted)) == "parked"
        for diff in meanwhile:
            revision = (await colony.apply({"diff": diff})).revision
    async with simulate(tmp_path / "c.db", cells=[Agent]) as colony:
        [shown], cell = (
            await colony.ledger.scan("/change/submit", PARKED),
            colony.ref("/change/submit", Submit),
        )
        assert await cell.ask(Submit.is_stale, IsStale(shown.ticket)) == (outcome == STALE)
        receipt = await cell.ask(Submit.settle, Settle(shown.digest, True))
        assert (receipt.error_code or receipt.outcome) == outcome
        assert (receipt.revision, receipt.changes) == (
            (revision, ()) if outcome == STALE else (revision + 1, shown.changes)
        )


@pytest.mark.parametrize(("scope", "outcome"), [("/far", "committed"), ("/new", "requester_not_permitted")])
async def test_approval_obeys_the_present_policy(scope, outcome, autojump_clock):
    async with governed(row("/", "ask")) as colony:
        await submit(colony, submission := relay_at("new"))
        await colony.apply({"diff": policy_of(row("/", "ask"), row(scope, "deny"))})
        receipt = await colony.ref("/change/submit", Submit).ask(
            Submit.settle, Settle(submission.digest, True)
        )
        assert (receipt.error_code or receipt.outcome) == outcome


class SlowBroker(Broker):
    @handler
    async def rule(self, question: MayChange) -> BrokerRuling:
        await anyio.sleep(2)
        return await Broker.rule(self, question)


@pytest.mark.parametrize("case", [*MEANWHILE, "the policy is edited"])
async def test_a_change_while_the_broker_rules_matters_only_if_it_affects_the_plan(case, autojump_clock):
    wanted, meanwhile, outcome = MEANWHILE.get(
        case, (adding("new"), [replacing("broker", "SlowBroker")], STALE)
    )
    cells = {"submit": {"type": "submit"}, "broker": {"type": "SlowBroker", "params": {"policy": [row("/")]}}}
    wires = edges(("agent", "submit"), ("submit", "/colony/mutations"))
    root = {"cells": {**cells, "agent": {"type": "Agent"}}, "edges": wires}
    async with simulate(root=root, cells=[Agent, SlowBroker]) as colony:
        await colony.apply({"diff": BEFORE})
        await colony.tell("/agent", wanting(**wanted))
        await anyio.sleep(1)
        for diff in meanwhile:
            await colony.apply({"diff": diff})
        assert [x.error_code or x.outcome for x in await receipts(colony)] == [outcome]


async def test_a_manifest_may_touch_only_so_many_paths(autojump_clock):
    many = [add(f"n{n}", "relay") for n in range(1000)]
    hive = "/".join(["h" * 128] * 9)
    async with governed(row("/")) as colony:
        await colony.apply({"diff": adding(f"{hive}/a")})
        manifest = json.dumps({"scope": hive, "diff": {"add_nodes": many}})
        assert await submit(colony, Submission.of(manifest)) == "limit_exceeded"


async def test_a_requester_can_park_only_so_much(autojump_clock):
    async with governed(row("/", "ask")) as colony:
        assert [await submit(colony, relay_at(f"n{n}")) for n in range(21)] == ["parked"] * 20 + [
            "limit_exceeded"
        ]


@pytest.mark.parametrize("commits", range(6))
async def test_a_crash_at_any_moment_gives_one_change_and_one_receipt(tmp_path, commits, autojump_clock):
    async with governed(row("/"), path=tmp_path / "c.db") as colony:
        await colony.wait_idle()
    async with simulate(tmp_path / "c.db") as colony:
        await colony.tell("/agent", relay_at("a"))
    with pytest.raises(Crash):
        async with governed(row("/"), path=tmp_path / "c.db", crash_after=commits) as colony:
            await colony.wait_idle()
            raise Crash
    async with governed(row("/"), path=tmp_path / "c.db") as colony:
        assert [x.outcome for x in await receipts(colony)] == ["committed"]
        assert [x.outcome for x in await colony.ledger.mutations()] == ["committed"] * 2


@pytest.mark.parametrize("name", [each.name for each in shipped()])
def test_no_shipped_template_closes_the_loop_or_allows(name):
    cells, wires = expand(name)
    kinds = {path: type(cell).__name__ for path, cell in cells.items()}
    assert not any(getattr(cell, "policy", ()) for path, cell in cells.items() if kinds[path] == "Broker")
    assert {kinds[wire.source] for wire in wires if wire.target == "/colony/mutations"} <= {"Submit"}
    if {"Submit", "Builder"} & set(kinds.values()):
        assert set(kinds.values()) <= {"Submit", "Builder", "Broker"}
        assert not any(kinds.get(wire.source) == "Builder" for wire in wires)
