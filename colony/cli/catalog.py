"""`colony catalog`: list cell types, templates and message types."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import anyio
import typer

from colony.cli.options import Imports, imported_cells
from colony.errors import ColonyError
from colony.graph import ANY
from colony.receipts import Catalog, Offer
from colony.remote import connect, offline
from colony.terminal import AsJson, brief, say, say_json, say_table
from colony.words import did_you_mean


def catalog(
    name: Annotated[str | None, typer.Argument(help="A type, template or message to show in full.")] = None,
    db: Annotated[Path | None, typer.Option(help="Include the templates registered in this colony.")] = None,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """List the cell types, templates and message types that a document may name."""
    cells = imported_cells(imports)

    async def read() -> Catalog:
        async with connect(db, cells=cells) if db else offline(None, cells) as colony:
            return await colony.catalog()

    found = anyio.run(read)
    offers = {offer.name: offer for offer in found.offers}
    if name is not None and name not in offers and name not in found.messages:
        raise ColonyError(f"the catalogue has no {name!r}{did_you_mean(name, (*offers, *found.messages))}")
    if as_json:
        say_json(found if name is None else offers.get(name) or found.messages[name])
    elif name is None:
        kinds = ((x, f"template {x.version}" if x.version else "cell type") for x in found.offers)
        say_table(("NAME", "KIND", "WHAT IT DOES"), ((x.name, kind, x.description) for x, kind in kinds))
        say()
        say(f"Messages: {', '.join(found.messages)}.")
        say("`colony catalog NAME` shows params and fields.")
    elif name in offers:
        _show(offers[name])
    else:
        say_table(("FIELD", "TYPE", "DEFAULT"), _fields(found.messages[name]))


def _show(offer: Offer) -> None:
    say(f"{offer.name}: {offer.description}")
    for verb, routes in (("Handles", offer.handles), ("Emits", offer.emits)):
        say(f"{verb} {'anything' if ANY in routes else ', '.join(routes) or 'nothing'}.")
    if offer.awaits:
        say(f"Awaits {', '.join(offer.awaits)}.")
    if offer.keyed_by:
        say(f"Keyed by the field {offer.keyed_by} of its messages.")
    if offer.params.get("properties"):
        say()
        say_table(("PARAM", "TYPE", "DEFAULT"), _fields(offer.params))
        for name, part in offer.params.get("$defs", {}).items():
            if part.get("properties"):
                say()
                say_table((name, "TYPE", "DEFAULT"), _fields(part))
    elif offer.cells:
        say()
        say_table(("CELL", "TYPE"), offer.cells.items())


def _fields(schema: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for name, field in schema.get("properties", {}).items():
        default = brief(field["default"], 60) if "default" in field else ""
        yield name, _type_of(field), "required" if name in schema.get("required", ()) else default


def _type_of(field: dict[str, Any]) -> str:
    if "anyOf" in field:
        return " or ".join(map(_type_of, field["anyOf"]))
    if "enum" in field:
        return " or ".join(map(brief, field["enum"]))
    if isinstance(field.get("items"), dict):
        return f"list of {_type_of(field['items'])}"
    return str(field.get("type") or field.get("$ref", "any").rpartition("/")[2])
