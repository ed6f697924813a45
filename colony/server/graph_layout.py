"""Where the boxes and arrows of a graph go: in layers from left to right, after Sugiyama. No I/O."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

BOX_WIDTH, BOX_HEIGHT = 148, 46
_COLUMN, _GAP, _LANE, _MARGIN = BOX_WIDTH + 44, 12, 6, 16
_PAGE_WIDTH = 6 * _COLUMN

Pair = tuple[str, str]
Point = tuple[float, float]
_Stop = str | tuple[Pair, int]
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
    """Lay out each connected part by itself, the largest first, in the first row that has room."""
    layout, rows = GraphLayout(), list[_LayoutRow]()
    for part in sorted(_parts(nodes, edges), key=len, reverse=True):
        columns, chains = _columns(part, [edge for edge in edges if edge[0] in part])
        width, height = len(columns) * _COLUMN, max(map(_height, columns))
        room = max(_PAGE_WIDTH, layout.width)
        row = next((row for row in rows if row.filled + width <= room and height <= row.height), None)
        if row is None:
            rows.append(row := _LayoutRow(layout.height + _MARGIN, height))
            layout.height = row.top + height
        middles = dict(_middles(columns, row.filled + _MARGIN, row.top, row.height))
        layout.boxes |= {node: (middles[node][0], middles[node][1] - BOX_HEIGHT / 2) for node in part}
        layout.arrows |= {edge: _path([middles[stop] for stop in chain]) for edge, chain in chains.items()}
        row.filled += width
        layout.width = max(layout.width, row.filled)
    layout.height += _MARGIN
    return layout


def _parts(nodes: Sequence[str], edges: Collection[Pair]) -> list[list[str]]:
    part_of = {node: [node] for node in nodes}
    for a, b in edges:
        if part_of[a] is not part_of[b]:
            part_of[a] += part_of[b]
            part_of.update(dict.fromkeys(part_of[b], part_of[a]))
    return [sorted(part) for part in {id(part): part for part in part_of.values()}.values()]


def _layers(nodes: Sequence[str], edges: Sequence[Pair]) -> dict[str, int]:
    """Number the layers by the longest path, passing over each edge that closes a cycle."""
    before: dict[str, set[str]] = {}
    onward: dict[str, list[str]] = {node: [] for node in nodes}

    def visit(node: str, way: set[str]) -> None:
        before[node] = set()
        for target in [b for a, b in edges if a == node and b not in way]:
            if target not in before:
                visit(target, way | {target})
            before[target].add(node)
            onward[node].append(target)

    targets = {b for _, b in edges}
    for node in sorted(nodes, key=targets.__contains__):
        if node not in before:
            visit(node, {node})
    layer: dict[str, int] = {}
    for node in TopologicalSorter(before).static_order():
        layer[node] = max((layer[each] + 1 for each in before[node]), default=0)
    for node in nodes:  # A source stands next to what it feeds.
        if onward[node] and not before[node]:
            layer[node] = min(layer[each] for each in onward[node]) - 1
    return layer


def _columns(
    nodes: Sequence[str], edges: Sequence[Pair]
) -> tuple[list[list[_Stop]], dict[Pair, list[_Stop]]]:
    layer = _layers(nodes, edges)
    columns: list[list[_Stop]] = [[] for _ in range(max(layer.values()) + 1)]
    for node in nodes:
        columns[layer[node]].append(node)
    chains: dict[Pair, list[_Stop]] = {}
    beside: dict[_Stop, list[_Stop]] = {}
    for edge in edges:
        first, last = layer[edge[0]], layer[edge[1]]
        step = 1 if first < last else -1
        passes = [(edge, number) for number in range(first + step, last, step)]
        for stop in passes:
            columns[stop[1]].append(stop)
        chains[edge] = [edge[0], *passes, edge[1]]
        for a, b in pairwise(chains[edge]):
            beside.setdefault(a, []).append(b)
            beside.setdefault(b, []).append(a)
    # Each stop moves to the mean place of its neighbours in the column before, in sweeps to and fro.
    for sweep in (columns, columns[::-1]) * 2 + (columns,):
        for fixed, free in pairwise(sweep):
            place = {stop: (index + 0.5) / len(fixed) for index, stop in enumerate(fixed)}
            pull = {
                stop: fmean([place[x] for x in beside[stop] if x in place] or [(index + 0.5) / len(free)])
                for index, stop in enumerate(free)
            }
            free.sort(key=pull.__getitem__)
    return columns, chains


def _size(stop: _Stop) -> int:
    return BOX_HEIGHT if isinstance(stop, str) else _LANE


def _height(column: Sequence[_Stop]) -> int:
    return sum(_size(stop) + _GAP for stop in column) - _GAP


def _middles(
    columns: Sequence[Sequence[_Stop]], left: float, top: float, height: float
) -> Iterator[tuple[_Stop, Point]]:
    """Yield the middle of each stop's left side."""
    for number, column in enumerate(columns):
        y = top + (height - _height(column)) / 2
        for stop in column:
            yield stop, (left + number * _COLUMN, y + _size(stop) / 2)
            y += _size(stop) + _GAP


def _path(stops: Sequence[Point]) -> str:
    (x, y), (end, _) = stops[0], stops[-1]
    if x == end:  # From a node to itself.
        return f"M{x + BOX_WIDTH:g},{y + 8:g} c28,10 28,-26 0,-16"
    # An edge that runs back lies a little lower, clear of the one that runs forth.
    leave, enter, drop = (BOX_WIDTH, 0, 0) if x < end else (0, BOX_WIDTH, 9)
    parts = [f"M{x + leave:g},{y + drop:g}"]
    for number, ((x0, y0), (x1, y1)) in enumerate(pairwise(stops), 2):
        middle = (x0 + leave + x1 + enter) / 2
        parts.append(f"C{middle:g},{y0 + drop:g} {middle:g},{y1 + drop:g} {x1 + enter:g},{y1 + drop:g}")
        if number < len(stops):
            parts.append(f"H{x1 + leave:g}")
    return " ".join(parts)
