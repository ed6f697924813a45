"""A `Tune` that changes a cell's models: what is checked, and who may send it."""

from contextlib import asynccontextmanager

import anyio
import pytest
from msgspec.structs import replace

from cells.basic.llm import Llm
from colony import Cell, Context, Message, MutationRejected, Tune, handler, testing
from colony.llm import ModelSpec
from colony.llm.errors import OverBudget
from colony.opening import boot
from colony.testing import simulate
from tests.runtime.test_tuning import Hand, Turn
from tests.specimens import edges


class Steward(Hand):
    guarded = True


class Forwarder(Cell):
    guarded = True
    emits = (Tune,)

    @handler
    async def tune(self, _: Tune, ctx: Context[None]) -> None:
        ctx.forward()


class CatchAll(Cell):
    guarded = True
    emits = (Tune,)

    @handler
    async def anything(self, _: Message, ctx: Context[None]) -> None:
        ctx.forward()


class Seat(Cell):
    """Its model is not all in one param, and it does not touch the host."""

    model: str
    lanes: int = 4
    concurrency = 2
    tunable = ("model",)

    def models(self):
        return [ModelSpec(self.model, self.lanes)]


class Machine:
    """Has room for so many lanes, and takes `seconds` to say whether models fit."""

    def __init__(self):
        self.room, self.seconds, self.gone, self.checks = 12, 0, {"gone.gguf"}, []

    def why_unusable(self, spec):
        return f"there is no model file {spec.name}" if spec.name in self.gone else None

    async def why_refused(self, asked, staying):
        self.checks.append(sorted(spec.name for spec in {*asked, *staying}))
        await anyio.sleep(self.seconds)
        lanes = sum(spec.lanes for spec in {*asked, *staying})
        return OverBudget(f"{lanes} lanes do not fit") if lanes > self.room else None


@pytest.fixture
def machine(monkeypatch):
    def on_the_machine(path, root, cells, settings, connect):
        settings = replace(settings, why_unusable=found.why_unusable, why_refused=found.why_refused)
        return boot(path, root, cells, settings, connect)

    found = Machine()
    monkeypatch.setattr(testing, "boot", on_the_machine)
    return found


@asynccontextmanager
async def office(path=None, hand="Steward", dial="llm", **params):
    cells = {"dial": {"type": dial, "params": {"model": "m/a", **params}}, "hand": {"type": hand}}
    root = {"cells": cells, "edges": edges(("hand", "dial"))}
    async with simulate(path, root=root, cells=[Hand, Steward, Forwarder, CatchAll, Seat]) as colony:
        yield colony


async def turn(colony, values):
    is_steward = any(node.type == "Steward" for node in (await colony.ledger.graph()).nodes)
    return await colony.ref("/hand", Steward if is_steward else Hand).ask(
        Hand.turn, Turn("dial", Tune(values))
    )


async def tuned(colony, path="/dial"):
    return next(node.tuned for node in (await colony.ledger.graph()).nodes if node.path == path)


async def switch(colony, model):
    said = await turn(colony, {"model": model})
    return "ok" if said.startswith("was") else said.removeprefix("/dial: ")


async def test_a_new_model_must_fit_beside_the_declared_the_present_and_other_cells(machine, autojump_clock):
    async with office() as colony:
        await colony.spawn("/other", Llm("m/other"))
        assert await switch(colony, "m/b") == "ok"
        assert await switch(colony, "m/c") == "kv_budget_exceeded: 16 lanes do not fit"
        assert machine.checks[-1] == ["m/a", "m/b", "m/c", "m/other"]
        assert await switch(colony, "gone.gguf") == "invalid_params: there is no model file gone.gguf"
        assert await tuned(colony) == {"model": "m/b"}


async def test_going_back_is_never_checked_even_after_a_restart(machine, tmp_path, autojump_clock):
    async with office(tmp_path / "c.db") as colony:
        assert [await switch(colony, x) for x in ("m/b", "m/c")] == ["ok"] * 2
        machine.room, machine.gone, machine.checks = 0, {"m/a", "m/b", "m/c"}, []
        assert [await switch(colony, x) for x in ("m/b", "m/c") * 2] == ["ok"] * 4
        await turn(colony, {"max_tokens": 8})
        assert machine.checks == []
    async with office(tmp_path / "c.db") as colony:
        assert [await switch(colony, x) for x in ("m/b", "m/a")] == ["ok"] * 2
        assert (await switch(colony, "m/c")).startswith("invalid_params")


@pytest.mark.parametrize(("idle_seconds", "outcome"), [(900, "ok"), (None, "kv_budget_exceeded")])
async def test_a_model_that_was_left_counts_only_if_it_never_unloads(
    machine, idle_seconds, outcome, autojump_clock
):
    machine.room = 8
    async with office() as colony:
        assert await switch(colony, {"name": "m/b", "idle_seconds": idle_seconds}) == "ok"
        await switch(colony, "m/a")
        assert (await switch(colony, "m/c")).startswith(outcome)


async def test_the_door_counts_both_the_declared_and_the_tuned_model(machine, autojump_clock):
    machine.room = 8
    async with office() as colony:
        await switch(colony, "m/b")
        with pytest.raises(MutationRejected, match="12 lanes"):
            await colony.spawn("/other", Llm("m/other"))


async def test_an_edit_of_another_param_is_checked_with_the_tuned_model(machine, autojump_clock):
    async with office(dial="Seat") as colony:
        await switch(colony, "m/b")
        with pytest.raises(MutationRejected, match="14 lanes"):
            await colony.spawn("/dial", Seat("m/a", lanes=7))
        await colony.spawn("/dial", Seat("m/d", lanes=12))
        assert await tuned(colony) == {}


async def test_a_boot_warns_of_a_tuned_model_that_has_gone(machine, tmp_path, caplog, autojump_clock):
    async with office(tmp_path / "c.db") as colony:
        await switch(colony, "m/b")
    machine.gone = {"m/b"}
    async with office(tmp_path / "c.db", max_tokens=9):
        assert "calls of a model may fail: there is no model file m/b" in caplog.text
        assert machine.checks[-1] == ["m/a", "m/b"]


async def test_a_slow_check_is_a_refusal_within_the_minute(machine, autojump_clock):
    async with office() as colony:
        machine.seconds = 3600
        assert (await switch(colony, "m/b")).startswith("invalid_params: the models could not be checked")
        assert anyio.current_time() < 60 and await tuned(colony) == {}


async def test_two_updates_and_a_mutation_cannot_take_the_same_room(machine, autojump_clock):
    async with office() as colony:
        await colony.spawn("/other", Llm("m/other"))
        machine.seconds = 5
        await colony.tell("/dial", Tune({"model": "m/b"}))
        await anyio.sleep(1)
        await colony.tell("/other", Tune({"model": "m/c"}))
        with pytest.raises(MutationRejected, match="16 lanes"):
            await colony.spawn("/third", Llm("m/d"))
        await colony.wait_idle()
        await colony.flush()
        assert (await tuned(colony), await tuned(colony, "/other")) == ({"model": "m/b"}, {})


async def test_a_revert_does_not_overtake_an_update_that_is_being_checked(machine, autojump_clock):
    async with office(dial="Seat") as colony:
        machine.seconds = 5
        await colony.tell("/dial", Tune({"model": "m/b"}))
        assert (await turn(colony, {"model": "m/a"})).startswith("was {'model': 'm/b'}")
        assert await tuned(colony) == {}


@pytest.mark.parametrize(
    ("dial", "values"),
    [
        ("llm", {"model": {"name": "x", "endpoint": "http://models.invalid/v1"}}),
        ("llm", {"system": "Say yes."}),
        ("Seat", {"model": "m/b"}),
    ],
)
async def test_a_cell_that_is_not_guarded_may_change_no_model_and_no_prompt(dial, values, autojump_clock):
    async with office(hand="Hand", dial=dial) as colony:
        assert "/hand is not guarded" in await turn(colony, values)
        assert await tuned(colony) == {}
    async with office(hand="Steward", dial=dial) as colony:
        await turn(colony, values)
        assert (await tuned(colony)).keys() == values.keys()


async def test_any_cell_may_still_change_a_number(autojump_clock):
    async with office(hand="Hand") as colony:
        await turn(colony, {"max_tokens": 8, "model": "m/a", "system": ""})
        assert await tuned(colony) == {"max_tokens": 8}


@pytest.mark.parametrize(
    ("hand", "cause"),
    [("relay", "is not guarded"), ("Forwarder", "can pass on"), ("CatchAll", "can pass on")],
)
async def test_a_cell_that_passes_an_update_on_does_not_lend_it_its_permissions(hand, cause, autojump_clock):
    async with office(hand=hand) as colony:
        await colony.tell("/hand", Tune({"model": "m/b"}))
        await colony.wait_idle()
        await colony.flush()
        [letter] = await colony.ledger.dead_letters()
        assert f"/hand {cause}" in letter.detail and await tuned(colony) == {}
        await colony.retry(letter.id)
        await colony.wait_idle()
        await colony.flush()
        assert await tuned(colony) == {}
