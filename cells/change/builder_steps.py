"""The steps that the builder's model may write, and the diff that they stand for. No I/O.

The schema is made from the catalogue, so the model can name no template and no param that is not in it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from colony.views import NodeView, Offer

Schema = dict[str, Any]

MAX_STEPS = 12
_NAME = {"type": "string", "minLength": 1, "maxLength": 64}
# The schema keywords that a grammar can enforce. The dry run checks the rest.
_GRAMMAR_KEYWORDS = (
    "type",
    "enum",
    "const",
    "required",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
)
_MAX_PARAM_DEPTH = 6


def schema_of(offers: Sequence[Offer], nodes: Mapping[str, NodeView]) -> Schema:
    """`nodes` are those that may be changed, by their names in the scope."""
    by_name = {offer.name: offer for offer in offers}
    steps = [_step("add", template={"const": x.name}, name=_NAME, params=_params(x, by_name)) for x in offers]
    steps.append(_step("connect", source=_NAME, to=_NAME))
    if nodes:
        known = {"enum": list(nodes)}
        steps += [_step("disconnect", source=known, to=known), _step("remove", name=known)]
    for kind in sorted({node.type for node in nodes.values()} & by_name.keys()):
        names = {"enum": [name for name, node in nodes.items() if node.type == kind]}
        steps.append(_step("change", name=names, params=_params(by_name[kind], by_name) | {"required": []}))
    listed = {"type": "array", "items": {"anyOf": steps}, "minItems": 1, "maxItems": MAX_STEPS}
    return {"type": "object", "properties": {"steps": listed}, "required": ["steps"]}


def _step(do: str, **fields: Schema) -> Schema:
    properties = {"do": {"const": do}} | {"from" if key == "source" else key: x for key, x in fields.items()}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _params(offer: Offer, offers: Mapping[str, Offer]) -> Schema:
    if offer.params:
        return _simplify(offer.params, offer.params.get("$defs", {}), 0)
    inner: dict[str, Schema] = {
        path: _params(offers[kind], {}) | {"required": []}
        for path, kind in offer.cells.items()
        if kind in offers
    }
    return {"type": "object", "properties": inner, "additionalProperties": False}


def _simplify(schema: Schema, parts: Mapping[str, Schema], depth: int) -> Schema:
    if depth > _MAX_PARAM_DEPTH:
        return {}
    if "$ref" in schema:
        return _simplify(parts[schema["$ref"].rpartition("/")[2]], parts, depth + 1)
    simple = {key: schema[key] for key in _GRAMMAR_KEYWORDS if key in schema}
    if "anyOf" in schema:
        simple["anyOf"] = [_simplify(each, parts, depth + 1) for each in schema["anyOf"]]
    if "properties" in schema:
        simple["properties"] = {
            name: _simplify(each, parts, depth + 1) for name, each in schema["properties"].items()
        }
    for key in "items", "additionalProperties":
        if isinstance(schema.get(key), dict):
            simple[key] = _simplify(schema[key], parts, depth + 1)
    return simple | ({"additionalProperties": False} if "properties" in simple else {})


def diff_of(steps: Sequence[Mapping[str, Any]], nodes: Mapping[str, NodeView]) -> dict[str, list[Any]]:
    """The steps must follow `schema_of`."""
    diff: dict[str, list[Any]] = {}
    for step in steps:
        operation, entry = _entry(step, nodes)
        if entry not in diff.setdefault(operation, []):
            diff[operation].append(entry)
    return diff


def _entry(step: Mapping[str, Any], nodes: Mapping[str, NodeView]) -> tuple[str, dict[str, Any]]:
    match step["do"]:
        case "add":
            return "add_nodes", {
                "name": step["name"],
                "template": step["template"],
                "override_params": step["params"],
            }
        case "change":
            node = nodes[step["name"]]
            changed = {"template": node.type, "params": node.params | step["params"]}
            return "replace_nodes", {"match": {"name": step["name"]}, "with": changed}
        case "remove":
            return "remove_nodes", {"match": {"name": step["name"]}}
        case "connect":
            return "add_edges", {"from": step["from"], "to": step["to"]}
        case "disconnect":
            return "remove_edges", {"match": {"from": step["from"], "to": step["to"]}}
    raise KeyError(step["do"])
