"""Looking up templates by name and version, and estimating their expanded size."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from colony.codec import encode
from colony.door.cell_types import CellTypes
from colony.door.error_codes import Code, DoorRefusal, refuse
from colony.door.limits import MAX_PATH_DEPTH
from colony.door.name_scope import NameScope
from colony.door.templates import NodeDoc, NodeTemplate
from colony.graph import HIVE
from colony.words import did_you_mean

_EMPTY_HIVE = NodeTemplate(HIVE, "", NodeDoc(), "")


class TemplateRegistry:
    """Templates by name and version. One in this registry hides the same version in the registry `below`."""

    def __init__(
        self, types: CellTypes, templates: Iterable[NodeTemplate], below: TemplateRegistry | None = None
    ) -> None:
        self.types = types
        self._below = below
        self._own: dict[str, dict[str, NodeTemplate]] = {}
        for template in templates:
            self.put(template)

    def put(self, template: NodeTemplate) -> None:
        self._own.setdefault(template.name, {})[template.version] = template

    def versions(self, name: str) -> dict[str, NodeTemplate]:
        return {**(self._below.versions(name) if self._below else {}), **self._own.get(name, {})}

    def names(self) -> set[str]:
        return {*self._own, *(self._below.names() if self._below else ())}

    def resolve(self, reference: str, place: str) -> NodeTemplate:
        """Find `name@version`, or the latest version of `name`. Every cell type is a template too."""
        name, pinned, version = reference.partition("@")
        if versions := self.versions(name):
            if not pinned:
                return max(versions.values(), key=lambda template: template.rank)
            if version in versions:
                return versions[version]
            raise refuse(
                Code.TEMPLATE_MISSING, place, f"{name} has no version {version!r}, only {', '.join(versions)}"
            )
        if name == HIVE or name in self.types:
            if pinned:
                raise refuse(Code.TEMPLATE_MISSING, place, f"{name} is a type, and has no versions")
            return _EMPTY_HIVE if name == HIVE else NodeTemplate(name, "", NodeDoc(type=name), "")
        hint = (
            did_you_mean(name, (*self.names(), *self.types.names()))
            or "; see `colony catalog`, or use --import"
        )
        raise refuse(Code.TEMPLATE_MISSING, place, f"there is no template or cell type {name!r}{hint}")


class ExpandedSize(Struct, frozen=True):
    nodes: int = 0
    edges: int = 0
    bytes: int = 0
    """The bytes of its params and seeds."""

    def __add__(self, other: ExpandedSize) -> ExpandedSize:
        return ExpandedSize(self.nodes + other.nodes, self.edges + other.edges, self.bytes + other.bytes)


class SizeEstimator:
    """Computes the expanded size of templates, visiting each only once however often it is used."""

    def __init__(self, registry: TemplateRegistry, scope: NameScope) -> None:
        self._registry = registry
        self._scope = scope
        self._sizes: dict[str, ExpandedSize] = {}

    def of_reference(self, reference: str, place: str, within: tuple[NodeTemplate, ...] = ()) -> ExpandedSize:
        """Raises for a cycle or too long a chain. An unknown reference is reported later, on expansion."""
        if reference not in self._sizes:
            try:
                template = self._registry.resolve(self._scope.text(reference, place), place)
            except DoorRefusal:
                self._sizes[reference] = ExpandedSize(nodes=1)
            else:
                self._sizes[reference] = self.of_template(template, place, within)
        return self._sizes[reference]

    def of_template(
        self, template: NodeTemplate, place: str, within: tuple[NodeTemplate, ...] = ()
    ) -> ExpandedSize:
        check_chain(template, within, place)
        seeds = sum(len(text) for path, text in template.files.items() if path.endswith(".jsonl"))
        return self._of_node(template.node, place, (*within, template)) + ExpandedSize(bytes=seeds)

    def _of_node(self, node: NodeDoc, place: str, within: tuple[NodeTemplate, ...]) -> ExpandedSize:
        size = ExpandedSize(0, len(node.edges), len(encode(node.params)))
        if node.template is not None:
            return size + self.of_reference(node.template, place, within)
        for inner in node.cells.values():
            size += self._of_node(inner, place, within)
        return size + ExpandedSize(nodes=1)


def check_chain(template: NodeTemplate, within: tuple[NodeTemplate, ...], place: str) -> None:
    if template in within:
        cycle = " -> ".join(map(str, (*within[within.index(template) :], template)))
        raise refuse(Code.TEMPLATE_REF_CYCLE, place, f"templates refer to one another in a cycle: {cycle}")
    if len(within) >= MAX_PATH_DEPTH:
        raise refuse(Code.LIMIT_EXCEEDED, place, f"references may nest at most {MAX_PATH_DEPTH} deep")
