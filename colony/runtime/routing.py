"""Which cells an emission reaches. No I/O.

A message passes through a hive's rim without a turn. From a rim's outside it follows only edges that lead
deeper, and from its inside only edges that leave, so the walk always ends.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from colony.codec import decoder
from colony.conditions import compile_condition
from colony.graph import Edge, Graph, Modifier
from colony.messages import HeaderValue

HeaderDict = dict[str, HeaderValue] | None

MAX_EDGES_WALKED = 200_000


class Step(Struct, frozen=True):
    """An edge that can carry the message, and where it leads: to a cell, or through a rim to more steps."""

    edge: Edge
    cell: int | None
    onward: tuple["Step", ...] = ()
    last_trace: int | None = None
    """For the way out through an heir's edges: the last trace that may take it."""


class Delivery(Struct, frozen=True):
    cell: int
    context: HeaderDict
    hop: HeaderDict


class BadCondition(Struct, frozen=True):
    detail: str


def plan(graph: Graph, path: str, route: str, *, inward: bool) -> tuple[Step, ...]:
    """Return the ways on from `path` for one message type: into a hive, or else out of a cell or hive."""
    known: dict[tuple[str, bool], tuple[Step, ...]] = {}

    def ways(path: str, inward: bool) -> tuple[Step, ...]:
        if (path, inward) not in known:
            known[path, inward] = ()  # Heirs may form a ring.
            known[path, inward] = tuple(along(path, inward)) or tuple(() if inward else inherited(path))
        return known[path, inward]

    def along(path: str, inward: bool) -> Iterator[Step]:
        for edge in graph.edges_from(path):
            target = graph.nodes[edge.target]
            if edge.enters != inward:
                continue
            if target.takes(route):
                yield Step(edge, target.id)
            elif target.is_hive and (onward := ways(target.path, not edge.leaves)):
                yield Step(edge, None, onward)

    def inherited(path: str) -> Iterator[Step]:
        heir = graph.nodes[path].heir
        if heir and (node := graph.by_id.get(heir.node)) and (onward := ways(node.path, False)):
            yield Step(Edge(path, node.path), None, onward, heir.last_trace)

    return ways(path, inward)


def unconditional(steps: Iterable[Step], limit: int = 1000) -> list[int] | None:
    """Return the cells that the steps reach if nothing depends on the message, and otherwise None."""
    cells: list[int] = []
    for step in steps:
        if step.edge.condition or step.edge.modifier or step.edge.default or step.last_trace is not None:
            return None
        found = [step.cell] if step.cell is not None else unconditional(step.onward, limit - len(cells))
        if found is None or len(cells) >= limit:
            return None
        cells += found
    return cells


def ends(steps: tuple[Step, ...]) -> list[int]:
    """Return every cell that the steps lead to, whatever their conditions."""
    cells: dict[int, None] = {}
    seen, todo = {id(steps)}, [steps]
    while todo:
        for step in todo.pop():
            if step.cell is not None:
                cells[step.cell] = None
            elif id(step.onward) not in seen:
                seen.add(id(step.onward))
                todo.append(step.onward)
    return list(cells)


class Walk:
    """One message's way along its steps."""

    def __init__(self, trace: int, route: str, body: bytes) -> None:
        self._trace = trace
        self._route = route
        self._body = body
        self._fields: Any = None
        self._edges = 0

    def follow(
        self, steps: tuple[Step, ...], context: HeaderDict, hop: HeaderDict
    ) -> Iterator[Delivery | BadCondition]:
        fired = False
        for default in (False, True):
            for step in steps:
                if step.edge.default != default:
                    continue
                try:
                    if not self._passes(step, context, hop):
                        continue
                except ValueError as error:
                    yield BadCondition(f"{step.edge}: {error}")
                    if self._edges > MAX_EDGES_WALKED:
                        return
                    continue
                headers = _modified(step.edge.modifier, context, hop)
                if step.cell is None:
                    yield from self.follow(step.onward, *headers)
                else:
                    yield Delivery(step.cell, *headers)
                fired = True
            if fired:
                return

    def _passes(self, step: Step, context: HeaderDict, hop: HeaderDict) -> bool:
        self._edges += 1
        if self._edges > MAX_EDGES_WALKED:
            raise ValueError(f"one message may cross at most {MAX_EDGES_WALKED:,} edges")
        if step.last_trace is not None:
            return self._trace <= step.last_trace
        if not (condition := step.edge.condition):
            return True
        try:
            if self._fields is None:
                self._fields = decoder(Any)(self._body)
            seen = {
                "hop": {**(hop or {}), "route": self._route},
                "context": context or {},
                "body": self._fields,
            }
            result = compile_condition(condition)(seen)
        except KeyError as error:
            raise ValueError(
                f"`{condition}` reads {error}, which is not there; test it with has()"
            ) from error
        except Exception as error:  # CEL raises whichever built-in error fits.
            raise ValueError(f"`{condition}` failed: {error}") from error
        if not isinstance(result, bool):
            raise ValueError(f"`{condition}` gave a {type(result).__name__}, not true or false")
        return result


def _modified(change: Modifier | None, context: HeaderDict, hop: HeaderDict) -> tuple[HeaderDict, HeaderDict]:
    if change is None:
        return context, hop
    return _edit(context, change.delete_context, change.set_context), _edit(
        hop, change.delete_hop, change.set_hop
    )


def _edit(headers: HeaderDict, drop: tuple[str, ...], put: Iterable[tuple[str, HeaderValue]]) -> HeaderDict:
    return {name: value for name, value in (headers or {}).items() if name not in drop} | dict(put) or None
