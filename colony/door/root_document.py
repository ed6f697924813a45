"""Root documents: finding one, and planning the difference from the last one that was applied."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from colony import paths
from colony.codec import decoder, encode, is_same
from colony.door.cel_literals import ambiguous_literals
from colony.door.error_codes import Code, DoorRefusal, refuse
from colony.door.instantiate import cell_of, instantiate_node, note_expansion
from colony.door.name_scope import NameScope, check_path
from colony.door.parsing import parse
from colony.door.plan import MutationPlan
from colony.door.planner import check_size
from colony.door.template_expansion import PlannedNode, TemplateExpansion
from colony.door.template_files import is_template, load_template, read_text, shipped
from colony.door.template_registry import SizeEstimator, TemplateRegistry
from colony.door.templates import (
    TEMPLATE_FILE_NAMES,
    NodeDoc,
    NodeTemplate,
    looks_like_seed,
    read_document,
    read_seeds,
)
from colony.errors import ColonyError
from colony.graph import HIVE, Contract, Edge
from colony.messages import Headers
from colony.receipts import Fault
from colony.words import did_you_mean

RootTarget = str | os.PathLike[str] | Mapping[str, Any]


class RootDocument(Struct, frozen=True):
    text: str
    template: NodeTemplate | None = None
    local: tuple[NodeTemplate, ...] = ()
    """The local templates that it refers to."""
    faults: tuple[Fault, ...] = ()
    """Why it could not be read."""


class _AppliedRoot(Struct, frozen=True):
    """An expanded root document. The database stores the last one, so this is part of the file format."""

    nodes: dict[str, tuple[str, dict[str, Any], Contract]] = {}
    edges: list[Edge] = []


def read_root(target: RootTarget) -> RootDocument:
    """Read a node, a file, a template's folder or a shipped template, or raise `ColonyError`."""
    if isinstance(target, Mapping):
        return _read_document(json.dumps(target, default=os.fspath), "", None)
    path = Path(target)
    if path.name in TEMPLATE_FILE_NAMES and path.is_file():
        path = path.parent
    elif (path / "colony.toml").is_file():
        path /= "colony.toml"
    try:
        if is_template(path):
            template = load_template(path)
            text = next(text for name, text in template.files.items() if name in TEMPLATE_FILE_NAMES)
            return RootDocument(text, template, _local_templates(template, path.resolve().parent))
        if path.is_file():
            return _read_document(read_text(path), f"{path}:", path)
    except DoorRefusal as refusal:
        return RootDocument(str(path), faults=refusal.faults)
    names = [template.name for template in shipped()]
    if str(target).partition("@")[0] in names:
        return read_root({"template": str(target)})
    if path.is_dir():
        raise ColonyError(f"{path} holds no colony.toml and no template.json")
    hint = did_you_mean(path.name, names) or f"; the shipped ones are {', '.join(names)}"
    raise ColonyError(f"{target} is not a file, a folder or a shipped template{hint}")


def _read_document(text: str, place: str, file: Path | None) -> RootDocument:
    try:
        node = read_document(
            parse(text, place, toml=file is not None and file.suffix.lower() != ".json"), place
        )
        if file is None:
            return RootDocument(text, NodeTemplate("", "", node, place))
        found = (
            seed for cell in _cells(node, Path()) for seed in sorted((file.parent / cell).glob("seed*/*"))
        )
        files = {
            x.relative_to(file.parent).as_posix(): read_text(x) for x in found if looks_like_seed(x.name)
        }
        template = NodeTemplate("", "", node, place, files, read_seeds(files, str(file.parent)))
        return RootDocument(text, template, _local_templates(template, file.parent / "templates"))
    except DoorRefusal as refusal:
        return RootDocument(text, faults=refusal.faults)


def _cells(node: NodeDoc, path: Path) -> Iterator[Path]:
    if node.type or node.template:
        yield path
    for name, inner in node.cells.items():
        if not name.startswith("/") and ".." not in name:
            yield from _cells(inner, path / name)


def _local_templates(template: NodeTemplate, folder: Path) -> tuple[NodeTemplate, ...]:
    found, todo = {template.name: template}, [template.node]
    while todo:
        node = todo.pop()
        todo += node.cells.values()
        name = (node.template or "").partition("@")[0]
        if name.replace("-", "").isalnum() and name not in found and is_template(folder / name):
            found[name] = load_template(folder / name)
            todo.append(found[name].node)
    return tuple(each for each in found.values() if each.name)


def mount_of(template: NodeTemplate) -> str:
    """Return where a root document goes: `/` for a plain hive, or else `/` and its template or type name."""
    node = template.node
    return paths.join(paths.ROOT, template.name or node.type or (node.template or "").partition("@")[0])


def plan_root(plan: MutationPlan, root: RootDocument, last: bytes | None, ctx: Headers) -> None:
    if root.template is None:
        raise DoorRefusal(*root.faults)
    old = decoder(_AppliedRoot)(last) if last else _AppliedRoot()
    expansion = _expand(plan, root.template, root.local, ctx, _kept_mount(plan, root.template, old))
    nodes = {path: (x.type, x.params, x.contract) for path, x in expansion.nodes.items()}
    new, place = (
        _AppliedRoot(nodes, [planned_edge.edge for planned_edge in expansion.edges]),
        root.template.place,
    )
    plan.root = encode(new)
    for edge in set(old.edges).difference(new.edges):
        plan.cut(edge, place)
    for path in sorted(old.nodes.keys() - nodes.keys(), reverse=True):
        # Nodes that mutations added to a hive are kept, and so is the hive.
        if plan.draft.node(path) and not plan.has_failed(path):
            if any(plan.draft.children(path)):
                instantiate_node(plan, PlannedNode(path, HIVE, place), upgrading=True)
            else:
                plan.remove(path, place)
    changed = {path for path in nodes if not is_same(old.nodes.get(path), nodes[path])}
    for path, planned in expansion.nodes.items():
        if path in changed and path in old.nodes and _was_moved(plan, path):
            why = f"a mutation has moved {path}; give it its new path here too, or move it back"
            plan.failed_paths.add(path)
            plan.faults.add(*refuse(Code.MATCH_NO_HIT, planned.place, why).faults)
        elif path in changed:
            _upgrade_node(plan, planned)
        elif planned.type != HIVE and (live := plan.draft.node(path)) and live.params == planned.params:
            with plan.faults.collecting():  # The environment, or the class, may have changed.
                cell_of(plan, planned, is_new=False)
    kept = set(old.edges)
    for planned_edge in expansion.edges:
        if planned_edge.edge not in kept:
            plan.faults.add(*ambiguous_literals(planned_edge.written_modifier, planned_edge.place))
        ends = planned_edge.edge.source, planned_edge.edge.target
        if planned_edge.edge not in kept or (
            not changed.isdisjoint(ends) and all(map(plan.draft.node, ends))
        ):
            with plan.faults.collecting():
                plan.draw(planned_edge)


def _kept_mount(plan: MutationPlan, template: NodeTemplate, old: _AppliedRoot) -> str:
    """A document with one cell is mounted at its type's name. Keep that path when the type is renamed."""
    current, mount = plan.registry.types.current, mount_of(template)
    if not template.name and len(old.nodes) == 1 and current((path := min(old.nodes))[1:]) == mount[1:]:
        return path
    return mount


def _was_moved(plan: MutationPlan, path: str) -> bool:
    return not plan.draft.node(path) and not plan.draft.removed_at(path)


def _expand(
    plan: MutationPlan, template: NodeTemplate, local: tuple[NodeTemplate, ...], ctx: Headers, mount: str
) -> TemplateExpansion:
    # Exclude registered templates: any diff can register one, and a root document may add edges to the door.
    registry = TemplateRegistry(plan.registry.types, local, TemplateRegistry(plan.registry.types, shipped()))
    scope = NameScope(paths.ROOT, ctx, plan.state.environ, is_root_document=True)
    check_size(plan, SizeEstimator(registry, scope).of_template(template, template.place), 0)
    expansion = TemplateExpansion(registry, plan.faults)
    if mount != paths.ROOT:
        check_path(scope.node(mount[1:], template.place), template.place)
    expansion.expand(template, mount, scope, template.place)
    note_expansion(plan, expansion)
    if (top := expansion.nodes.pop(paths.ROOT, None)) and top.contract != Contract():
        why = "the root hive has no rim, so it has no ports, accepts, emits or required_drains"
        raise refuse(Code.SCHEMA, template.place, why)
    return expansion


def _upgrade_node(plan: MutationPlan, planned: PlannedNode) -> None:
    live = plan.draft.node(planned.path)
    if (
        live
        and live.is_hive
        and planned.type != HIVE
        and (inner := next(plan.draft.children(live.path), None))
    ):
        why = f"{live.path} cannot become a {planned.type} while it holds {inner}; remove or move that first"
        plan.faults.add(*refuse(Code.NAMING_COLLISION, planned.place, why).faults)
        return
    instantiate_node(plan, planned, upgrading=True)
    if live and live.type != planned.type:
        for edge in plan.draft.edges_at(live.path):
            plan.recheck(edge, planned.place)
