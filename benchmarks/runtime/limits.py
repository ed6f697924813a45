"""How quickly the door refuses a mutation that exceeds its limits."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from colony import MutationRejected, open_colony


def _with_params(params: str) -> str:
    return (
        '{"diff": {"add_nodes": [{"name": "a", "template": "relay", "override_params": {"x": '
        + params
        + "}}]}}"
    )


def _with_toml(text: str) -> dict[str, Any]:
    return {"diff": {"add_templates": [{"name": "deep", "files": {"template.toml": text}}]}}


def _bomb() -> dict[str, Any]:
    """Ten templates that grow into a billion nodes."""
    templates = []
    for level in range(10):
        cells = {f"c{n}": {"template": f"t{level - 1}" if level else "relay"} for n in range(10)}
        document = json.dumps({"name": f"t{level}", "version": "1.0.0", "cells": cells})
        templates.append({"name": f"t{level}", "files": {"template.json": document}})
    return {"diff": {"add_templates": templates, "add_nodes": [{"name": "a", "template": "t9"}]}}


TOO_MUCH: dict[str, Callable[[], Any]] = {
    "body size": lambda: _with_params(f'"{"x" * (100 << 20)}"'),
    "values": lambda: _with_params(f"[{'0,' * 3_000_000}0]"),
    "nesting": lambda: _with_params("[" * 100 + "]" * 100),
    "nesting past the stack": lambda: _with_params("[" * 1_000_000 + "]" * 1_000_000),
    "a dotted TOML key": lambda: _with_toml("a." * 20_000 + "a = 1"),
    "a dotted TOML header": lambda: _with_toml("[" + "a." * 1_000_000 + "a]"),
    "many deep TOML keys": lambda: _with_toml("".join(f"k{n}{'.a' * 60} = 1\n" for n in range(50_000))),
    "nodes, listed": lambda: json.dumps(
        {"diff": {"add_nodes": [{"name": f"n{n}", "template": "relay"} for n in range(100_001)]}}
    ),
    "nodes, by templates": _bomb,
    "bodies": lambda: {"manifest": [{"diff": {}}] * 1001},
    "path depth": lambda: {"diff": {"add_nodes": [{"name": "a/" * 40 + "a", "template": "relay"}]}},
    "condition macros": lambda: {
        "diff": {
            "add_edges": [{"from": "a", "to": "a", "condition": "[1,2,3].all(x, " * 40 + "true" + ")" * 40}]
        }
    },
    "condition length": lambda: {
        "diff": {"add_edges": [{"from": "a", "to": "a", "condition": "1==1||" * 99_999}]}
    },
}


async def _refusals() -> dict[str, float]:
    seconds = {}
    async with open_colony() as colony:
        for what, make in TOO_MUCH.items():
            body, began = make(), time.perf_counter()
            with suppress(MutationRejected):
                await colony.apply(body)
                raise AssertionError(f"{what} was not refused")
            seconds[what] = time.perf_counter() - began
    return seconds


def refusals() -> dict[str, float]:
    return anyio.run(_refusals)
