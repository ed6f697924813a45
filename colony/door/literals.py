"""Finding a header's text that reads as CEL. Its author most likely expects it to be computed.

Only what is new is looked at. A stored edge or template keeps its text, and a `match` may name it.
"""

import json
from collections.abc import Iterator

from colony.conditions import reads_as_expression
from colony.diff import Modifier
from colony.door.codes import Code, at, fault
from colony.door.substitution import masked
from colony.door.templates import NodeDoc
from colony.receipts import Fault

_MAX_CHARACTERS_SHOWN = 120


def ambiguous_literals(modifier: Modifier | None, place: str) -> Iterator[Fault]:
    """`place` is that of the edge. What a `${ctx.key}` stands for is data, and never reads as CEL."""
    if modifier is None:
        return
    for part, headers in ("hop", modifier.set_hop), ("context", modifier.set_context):
        for name, value in headers.items():
            if (part, name) == ("hop", "route"):
                continue  # Refused in any spelling.
            if isinstance(value, str) and reads_as_expression(masked(value)):
                where = at(at(place, f"modifier.set_{part}"), name)
                yield fault(Code.EDGE_SCHEMA, where, _both_spellings(part, name, value, place))


def ambiguous_literals_in(node: NodeDoc, place: str) -> Iterator[Fault]:
    for index, edge in enumerate(node.edges):
        yield from ambiguous_literals(edge.modifier, at(at(place, "edges"), index))
    for name, inner in node.cells.items():
        yield from ambiguous_literals_in(inner, at(at(place, "cells"), name))


def _both_spellings(part: str, name: str, text: str, place: str) -> str:
    def spelled(source: str) -> str:
        if ".toml:" in place:
            key = name if name.isascii() and name.isidentifier() else _quoted(name)
            return f"compute_{part} = {{ {key} = {_quoted(source)} }}"
        return f'"compute_{part}": {{{_quoted(name)}: {_quoted(source)}}}'

    if len(text) > _MAX_CHARACTERS_SHOWN:
        text = f"{text[:_MAX_CHARACTERS_SHOWN]}..."
    as_cel_string = _quoted(text) if "'" in text or '"' in text else f"'{_quoted(text)[1:-1]}'"
    return (
        f"this reads as CEL, and set_{part} would deliver it as text. "
        f"To compute the header, write {spelled(text)}. For this very text, write {spelled(as_cel_string)}"
    )


def _quoted(text: str) -> str:
    """JSON, TOML and CEL all read this form."""
    return json.dumps(text, ensure_ascii=False)
