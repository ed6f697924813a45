"""Describing a plan's changes as lines of text, for receipts and logs."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from colony.door.draft import GraphChanges
from colony.graph import Edge, Node
from colony.ledger.views import EdgeView
from colony.words import counted

_MAX_LINES = 1000
_MAX_VALUE_CHARACTERS = 200


def describe(changes: GraphChanges) -> tuple[str, ...]:
    lines = list(islice(_lines(changes), _MAX_LINES + 1))
    if len(lines) > _MAX_LINES:
        edges = len(changes.cut) + len(changes.drawn)
        lines[-1] = f"and more: {len(changes.nodes):,} nodes and {edges:,} edges change in all"
    return tuple(lines)


def _lines(changes: GraphChanges) -> Iterator[str]:
    resumed = set(changes.resumed)
    yield from (f"register the template {name}" for name in changes.templates)
    yield from (f"disconnect {_edge(edge)}" for edge in changes.cut)
    yield from (f"remove {old.path} ({old.type})" for old, new in changes.nodes if old and not new)
    yield from (f"purge the state and tables of {path}" for path in changes.purged)
    for old, new in changes.nodes:
        if old and new:
            yield from _differences(old, new)
        elif new:
            params = "".join(f" {name}={_value(value)}" for name, value in new.params.items())
            yield f"{'resume' if new.path in resumed else 'add'} {new.path} ({new.type}){params}"
    yield from (f"connect {_edge(edge)}" for edge in changes.drawn)
    for path, table, count in changes.seeded:
        yield f"seed {table} of {path} with {counted(count, 'row')}"


def _differences(old: Node, new: Node) -> Iterator[str]:
    if old.path != new.path:
        yield f"move {old.path} to {new.path}"
    if old.type != new.type:
        yield f"rename the type of {new.path} from {old.type} to {new.type}"
    for name in {**old.params, **new.params}:
        was, now = (_value(x.params[name]) if name in x.params else "the default" for x in (old, new))
        if was != now or old.params.get(name) != new.params.get(name):
            yield f"change {name} of {new.path} from {was} to {now}"
    if old.contract != new.contract:
        yield f"change the ports and promises of {new.path}"
    if new.successor and new.successor != old.successor:
        yield f"swap out {new.path}"


def _edge(edge: Edge) -> str:
    condition = f" if {edge.condition}" if edge.condition else ""
    modifier = f" with {_value(EdgeView.of(edge).modifier)}" if edge.modifier else ""
    return f"{edge}{condition}{modifier}{' by default' if edge.default else ''}"


def _value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[:_MAX_VALUE_CHARACTERS]}..."
