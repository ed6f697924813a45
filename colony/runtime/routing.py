"""Which cells an emission reaches. No I/O.

A message passes through a hive's rim without a turn. From a rim's outside it follows only edges that lead
deeper, and from its inside only edges that leave, so the walk always ends.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from colony.codec import encode
from colony.edge_conditions import Expression, as_header, compile_condition, compile_header
from colony.graph import Edge, EdgeModifier, Graph, Node
from colony.messages import MAX_HEADER_BYTES, HeaderValue
from colony.runtime.handler_errors import is_failure
from colony.runtime.outgoing import HeaderDict
from colony.values import plain

MAX_EDGES_WALKED = 200_000
"""Each computed header counts as an edge too."""


class RouteBranch(Struct, frozen=True):
    """An edge that can carry the message, and where it leads: to a cell, or through a rim to more edges."""

    edge: Edge
    cell: int | None
    onward: tuple["RouteBranch", ...] = ()
    last_trace: int | None = None
    """For a branch through a successor's edges: the last trace that may take it."""
    seen_as: Mapping[tuple[str, str], str] | None = None
    """The name that an expression uses for a renamed type, by the expression and the type's other name."""


class Recipient(Struct, frozen=True):
    cell: int
    context: HeaderDict
    hop: HeaderDict


class BadCondition(Struct, frozen=True):
    """An edge's condition failed, or a header that it computes."""

    detail: str


def plan(graph: Graph, path: str, takes: Callable[[Node], bool], *, inward: bool) -> tuple[RouteBranch, ...]:
    """Return the branches from `path` for one message type: into a hive, or else out of a cell or hive."""
    known: dict[tuple[str, bool], tuple[RouteBranch, ...]] = {}

    def branches_from(path: str, inward: bool) -> tuple[RouteBranch, ...]:
        if (path, inward) not in known:
            known[path, inward] = ()  # Successors may form a ring.
            known[path, inward] = tuple(along(path, inward)) or tuple(() if inward else inherited(path))
        return known[path, inward]

    def along(path: str, inward: bool) -> Iterator[RouteBranch]:
        for edge in graph.edges_from(path):
            target = graph.nodes[edge.target]
            if edge.enters != inward:
                continue
            if takes(target):
                yield RouteBranch(edge, target.id, seen_as=_seen_as(graph, edge))
            elif target.is_hive and (onward := branches_from(target.path, not edge.leaves)):
                yield RouteBranch(edge, None, onward, seen_as=_seen_as(graph, edge))

    def inherited(path: str) -> Iterator[RouteBranch]:
        successor = graph.nodes[path].successor
        if (
            successor
            and (node := graph.by_id.get(successor.node))
            and (onward := branches_from(node.path, False))
        ):
            yield RouteBranch(Edge(path, node.path), None, onward, successor.last_trace)

    return branches_from(path, inward)


def _seen_as(graph: Graph, edge: Edge) -> dict[tuple[str, str], str] | None:
    if not (graph.renames and (sources := _expressions(edge))):
        return None
    names: dict[str, list[str]] = {}
    for old, new in graph.renames:
        names.setdefault(new, [new]).append(old)
    seen_as: dict[tuple[str, str], str] = {}
    for source in sources:
        for each in names.values():
            if used := [x for x in each if f"'{x}'" in source or f'"{x}"' in source]:
                seen_as |= {(source, x): used[0] for x in each if x not in used}
    return seen_as


def _expressions(edge: Edge) -> list[str]:
    computed = (*edge.modifier.compute_context, *edge.modifier.compute_hop) if edge.modifier else ()
    return [source for _, source in computed] + ([edge.condition] if edge.condition else [])


def unconditional(branches: Iterable[RouteBranch], limit: int = 1000) -> list[int] | None:
    """Return the cells that the branches reach if nothing depends on the message, and otherwise None."""
    cells: list[int] = []
    for branch in branches:
        if (
            branch.edge.condition
            or branch.edge.modifier
            or branch.edge.default
            or branch.last_trace is not None
        ):
            return None
        found = [branch.cell] if branch.cell is not None else unconditional(branch.onward, limit - len(cells))
        if found is None or len(cells) >= limit:
            return None
        cells += found
    return cells


def ends(branches: tuple[RouteBranch, ...]) -> list[int]:
    """Return every cell that the branches lead to, whatever their conditions."""
    cells: dict[int, None] = {}
    seen, todo = {id(branches)}, [branches]
    while todo:
        for branch in todo.pop():
            if branch.cell is not None:
                cells[branch.cell] = None
            elif id(branch.onward) not in seen:
                seen.add(id(branch.onward))
                todo.append(branch.onward)
    return list(cells)


def through(branches: tuple[RouteBranch, ...], edge: str) -> tuple[RouteBranch, ...]:
    """Keep only the branches that cross the edge which prints as `edge`."""
    known: dict[int, tuple[RouteBranch, ...]] = {}

    def kept(branches: tuple[RouteBranch, ...]) -> tuple[RouteBranch, ...]:
        if id(branches) not in known:
            cut = (
                x if str(x.edge) == edge else replace(x, cell=None, onward=kept(x.onward)) for x in branches
            )
            known[id(branches)] = tuple(x for x in cut if x.cell is not None or x.onward)
        return known[id(branches)]

    return kept(branches)


class Walk:
    """One message's walk along the edges."""

    def __init__(self, trace: int, route: str, body: bytes) -> None:
        self._trace = trace
        self._route = route
        self._body = body
        self._fields: Any = None
        self._edges = 0

    def follow(
        self, branches: tuple[RouteBranch, ...], context: HeaderDict, hop: HeaderDict
    ) -> Iterator[Recipient | BadCondition]:
        fired = False
        for default in (False, True):
            for branch in branches:
                if branch.edge.default != default:
                    continue
                try:
                    if not self._passes(branch, context, hop):
                        continue
                    fired = True  # Even if a header fails, no default edge is taken.
                    change = branch.edge.modifier
                    headers = (
                        (context, hop) if change is None else self._modified(branch, change, context, hop)
                    )
                except ValueError as error:
                    yield BadCondition(f"{branch.edge}: {error}")
                    if self._edges > MAX_EDGES_WALKED:
                        return
                    continue
                if branch.cell is None:
                    yield from self.follow(branch.onward, *headers)
                else:
                    yield Recipient(branch.cell, *headers)
            if fired:
                return

    def _passes(self, branch: RouteBranch, context: HeaderDict, hop: HeaderDict) -> bool:
        self._edges += 1
        if self._edges > MAX_EDGES_WALKED:
            raise ValueError(f"one message may cross at most {MAX_EDGES_WALKED:,} edges")
        if branch.last_trace is not None:
            return self._trace <= branch.last_trace
        if not (condition := branch.edge.condition):
            return True
        result = self._evaluate(compile_condition, condition, branch, context, hop)
        if not isinstance(result, bool):
            raise ValueError(f"`{condition}` gave a {type(result).__name__}, not true or false")
        return result

    def _modified(
        self, branch: RouteBranch, change: EdgeModifier, context: HeaderDict, hop: HeaderDict
    ) -> tuple[HeaderDict, HeaderDict]:
        """Every expression reads the headers as they came to the edge."""
        new_context = _edit(context, change.delete_context, change.set_context)
        new_hop = _edit(hop, change.delete_hop, change.set_hop)
        if change.compute_context:
            new_context = self._computed(new_context, "context", change.compute_context, branch, context, hop)
        if change.compute_hop:
            new_hop = self._computed(new_hop, "hop", change.compute_hop, branch, context, hop)
        return new_context, new_hop

    def _computed(
        self,
        edited: HeaderDict,
        part: str,
        sources: tuple[tuple[str, str], ...],
        branch: RouteBranch,
        context: HeaderDict,
        hop: HeaderDict,
    ) -> HeaderDict:
        headers = edited or {}
        self._edges += len(sources)
        for name, source in sources:
            try:
                result = self._evaluate(compile_header, source, branch, context, hop)
            except ValueError as error:
                raise ValueError(f"cannot compute {part}.{name}: {error}") from error
            try:
                headers[name] = as_header(result)
            except ValueError as error:
                raise ValueError(f"cannot compute {part}.{name}: `{source}` gave {error}") from None
        if (size := len(encode(headers))) > MAX_HEADER_BYTES:
            limit = f"they may take at most {MAX_HEADER_BYTES:,}"
            raise ValueError(f"with those computed, the {part} headers take {size:,} bytes; {limit}")
        return headers

    def _evaluate(
        self,
        parse: Callable[[str], Expression],
        source: str,
        branch: RouteBranch,
        context: HeaderDict,
        hop: HeaderDict,
    ) -> object:
        try:
            if self._fields is None:
                self._fields = plain(self._body)
            route = branch.seen_as.get((source, self._route), self._route) if branch.seen_as else self._route
            seen = {
                "hop": {**(hop or {}), "route": route},
                "context": context or {},
                "body": self._fields,
            }
            return parse(source)(seen)
        except KeyError as error:
            raise ValueError(f"`{source}` reads {error}, which is not there; test it with has()") from error
        except BaseException as error:  # CEL raises whichever built-in error fits, or panics.
            if not is_failure(error):
                raise
            raise ValueError(f"`{source}` failed: {error}") from error


def _edit(headers: HeaderDict, drop: tuple[str, ...], put: Iterable[tuple[str, HeaderValue]]) -> HeaderDict:
    return {name: value for name, value in (headers or {}).items() if name not in drop} | dict(put) or None
