import math

import anyio
import msgspec
import pytest

from colony import Cell, ColonyError, Context, Message, Tune, handler
from colony.testing import simulate
from colony.upgrades import check_db
from tests.specimens import Read, dead, edges


class Dial(Cell):
    level: int = 1
    label: str = ""

    tunable = ("level",)

    def __post_init__(self):
        if self.level > 10:
            raise ValueError("level goes up to 10")

    @handler
    async def read(self, _: Read) -> int:
        return self.level


class Turn(Message):
    path: str
    update: Tune


class Hand(Cell):
    emits = (Tune,)

    @handler
    async def turn(self, turn: Turn, ctx: Context[None]) -> str:
        try:
            return f"was {await ctx.tune(turn.path, turn.update)}, now {ctx.tunables()}"
        except ColonyError as error:
            return str(error)


def panel(path=None, **params):
    cells = {"dial": {"type": "Dial", "params": params}, "other": {"type": "Dial"}, "hand": {"type": "Hand"}}
    return simulate(path, root={"cells": cells, "edges": edges(("hand", "dial"))}, cells=[Dial, Hand])


async def turn(colony, values, path="dial", **expect):
    return await colony.ref("/hand", Hand).ask(Hand.turn, Turn(path, Tune(values, expect)))


async def level(colony):
    return await colony.ref("/dial", Dial).ask(Dial.read, Read())


async def test_an_overlay_is_not_a_mutation_and_lasts_until_the_operator_edits_that_param(
    tmp_path, autojump_clock
):
    async with panel(tmp_path / "c.db") as colony:
        assert await turn(colony, {"level": 5}) == "was {'level': 1}, now {'/dial': {'level': 5}}"
        graph = await colony.ledger.graph()
        assert (graph.revision, graph.nodes[0].params, graph.nodes[0].tuned) == (1, {}, {"level": 5})
        assert (await colony.ledger.stats("/dial")).turns == 0
    for params, expected in [({}, 5), ({"label": "x"}, 5), ({"level": 1}, 1), ({}, 1)]:
        async with panel(tmp_path / "c.db", **params) as colony:
            assert await level(colony) == expected


@pytest.mark.parametrize(
    ("values", "how", "cause"),
    [
        ({"label": "x"}, {}, "'label' is not a tunable param"),
        ({"level": "high"}, {}, "Expected `int`"),
        ({"level": 11}, {}, "level goes up to 10"),
        ({"level": 3}, {"level": 2}, "level is 1, not the expected 2"),
        ({"level": 3}, {"path": "other"}, "no edge carries a Tune"),
    ],
)
async def test_a_refused_update_changes_nothing(values, how, cause, autojump_clock):
    async with panel() as colony:
        assert cause in await turn(colony, values, **how)
        assert await level(colony) == 1
        assert not any(node.tuned for node in (await colony.ledger.graph()).nodes)


async def try_level(colony, value):
    return await colony.ref("/hand", Hand).ask(
        Hand.turn, Turn("dial", Tune({"level": value}, provisional=True))
    )


async def remove(colony, name):
    await colony.apply({"diff": {"remove_nodes": [{"match": {"name": name}}]}})


@pytest.mark.parametrize("before", [1, 4])
async def test_provisional_values_are_undone_when_their_sender_is_removed(tmp_path, autojump_clock, before):
    async with panel(tmp_path / "c.db") as colony:
        await turn(colony, {"level": before})
        await try_level(colony, 5)
        await try_level(colony, 6)
        await remove(colony, "other")
    async with simulate(tmp_path / "c.db", cells=[Dial, Hand]) as colony:
        assert await level(colony) == 6
        await colony.apply({"diff": {"move_nodes": [{"match": {"name": "hand"}, "to": "moved"}]}})
        assert await level(colony) == 6
        await remove(colony, "moved")
        assert await level(colony) == before


@pytest.mark.parametrize("how", ["sender", "operator", "edit"])
async def test_a_later_update_or_edit_is_not_undone(autojump_clock, how):
    async with panel() as colony:
        await turn(colony, {"level": 4})
        await try_level(colony, 5)
        if how == "sender":
            await turn(colony, {"level": 5})
        elif how == "operator":
            await colony.tell("/dial", Tune({"level": 5}))
        else:
            edit = {"match": {"name": "dial"}, "with": {"template": "Dial", "params": {"level": 5}}}
            await colony.apply({"diff": {"replace_nodes": [edit]}})
        assert await level(colony) == 5
        await remove(colony, "hand")
        assert await level(colony) == 5


async def test_the_sender_of_a_provisional_value_can_be_removed_after_its_target(autojump_clock):
    async with panel() as colony:
        await try_level(colony, 5)
        await remove(colony, "dial")
        await remove(colony, "hand")
        assert [node.path for node in (await colony.ledger.graph()).nodes] == ["/other"]


class SlowDial(Dial):
    @handler
    async def work(self, _: Turn) -> None:
        await anyio.sleep(60)


async def test_a_provisional_value_that_arrives_after_its_sender_was_removed_is_refused(autojump_clock):
    root = {
        "cells": {"dial": {"type": "SlowDial"}, "hand": {"type": "Hand"}},
        "edges": edges(("hand", "dial")),
    }
    async with simulate(root=root, cells=[SlowDial, Hand]) as colony:
        update = Turn("dial", Tune({"level": 5}, provisional=True))
        await colony.tell("/dial", update)
        await colony.tell("/hand", update)
        await anyio.sleep(1)
        await remove(colony, "hand")
        assert anyio.current_time() < 60
        assert await colony.ref("/dial", SlowDial).ask(Dial.read, Read()) == 1


async def test_the_operator_cannot_send_a_provisional_value(autojump_clock):
    async with panel() as colony:
        await colony.tell("/dial", Tune({"level": 5}, provisional=True))
        assert await level(colony) == 1
        assert await dead(colony) == ["handler_failed"]


async def test_a_refused_update_that_nobody_waits_for_is_a_dead_letter(autojump_clock):
    async with panel() as colony:
        await colony.tell("/dial", Tune({"level": 11}))
        assert await dead(colony) == ["handler_failed"]


async def test_a_new_version_loses_only_the_tuned_values_that_no_longer_fit(autojump_clock, tmp_path):
    def version(*names):
        fields = [(name, int, 1) for name in names]
        return msgspec.defstruct("Mixer", fields, bases=(Cell,), namespace={"tunable": names})

    root = {"cells": {"mixer": {"type": "Mixer"}}}
    async with simulate(tmp_path / "c.db", root=root, cells=[version("bass", "padding", "treble")]) as colony:
        await colony.tell("/mixer", Tune({"bass": 2, "padding": 3, "treble": 4}))
        await colony.wait_idle()
    second = version("bass", "pad", "treble")
    autojump_clock.autojump_threshold = math.inf  # The check reads in a thread.
    [warning] = (await check_db(tmp_path / "c.db", cells=[second])).warnings
    assert (warning.path, warning.field) == ("/mixer", "padding")
    autojump_clock.autojump_threshold = 0
    async with simulate(tmp_path / "c.db", cells=[second]) as colony:
        await colony.flush()
        assert (await colony.ledger.graph()).nodes[0].tuned == {"bass": 2, "treble": 4}


async def test_whoever_tunes_is_not_told_the_value_of_a_variable(monkeypatch, autojump_clock):
    monkeypatch.setenv("CODE", "zebra crossing")
    monkeypatch.setenv("MODEL", "owner/some-model")
    llm = {"type": "llm", "params": {"model": "${MODEL}", "system": "The code is ${CODE}."}}
    root = {"cells": {"llm": llm, "hand": {"type": "Hand"}}, "edges": edges(("hand", "llm"))}
    async with simulate(root=root, cells=[Hand]) as colony:
        tuned = await turn(colony, {"max_tokens": 9}, "llm")
        refused = await turn(colony, {"max_tokens": 8}, "llm", system="a guess")
    assert "'max_tokens': 9" in tuned and "owner/some-model" in tuned and "zebra" not in tuned
    assert "system is 'The code is ${CODE}.'" in refused
