"""The typed form of what `colony.apply` takes. It mirrors the JSON, with `source` for `from`."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType, field

from colony.messages import HeaderValue

__all__ = [
    "AddEdge",
    "AddNode",
    "AddTemplate",
    "Diff",
    "EdgeMatch",
    "Manifest",
    "Modifier",
    "MoveNode",
    "Mutation",
    "NodeMatch",
    "PurgeNode",
    "RemoveEdge",
    "RemoveNode",
    "ReplaceNode",
    "Replacement",
    "SeedRows",
    "Substitute",
    "SwapNode",
]


class Strict(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A key that nothing reads is refused."""


class NodeMatch(Strict, frozen=True):
    name: str


class AddNode(Strict, frozen=True):
    name: str
    template: str
    override_params: dict[str, Any] = {}


class RemoveNode(Strict, frozen=True):
    match: NodeMatch


class PurgeNode(Strict, frozen=True):
    match: NodeMatch


class Substitute(Strict, frozen=True):
    name: str
    template: str | None = None
    """Without one, `name` is a node that exists."""
    params: dict[str, Any] = {}


class SwapNode(Strict, frozen=True):
    match: NodeMatch
    with_: Substitute = field(name="with")


class Replacement(Strict, frozen=True):
    template: str
    params: dict[str, Any] = {}


class ReplaceNode(Strict, frozen=True):
    match: NodeMatch
    with_: Replacement = field(name="with")


class MoveNode(Strict, frozen=True):
    match: NodeMatch
    to: str


class Modifier(Strict, frozen=True):
    """`set_` takes values as they stand. `compute_` takes CEL, which reads what a condition reads."""

    set_hop: dict[str, HeaderValue] = {}
    set_context: dict[str, HeaderValue] = {}
    delete_hop: list[str] = []
    delete_context: list[str] = []
    compute_hop: dict[str, str] = {}
    compute_context: dict[str, str] = {}


class AddEdge(Strict, frozen=True):
    source: str = field(name="from")
    to: str
    condition: str | None = None
    modifier: Modifier | None = None
    default: bool = False


class EdgeMatch(Strict, frozen=True):
    """What is left unset matches anything; None matches an edge that has none."""

    source: str = field(name="from")
    to: str
    condition: str | UnsetType | None = UNSET
    modifier: Modifier | UnsetType | None = UNSET
    default: bool | UnsetType = UNSET


class RemoveEdge(Strict, frozen=True):
    match: EdgeMatch


class AddTemplate(Strict, frozen=True):
    name: str
    files: dict[str, str]


class SeedRows(Strict, frozen=True):
    target: str
    table: str
    rows: list[dict[str, Any]]


class Diff(Strict, frozen=True):
    """The operations, in the order that they take effect."""

    add_templates: list[AddTemplate] = []
    remove_edges: list[RemoveEdge] = []
    remove_nodes: list[RemoveNode] = []
    purge_nodes: list[PurgeNode] = []
    move_nodes: list[MoveNode] = []
    replace_nodes: list[ReplaceNode] = []
    add_nodes: list[AddNode] = []
    swap_nodes: list[SwapNode] = []
    add_edges: list[AddEdge] = []
    seed_rows: list[SeedRows] = []


class Mutation(Strict, frozen=True):
    diff: Diff
    scope: str = "/"
    """The hive in which the diff's names are read."""
    ctx: dict[str, HeaderValue] = {}
    """The values of `${ctx.key}`."""
    base: int | None = None
    """Refuse unless the colony is at this revision."""


class Manifest(Strict, frozen=True):
    """Several mutations in order, all or nothing."""

    manifest: list[Mutation]
