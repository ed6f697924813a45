"""What a diff may use: the cell types and templates, with their params and messages."""

import inspect
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from colony.cell import Cell
from colony.cellspec import route_of, spec_of
from colony.door.error_codes import DoorRefusal, Faults, TooManyFaults
from colony.door.name_scope import NameScope
from colony.door.plan import DoorState
from colony.door.template_expansion import TemplateExpansion
from colony.door.template_registry import SizeEstimator
from colony.door.templates import NodeTemplate
from colony.graph import ANY, HIVE
from colony.messages import Message
from colony.receipts import Catalog, Offer

_MAX_CELLS_LISTED = 1000


def catalog_of(state: DoorState) -> Catalog:
    registry, offers, messages = state.registry, [], {}
    for name in registry.types.names():
        with suppress(DoorRefusal):  # A type that does not load is not listed.
            cls = registry.types.get(name, "")
            offers.append(_of_type(name, cls))
            kind = spec_of(cls)
            public = [x for x in kind.handlers.values() if not x.private]
            replies = [x.reply for x in public if isinstance(x.reply, type) and issubclass(x.reply, Message)]
            for message in (*cls.emits, *kind.awaits.values(), *(x.message for x in public), *replies):
                messages[route_of(message)] = _schema(message)
    messages = {name: schema for name, schema in messages.items() if name != ANY and name[0] != "_"}
    for name in sorted(registry.names()):
        offers.append(_of_template(state, registry.resolve(name, "")))
    return Catalog(tuple(offers), dict(sorted(messages.items())))


def _of_type(name: str, cls: type[Cell]) -> Offer:
    kind, summary = spec_of(cls), inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].replace("\n", " ")
    handles, emits = tuple(sorted(kind.handles)), tuple(sorted(kind.emits))
    offer = Offer(name, None, summary, _schema(cls), handles, emits, cls.guarded, cls.touches_host)
    return replace(offer, keyed_by=kind.keyed_by, awaits=tuple(sorted(kind.awaits)))


def _of_template(state: DoorState, template: NodeTemplate) -> Offer:
    node, registry = template.node, state.registry
    scope = NameScope("/", dict.fromkeys(node.requires.ctx, "x"), state.environ, is_root_document=True)
    expansion = TemplateExpansion(registry, Faults())
    with suppress(DoorRefusal, TooManyFaults):
        if SizeEstimator(registry, scope).of_template(template, "").nodes <= _MAX_CELLS_LISTED:
            expansion.expand(template, "/t", scope, "")
    cells = {
        path.removeprefix("/t").lstrip("/") or ".": x.type
        for path, x in expansion.nodes.items()
        if x.type != HIVE
    }
    classes = []
    for name in set(cells.values()):
        with suppress(DoorRefusal):
            classes.append(registry.types.get(name, ""))
    guarded, on_host = any(cls.guarded for cls in classes), any(cls.touches_host for cls in classes)
    handles, emits = tuple(node.accepts), tuple(node.emits)
    if "." in cells and classes:
        alone = _of_type(cells["."], classes[0])
        return replace(
            alone, name=template.name, version=template.version, description=node.description, cells=cells
        )
    return Offer(
        template.name, template.version, node.description, {}, handles, emits, guarded, on_host, cells
    )


def _schema(struct: type) -> dict[str, Any]:
    """Return a Struct's JSON Schema, with its own fields at the top."""
    (own,), parts = msgspec.json.schema_components([struct], schema_hook=_custom_type_schema)
    name = own["$ref"].rpartition("/")[2]
    schema = {key: value for key, value in parts[name].items() if key not in ("title", "description")}
    if not any(own["$ref"].encode() + b'"' in msgspec.json.encode(part) for part in parts.values()):
        del parts[name]
    return schema | ({"$defs": parts} if parts else {})


def _custom_type_schema(kind: type) -> dict[str, Any]:
    return {"type": "object" if hasattr(kind, "model_validate") else "string", "title": kind.__name__}
