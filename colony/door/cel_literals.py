"""Detecting literal header values that look like CEL. The author most likely expects them to be computed.

Only new edges and templates are checked. Stored ones keep their text, and a `match` may name it.
"""

import json
from collections.abc import Iterator

from colony.diff import Modifier
from colony.door.error_codes import Code, at, fault
from colony.door.substitution import masked
from colony.door.templates import NodeDoc
from colony.edge_conditions import reads_as_expression
from colony.receipts import Fault

_MAX_CHARACTERS_SHOWN = 120


def ambiguous_literals(modifier: Modifier | None, place: str) -> Iterator[Fault]:
    """`place` is the edge's place. The value of a `${ctx.key}` is data, and is never taken for CEL."""
    if modifier is None:
        return
    for part, headers in ("hop", modifier.set_hop), ("context", modifier.set_context):
        for name, value in headers.items():
            if (part, name) == ("hop", "route"):
                continue  # Changing the route is refused elsewhere, whether it is set or computed.
            if isinstance(value, str) and reads_as_expression(masked(value)):
                where = at(at(place, f"modifier.set_{part}"), name)
                yield fault(Code.EDGE_SCHEMA, where, _advice(part, name, value, place))


def ambiguous_literals_in(node: NodeDoc, place: str) -> Iterator[Fault]:
    for index, edge in enumerate(node.edges):
        yield from ambiguous_literals(edge.modifier, at(at(place, "edges"), index))
    for name, inner in node.cells.items():
        yield from ambiguous_literals_in(inner, at(at(place, "cells"), name))


def _advice(part: str, name: str, text: str, place: str) -> str:
    def example(source: str) -> str:
        if ".toml:" in place:
            key = name if name.isascii() and name.isidentifier() else _quoted(name)
            return f"compute_{part} = {{ {key} = {_quoted(source)} }}"
        return f'"compute_{part}": {{{_quoted(name)}: {_quoted(source)}}}'

    if len(text) > _MAX_CHARACTERS_SHOWN:
        text = f"{text[:_MAX_CHARACTERS_SHOWN]}..."
    as_cel_string = _quoted(text) if "'" in text or '"' in text else f"'{_quoted(text)[1:-1]}'"
    return (
        f"this reads as CEL, and set_{part} would deliver it as text. "
        f"To compute the header, write {example(text)}. For this very text, write {example(as_cel_string)}"
    )


def _quoted(text: str) -> str:
    """JSON, TOML and CEL all read this form."""
    return json.dumps(text, ensure_ascii=False)
