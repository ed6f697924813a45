"""What the graph says of a node: its condition, params and edges, and what is in a hive."""

from collections.abc import Iterator, Sequence
from typing import Any

from colony import paths
from colony.graph import HIVE
from colony.ledger.views import EdgeView
from colony.page.builtin.cell.subject import Subject, as_text, shortened
from colony.page.builtin.formatting import cell_link
from colony.page.builtin.masking import HIDDEN
from colony.page.record import Record
from colony.page.values import Badge, Block, Entry, Link, Listing, Section, Tone, Value, Verbatim
from colony.words import counted

_PARAMS, _CHARACTERS_A_PARAM, _EDGES, _NODES = 100, 1000, 100, 100
_TONES: dict[str, Tone] = {"stuck": "bad", "dormant": "bad"}


def condition(record: Record, path: str) -> tuple[Badge, str]:
    """Return how a live cell is, and the cause if that is not well."""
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


def masked_params(it: Subject) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the params as they were written, and the values that they are tuned to."""
    nodes = it.record.graph.nodes if it.removed_in is None else ()
    tuned = next((x.tuned for x in nodes if x.path == it.node.path), {})
    return it.mask.params(it.node.params), it.mask.params(tuned)


def params(it: Subject) -> Section:
    written, tuned = masked_params(it)
    if it.query.show == "params":
        text = as_text({"params": written} | ({"tuned": tuned} if tuned else {}), indent=True)
        return Section("Params", [it.long_text(text, show="params")])
    names = list(tuned | written)
    is_cut, rows = len(names) > _PARAMS, list[Sequence[Value]]()
    for name in names[:_PARAMS]:
        text = as_text((written | tuned)[name], indent=True)
        row: list[Value] = [shortened(name, 60), Verbatim(shortened(text, _CHARACTERS_A_PARAM))]
        is_cut |= len(text) > _CHARACTERS_A_PARAM
        if name in tuned:
            was = shortened(as_text(written[name]), 200) if name in written else "its default"
            row += Badge("tuned", "warn"), f"from {was}"
        rows.append([*row, "", ""][: 4 if tuned else 2])
    note: list[Value] = ["Those that are not given have their defaults"] if rows else []
    if it.mask.hidden:
        note.append(f"{HIDDEN} stands for what may be a secret")
    if is_cut:
        note.append(it.link("All params, whole", show="params"))
    return Section("Params", [Block("", (), rows, note)], "None are given.")


def edges(it: Subject) -> Section:
    path, every = it.node.path, it.record.graph.edges if it.removed_in is None else []
    inward = [(x.source, x) for x in every if x.target == path]
    outward = [(x.target, x) for x in every if x.source == path]
    return Section("Edges", [_edges(it, "In", inward), _edges(it, "Out", outward)], "It has none.")


def _edges(it: Subject, title: str, found: list[tuple[str, EdgeView]]) -> Block:
    rows = [(node_link(other), Verbatim("; ".join(_terms(it, edge)))) for other, edge in found[:_EDGES]]
    more = f"These are {_EDGES} of {len(found):,}; `colony graph` lists them all"
    return Block(title, (), rows, [more] * (len(found) > _EDGES))


def _terms(it: Subject, edge: EdgeView) -> Iterator[str]:
    if edge.condition:
        yield f"if {it.mask.text(edge.condition)}"
    if edge.default:
        yield "if no other edge is taken"
    for name, change in it.mask.params(edge.modifier or {}).items():
        yield f"{name} {as_text(change)}"


def inside(it: Subject) -> Section:
    record, hive = it.record, it.node.path
    troubled = [x.path for x in record.health.troubled] if record.health else []
    around_trouble = {x for path in troubled for x in (path, *paths.ancestors(path))}
    nodes = record.graph.nodes if it.removed_in is None else []
    children = [x for x in nodes if x.path != hive and paths.parent(x.path) == hive]
    children.sort(key=lambda x: x.path not in around_trouble)
    entries = []
    for x in children[it.query.skip : it.query.skip + _NODES]:
        if x.type != HIVE:
            badge, cause = condition(record, x.path)
            cause = _without_secrets(it, x.params, cause)
        elif count := sum(paths.is_inside(path, x.path) for path in troubled):
            badge, cause = Badge("hive", "warn"), f"{counted(count, 'cell')} in trouble"
        else:
            badge, cause = Badge("hive"), ""
        note = [x.type] * (x.type != HIVE) + [cause]
        entries.append(Entry(x.path, badge, x.path, note, link=cell_link(x.path).query))
    pages = Block("", (), [], it.pages("Nodes", len(entries), len(children), _NODES, exact=True))
    return Section("In this hive", [Listing(entries), pages], "It is empty.")


def _without_secrets(it: Subject, its_params: dict[str, Any], cause: str) -> str:
    if cause:
        it.mask.params(its_params)
    return it.mask.scrub(cause)
