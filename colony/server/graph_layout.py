"""Lay out a graph's boxes and arrows in layers from left to right, by Sugiyama's method. No I/O."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

BOX_WIDTH, BOX_HEIGHT = 148, 46
_COLUMN_WIDTH, _GAP, _EDGE_HEIGHT, _MARGIN = BOX_WIDTH + 44, 12, 6, 16
_PAGE_WIDTH = 6 * _COLUMN_WIDTH

Pair = tuple[str, str]
Point = tuple[float, float]
_Vertex = str | tuple[Pair, int]
"""A node, or the place where an edge passes through a layer."""


@dataclass
class GraphLayout:
    width: float = 0
    height: float = 0
    boxes: dict[str, Point] = field(default_factory=dict)
    """The top left corners."""
    arrows: dict[Pair, str] = field(default_factory=dict)
    """SVG paths."""


@dataclass
class _LayoutRow:
    top: float
    height: float
    filled: float = 0


def lay_out(nodes: Sequence[str], edges: Collection[Pair]) -> GraphLayout:
    """Lay out each connected component by itself, the largest first, in the first row that has room."""
    layout, rows = GraphLayout(), list[_LayoutRow]()
    for component in sorted(_components(nodes, edges), key=len, reverse=True):
        columns, chains = _columns(component, [edge for edge in edges if edge[0] in component])
        width, height = len(columns) * _COLUMN_WIDTH, max(map(_height, columns))
        max_width = max(_PAGE_WIDTH, layout.width)
        row = next((row for row in rows if row.filled + width <= max_width and height <= row.height), None)
        if row is None:
            rows.append(row := _LayoutRow(layout.height + _MARGIN, height))
            layout.height = row.top + height
        middles = dict(_middles(columns, row.filled + _MARGIN, row.top, row.height))
        layout.boxes |= {node: (middles[node][0], middles[node][1] - BOX_HEIGHT / 2) for node in component}
        layout.arrows |= {
            edge: _path([middles[vertex] for vertex in chain]) for edge, chain in chains.items()
        }
        row.filled += width
        layout.width = max(layout.width, row.filled)
    layout.height += _MARGIN
    return layout


def _components(nodes: Sequence[str], edges: Collection[Pair]) -> list[list[str]]:
    component_of = {node: [node] for node in nodes}
    for a, b in edges:
        if component_of[a] is not component_of[b]:
            component_of[a] += component_of[b]
            component_of.update(dict.fromkeys(component_of[b], component_of[a]))
    return [
        sorted(component)
        for component in {id(component): component for component in component_of.values()}.values()
    ]


def _layers(nodes: Sequence[str], edges: Sequence[Pair]) -> dict[str, int]:
    """Number the layers by the longest path, ignoring each edge that closes a cycle."""
    predecessors: dict[str, set[str]] = {}
    successors: dict[str, list[str]] = {node: [] for node in nodes}

    def visit(node: str, ancestors: set[str]) -> None:
        predecessors[node] = set()
        for target in [b for a, b in edges if a == node and b not in ancestors]:
            if target not in predecessors:
                visit(target, ancestors | {target})
            predecessors[target].add(node)
            successors[node].append(target)

    targets = {b for _, b in edges}
    for node in sorted(nodes, key=targets.__contains__):
        if node not in predecessors:
            visit(node, {node})
    layer: dict[str, int] = {}
    for node in TopologicalSorter(predecessors).static_order():
        layer[node] = max((layer[each] + 1 for each in predecessors[node]), default=0)
    for node in nodes:  # Put a node with no incoming edge just before its nearest target.
        if successors[node] and not predecessors[node]:
            layer[node] = min(layer[each] for each in successors[node]) - 1
    return layer


def _columns(
    nodes: Sequence[str], edges: Sequence[Pair]
) -> tuple[list[list[_Vertex]], dict[Pair, list[_Vertex]]]:
    layer = _layers(nodes, edges)
    columns: list[list[_Vertex]] = [[] for _ in range(max(layer.values()) + 1)]
    for node in nodes:
        columns[layer[node]].append(node)
    chains: dict[Pair, list[_Vertex]] = {}
    neighbours: dict[_Vertex, list[_Vertex]] = {}
    for edge in edges:
        first, last = layer[edge[0]], layer[edge[1]]
        step = 1 if first < last else -1
        passes = [(edge, number) for number in range(first + step, last, step)]
        for vertex in passes:
            columns[vertex[1]].append(vertex)
        chains[edge] = [edge[0], *passes, edge[1]]
        for a, b in pairwise(chains[edge]):
            neighbours.setdefault(a, []).append(b)
            neighbours.setdefault(b, []).append(a)
    # Move each vertex to the mean position of its neighbours in the previous column, sweeping both ways.
    for sweep in (columns, columns[::-1]) * 2 + (columns,):
        for fixed, free in pairwise(sweep):
            position = {vertex: (index + 0.5) / len(fixed) for index, vertex in enumerate(fixed)}
            barycenter = {
                vertex: fmean(
                    [position[x] for x in neighbours[vertex] if x in position] or [(index + 0.5) / len(free)]
                )
                for index, vertex in enumerate(free)
            }
            free.sort(key=barycenter.__getitem__)
    return columns, chains


def _size(vertex: _Vertex) -> int:
    return BOX_HEIGHT if isinstance(vertex, str) else _EDGE_HEIGHT


def _height(column: Sequence[_Vertex]) -> int:
    return sum(_size(vertex) + _GAP for vertex in column) - _GAP


def _middles(
    columns: Sequence[Sequence[_Vertex]], left: float, top: float, height: float
) -> Iterator[tuple[_Vertex, Point]]:
    """Yield the middle of each vertex's left side."""
    for number, column in enumerate(columns):
        y = top + (height - _height(column)) / 2
        for vertex in column:
            yield vertex, (left + number * _COLUMN_WIDTH, y + _size(vertex) / 2)
            y += _size(vertex) + _GAP


def _path(points: Sequence[Point]) -> str:
    (x, y), (end, _) = points[0], points[-1]
    if x == end:  # From a node to itself.
        return f"M{x + BOX_WIDTH:g},{y + 8:g} c28,10 28,-26 0,-16"
    # Draw a backward edge a little lower, so that it does not cover the forward edge.
    leave, enter, drop = (BOX_WIDTH, 0, 0) if x < end else (0, BOX_WIDTH, 9)
    parts = [f"M{x + leave:g},{y + drop:g}"]
    for number, ((x0, y0), (x1, y1)) in enumerate(pairwise(points), 2):
        middle = (x0 + leave + x1 + enter) / 2
        parts.append(f"C{middle:g},{y0 + drop:g} {middle:g},{y1 + drop:g} {x1 + enter:g},{y1 + drop:g}")
        if number < len(points):
            parts.append(f"H{x1 + leave:g}")
    return " ".join(parts)
