"""A small colony for argus to work on: a worker under steady load, on the virtual clock."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

from cells.argus.charter.cell import CharterCell, Enable, Load
from cells.argus.charter_schema import Charter
from cells.argus.receipts.chain import RECEIPTS, ArgusReceipt
from cells.basic.timer import Tick
from colony import Cell, Colony, Context, handler
from colony.testing import ScriptedModel, simulate

MINUTE = 60
WINDOW = 24 * MINUTE
GOAL = {
    "id": "faster",
    "metric": "latency_mean",
    "direction": "lower",
    "window_minutes": WINDOW / MINUTE,
    "quality_gate": "score.correct >= 0.8",
    "enabled": True,
}
WIRE = {"from": "argus", "to": "worker"}


class Worker(Cell):
    """Takes `effort` hundredths of a second. Below `needs` it is wrong, and below `floor` it raises."""

    effort: int = 100
    colour: int = 10
    needs: int = 0
    floor: int = 0
    name: str = "worker"
    ceiling: int = 10_000

    tunable = ("effort", "colour")

    def __post_init__(self) -> None:
        if self.effort == 66 or self.effort > self.ceiling:
            raise ValueError(f"effort may not be {self.effort}")

    @handler
    async def work(self, _: Tick, ctx: Context[None]) -> None:
        if self.effort < self.floor:
            raise RuntimeError("too little effort")
        await anyio.sleep(self.effort / 100)
        ctx.score("correct", self.effort >= self.needs)


def change(value: object = 50, **more: object) -> dict[str, object]:
    return {"action": "change", "param": "effort", "value": value, "revert_to": 100, "why": "less", **more}


def root(*, wired: bool = True, **params: object) -> dict[str, Any]:
    """The judge has a model, so that a test can script its choices."""
    clock, judge = {"every": "52w", "at_start": False}, {"model": "scripted"}
    return {
        "cells": {
            "argus": {"template": "argus", "params": {"clock": clock, "probe": {"seed": 1}, "judge": judge}},
            "load": {"type": "timer", "params": {"every": "20s"}},
            "worker": {"type": "Worker", "params": params},
        },
        "edges": [{"from": "load", "to": "worker"}, *[WIRE] * wired],
    }


@dataclass
class Rig:
    colony: Colony
    model: ScriptedModel
    path: str = "/argus"

    async def load(self, *goals: dict[str, Any], **rest: object) -> None:
        charter = Charter.model_validate({"goals": goals or [GOAL], **rest})
        await self.colony.ref(f"{self.path}/charter", CharterCell).ask(CharterCell.load, Load(charter))

    async def enable(self, goal: str, enabled: bool) -> None:
        await self.colony.ref(f"{self.path}/charter", CharterCell).ask(
            CharterCell.enable, Enable(goal, enabled)
        )

    async def tick(self) -> ArgusReceipt:
        await self.colony.tell(self.path, Tick())
        return await self.after(5)

    async def after(self, seconds: float) -> ArgusReceipt:
        """Return the latest receipt, so many seconds from now."""
        await anyio.sleep(seconds)
        return (await self.receipts())[-1]

    async def receipts(self) -> list[ArgusReceipt]:
        await self.colony.flush()
        return await self.colony.ledger.scan(f"{self.path}/receipts", RECEIPTS)

    async def begin(self, *goals: dict[str, Any], **rest: object) -> ArgusReceipt:
        """Load a charter, let a window of traffic pass, and tick."""
        await self.load(*goals, **rest)
        await anyio.sleep(WINDOW)
        return await self.tick()

    async def effort(self, path: str = "/worker") -> int:
        await self.colony.flush()
        [node] = [node for node in (await self.colony.ledger.graph()).nodes if node.path == path]
        return int(({"effort": 100} | node.params | node.tuned)["effort"])

    async def until_effort(self, effort: int) -> None:
        with anyio.fail_after(WINDOW):
            while await self.effort() != effort:  # noqa: ASYNC110
                await anyio.sleep(7)

    async def edit(self, **params: object) -> None:
        replaced = {"match": {"name": "worker"}, "with": {"template": "Worker", "params": params}}
        await self.colony.apply({"diff": {"replace_nodes": [replaced]}})


@asynccontextmanager
async def rig(
    script: list[object] | Callable[..., object] | None = None,
    *,
    db: Path | None = None,
    document: dict[str, Any] | None = None,
    cells: tuple[type[Cell], ...] = (),
    crash_after: int | None = None,
    thinks: float = 0,
    **params: object,
) -> AsyncIterator[Rig]:
    model = ScriptedModel([change()] if script is None else script, seconds=thinks)
    document = document or root(**params)  # type: ignore[arg-type]
    async with simulate(
        db, root=document, cells=[Worker, *cells], model=model, crash_after=crash_after
    ) as colony:
        yield Rig(colony, model)


def ending(receipt: ArgusReceipt) -> tuple[str, str]:
    return receipt.outcome, receipt.reason
