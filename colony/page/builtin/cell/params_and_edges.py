"""The sections that come from the graph: a node's condition, params and edges, and a hive's children."""

from collections.abc import Iterator, Sequence
from typing import Any

from colony import paths
from colony.graph import HIVE
from colony.ledger.views import EdgeView
from colony.page.builtin.cell.viewed_cell import ViewedCell, as_text, shortened
from colony.page.builtin.formatting import cell_link
from colony.page.builtin.masking import HIDDEN
from colony.page.record import Record
from colony.page.values import Badge, Block, Entry, Link, Listing, Section, Tone, Value, Verbatim
from colony.words import counted

_MAX_PARAMS, _MAX_PARAM_CHARACTERS, _MAX_EDGES, _NODES_PER_PAGE = 100, 1000, 100, 100
_TONES: dict[str, Tone] = {"stuck": "bad", "dormant": "bad"}


def condition(record: Record, path: str) -> tuple[Badge, str]:
    """Return a live cell's state as a badge, and the cause if the cell is in trouble."""
    if record.health is None:
        return Badge("unknown"), "The colony is not running, or does not answer"
    if status := next((x for x in record.health.troubled if x.path == path), None):
        state = "failing" if status.state == "running" else status.state
        return Badge(state, _TONES.get(state, "warn")), status.trouble
    if record.health.disk_full:
        return Badge("paused", "bad"), "The disk is full"
    return Badge("running", "good"), ""


def node_link(path: str) -> Link:
    return Link(path, {"find": "mutations"}) if path == paths.DOOR else cell_link(path)


def masked_params(cell: ViewedCell) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the params as they were written, and the values that they are tuned to."""
    nodes = cell.record.graph.nodes if cell.removed_in is None else ()
    tuned = next((x.tuned for x in nodes if x.path == cell.node.path), {})
    return cell.mask.params(cell.node.params), cell.mask.params(tuned)


def params(cell: ViewedCell) -> Section:
    written, tuned = masked_params(cell)
    if cell.query.show == "params":
        text = as_text({"params": written} | ({"tuned": tuned} if tuned else {}), indent=True)
        return Section("Params", [cell.long_text(text, show="params")])
    names = list(tuned | written)
    is_cut, rows = len(names) > _MAX_PARAMS, list[Sequence[Value]]()
    for name in names[:_MAX_PARAMS]:
        text = as_text((written | tuned)[name], indent=True)
        row: list[Value] = [shortened(name, 60), Verbatim(shortened(text, _MAX_PARAM_CHARACTERS))]
        is_cut |= len(text) > _MAX_PARAM_CHARACTERS
        if name in tuned:
            was = shortened(as_text(written[name]), 200) if name in written else "its default"
            row += Badge("tuned", "warn"), f"from {was}"
        rows.append([*row, "", ""][: 4 if tuned else 2])
    note: list[Value] = ["Params that are not listed have their defaults"] if rows else []
    if cell.mask.hidden:
        note.append(f"{HIDDEN} stands for what may be a secret")
    if is_cut:
        note.append(cell.link("All params in full", show="params"))
    return Section("Params", [Block("", (), rows, note)], "None are given.")


def edges(cell: ViewedCell) -> Section:
    path, all_edges = cell.node.path, cell.record.graph.edges if cell.removed_in is None else []
    inward = [(x.source, x) for x in all_edges if x.target == path]
    outward = [(x.target, x) for x in all_edges if x.source == path]
    return Section("Edges", [_edges(cell, "In", inward), _edges(cell, "Out", outward)], "It has none.")


def _edges(cell: ViewedCell, title: str, found: list[tuple[str, EdgeView]]) -> Block:
    rows = [
        (node_link(other), Verbatim("; ".join(_edge_settings(cell, edge))))
        for other, edge in found[:_MAX_EDGES]
    ]
    more = f"These are {_MAX_EDGES} of {len(found):,}; `colony graph` lists them all"
    return Block(title, (), rows, [more] * (len(found) > _MAX_EDGES))


def _edge_settings(cell: ViewedCell, edge: EdgeView) -> Iterator[str]:
    if edge.condition:
        yield f"if {cell.mask.text(edge.condition)}"
    if edge.default:
        yield "if no other edge is taken"
    for name, change in cell.mask.params(edge.modifier or {}).items():
        yield f"{name} {as_text(change)}"


def hive_children(cell: ViewedCell) -> Section:
    record, hive = cell.record, cell.node.path
    troubled = [x.path for x in record.health.troubled] if record.health else []
    troubled_with_ancestors = {x for path in troubled for x in (path, *paths.ancestors(path))}
    nodes = record.graph.nodes if cell.removed_in is None else []
    children = [x for x in nodes if x.path != hive and paths.parent(x.path) == hive]
    children.sort(key=lambda x: x.path not in troubled_with_ancestors)
    entries = []
    for x in children[cell.query.skip : cell.query.skip + _NODES_PER_PAGE]:
        if x.type != HIVE:
            badge, cause = condition(record, x.path)
            cause = _without_secrets(cell, x.params, cause)
        elif count := sum(paths.is_inside(path, x.path) for path in troubled):
            badge, cause = Badge("hive", "warn"), f"{counted(count, 'cell')} in trouble"
        else:
            badge, cause = Badge("hive"), ""
        note = [x.type] * (x.type != HIVE) + [cause]
        entries.append(Entry(x.path, badge, x.path, note, link=cell_link(x.path).query))
    paging = Block("", (), [], cell.paging("Nodes", len(entries), len(children), _NODES_PER_PAGE, exact=True))
    return Section("In this hive", [Listing(entries), paging], "It is empty.")


def _without_secrets(cell: ViewedCell, node_params: dict[str, Any], cause: str) -> str:
    if cause:
        cell.mask.params(node_params)
    return cell.mask.scrub(cause)
