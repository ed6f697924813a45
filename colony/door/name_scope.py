"""Resolving and validating the paths and edges of a document, relative to its scope."""

import math
import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from colony import diff, paths
from colony.codec import encode
from colony.door.error_codes import Code, at, refuse
from colony.door.limits import MAX_NAME_CHARACTERS, MAX_PATH_DEPTH
from colony.door.substitution import resolved
from colony.edge_conditions import (
    MAX_CONDITION_CHARACTERS,
    MAX_MACROS,
    compile_condition,
    compile_header,
    count_macros,
)
from colony.graph import Edge, EdgeModifier
from colony.messages import MAX_HEADER_BYTES, Headers, HeaderValue

_NAME = re.compile(r"\w[\w.@:+-]*")


class NameScope(Struct, frozen=True):
    """The hive that names are relative to, and the values of placeholders there."""

    hive: str
    ctx: Headers
    environ: Mapping[str, str]
    is_root_document: bool = False

    def text(self, text: str, place: str) -> str:
        return resolved(text, self.ctx, self.environ, place)

    def endpoint(self, name: str, place: str) -> str:
        """Return the path of a node in the hive, or of the hive itself for `.`."""
        name = self.text(name, place)
        path = paths.join(self.hive, name)
        if paths.is_within(name, paths.RESERVED) or paths.is_within(path, paths.RESERVED):
            why = f"{paths.RESERVED} is the substrate's; only a root document may wire a cell to {paths.DOOR}"
            raise refuse(Code.SCOPE_OUT_OF_BOUNDS, place, why)
        if name.startswith("/") or ".." in name.split("/"):
            why = f"{name!r} leaves its scope, {self.hive}; write a path with no leading / and no .."
            raise refuse(Code.SCOPE_OUT_OF_BOUNDS, place, why)
        if not name:
            raise refuse(Code.SCHEMA, place, "a name cannot be empty")
        return path

    def node(self, name: str, place: str) -> str:
        path = self.endpoint(name, place)
        if path == self.hive:
            raise refuse(
                Code.SCOPE_OUT_OF_BOUNDS, place, f"{name!r} is the scope itself; name a node inside it"
            )
        return path

    def new_node(self, name: str, place: str) -> str:
        path = self.node(name, place)
        check_path(path, place)
        return path

    def edge(self, written: diff.AddEdge, place: str) -> Edge:
        to_door = self.is_root_document and written.to == paths.DOOR
        source = self.endpoint(written.source, at(place, "from"))
        target = paths.DOOR if to_door else self.endpoint(written.to, at(place, "to"))
        if source == target == self.hive:
            raise refuse(Code.EDGE_SCHEMA, place, "an edge cannot lead from a rim to the same rim")
        condition = self._condition(written.condition, at(place, "condition"))
        return Edge(source, target, condition, self.modifier(written.modifier, place), written.default)

    def _condition(self, written: str | None, place: str) -> str | None:
        return None if written is None else self._cel(written, place, "a condition", compile_condition)

    def _cel(self, written: str, place: str, noun: str, parse: Callable[[str], object]) -> str:
        source = self.text(written, place)
        if len(source) > MAX_CONDITION_CHARACTERS or count_macros(source) > MAX_MACROS:
            limit = f"{noun} may have at most {MAX_CONDITION_CHARACTERS:,} characters"
            raise refuse(Code.LIMIT_EXCEEDED, place, f"{limit}, and {MAX_MACROS} macros such as exists")
        try:
            parse(source)
        except ValueError as error:
            raise refuse(Code.EDGE_SCHEMA, place, str(error)) from None
        return source

    def modifier(self, written: diff.Modifier | None, place: str) -> EdgeModifier | None:
        if written is None:
            return None
        place = at(place, "modifier")
        if "route" in (*written.set_hop, *written.compute_hop, *written.delete_hop):
            raise refuse(Code.EDGE_SCHEMA, place, "hop.route is the message's type, and cannot be changed")
        modifier = EdgeModifier(
            self._headers(written.set_hop, place),
            self._headers(written.set_context, place),
            tuple(sorted(set(written.delete_hop))),
            tuple(sorted(set(written.delete_context))),
            self._computed(written.compute_hop, written.set_hop, at(place, "compute_hop")),
            self._computed(written.compute_context, written.set_context, at(place, "compute_context")),
        )
        if len(encode(modifier)) > MAX_HEADER_BYTES:
            raise refuse(
                Code.LIMIT_EXCEEDED, place, f"a modifier may take at most {MAX_HEADER_BYTES:,} bytes"
            )
        return None if modifier == EdgeModifier() else modifier

    def _headers(self, headers: Headers, place: str) -> tuple[tuple[str, HeaderValue], ...]:
        if any(isinstance(value, float) and math.isinf(value) for value in headers.values()):
            raise refuse(Code.EDGE_SCHEMA, place, "a header's number must be finite")
        return tuple(
            (name, self.text(value, place) if isinstance(value, str) else value)
            for name, value in sorted(headers.items())
        )

    def _computed(
        self, written: Mapping[str, str], fixed: Headers, place: str
    ) -> tuple[tuple[str, str], ...]:
        computed = []
        for name, source in sorted(written.items()):
            where = at(place, name)
            if name in fixed:
                raise refuse(Code.EDGE_SCHEMA, where, f"{name!r} is both set and computed; keep one of them")
            computed.append((name, self._cel(source, where, "a header's expression", compile_header)))
        return tuple(computed)


def check_path(path: str, place: str) -> None:
    """Refuse a path that no node may have."""
    names = path.split("/")[1:]
    if len(names) > MAX_PATH_DEPTH or max(map(len, names)) > MAX_NAME_CHARACTERS:
        limit = f"a path may have {MAX_PATH_DEPTH} names of {MAX_NAME_CHARACTERS} characters at most"
        raise refuse(Code.LIMIT_EXCEEDED, place, limit)
    for name in names:
        if not _NAME.fullmatch(name):
            raise refuse(
                Code.SCHEMA,
                place,
                f"{name!r} is not a valid name; use letters, digits and _, then also . - + : @",
            )
