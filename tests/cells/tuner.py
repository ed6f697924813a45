"""A guarded cell that tunes others along its edges, as argus does."""

from typing import Any

from colony import Cell, Colony, Context, Message, Tune, handler
from colony.llm import ModelSpec
from colony.testing import ScriptedModel


class Move(Message):
    path: str
    values: dict[str, Any]


class Tuner(Cell):
    emits = (Tune,)
    guarded = True

    @handler
    async def move(self, move: Move, ctx: Context[None]) -> dict[str, Any]:
        return await ctx.tune(move.path, Tune(move.values))


def with_tuner(root: dict[str, Any], target: str) -> dict[str, Any]:
    return {
        "cells": {**root["cells"], "tuner": {"type": "Tuner"}},
        "edges": [{"from": "tuner", "to": target}],
    }


async def tune(colony: Colony, path: str, **values: Any) -> dict[str, Any]:
    """Return the tunable params as they were."""
    return await colony.ref("/tuner", Tuner).ask(Tuner.move, Move(path, values))


async def scores(colony: Colony, path: str, **window: float) -> dict[str, tuple[int, float]]:
    """Return each score's count and mean."""
    await colony.wait_idle()
    await colony.flush()
    return {name: (x.count, x.mean) for name, x in (await colony.ledger.stats(path, **window)).scores.items()}


class ModelsByName(ScriptedModel):
    """`usual` stands in for every model that has no script of its own."""

    def __init__(self, usual: ScriptedModel, **others: ScriptedModel) -> None:
        self._usual, self._others = usual, others
        super().__init__(lambda _: None)

    def backend(self, spec: ModelSpec) -> Any:
        return self._others.get(spec.name, self._usual).backend(spec)
