"""`colony kv`: how many warm lanes of some models fit on a device."""

from __future__ import annotations

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from colony.cli.options import Ctx, Imports, given_ctx, imported_cells

if TYPE_CHECKING:
    from colony.llm import ModelSpec

MAX_MODELS = 64


class KvType(StrEnum):
    f16 = "f16"
    q8_0 = "q8_0"
    q4_0 = "q4_0"


def kv(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TARGET...", help="A GGUF file or its header, a Hugging Face name, a colony.toml."
        ),
    ],
    slots: Annotated[int | None, typer.Option(help="How many conversations stay warm. [default: 4]")] = None,
    tokens_per_slot: Annotated[
        int | None, typer.Option(help="The length of each, with its reply. [default: 2048]")
    ] = None,
    kv_type: Annotated[KvType | None, typer.Option(help="How the cache is stored. [default: f16]")] = None,
    checkpoints: Annotated[int | None, typer.Option(help="How many each slot keeps. [default: 3]")] = None,
    gpu_layers: Annotated[int | None, typer.Option(help="Put only this many layers on the GPU.")] = None,
    experts_in_ram: Annotated[int | None, typer.Option(help="Keep this many layers' experts in RAM.")] = None,
    budget: Annotated[str | None, typer.Option(help="Plan for this much memory, as in 24GiB.")] = None,
    device: Annotated[str | None, typer.Option(help="Plan for an empty card, as in rtx4090.")] = None,
    ram: Annotated[str | None, typer.Option(help="RAM for what the card cannot hold, as in 128GiB.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the plan into a .png, .svg or .pdf file.")] = None,
    ctx: Ctx = None,
    imports: Imports = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Show whether models fit in memory, and with how many warm slots. Only headers are downloaded."""
    import anyio
    import msgspec

    from colony.cli.kv_report import as_options, say_plan
    from colony.errors import ColonyError
    from colony.llm import ModelSpec
    from colony.llm.capacity.chart import check_drawable, draw
    from colony.llm.capacity.device import card
    from colony.llm.capacity.kv_report import plan
    from colony.llm.child_process import in_child
    from colony.llm.errors import InvalidValue
    from colony.llm.model_files import INSTALL_LLAMA, has_llama
    from colony.llm.sizes import parse_size

    options = {
        "lanes": slots,
        "tokens_per_lane": tokens_per_slot,
        "kv_type": kv_type and kv_type.value,
        "checkpoints": checkpoints,
        "gpu_layers": gpu_layers,
        "experts_in_ram": experts_in_ram,
    }
    fields: dict[str, Any] = {field: value for field, value in options.items() if value is not None}
    documents = [target for target in targets if _is_document(target)]
    if budget is not None and device is not None:
        raise typer.BadParameter("give --budget or --device, not both")
    if fields and documents == targets:
        raise typer.BadParameter(f"{as_options(next(iter(fields)))} is for a model; a document sets its own")
    try:
        named = [ModelSpec(target, **fields) for target in targets if target not in documents]
        planned_card = None if device is None else card(device)
        budget_bytes = None if budget is None else parse_size(budget, "--budget")
        ram_bytes = None if ram is None else parse_size(ram, "--ram")
        if plot:
            check_drawable(plot)
    except InvalidValue as error:
        raise typer.BadParameter(as_options(str(error))) from None
    specs = list(dict.fromkeys([spec for x in documents for spec in _models_of(x, imports, ctx)] + named))
    if len(specs) > MAX_MODELS:
        raise typer.BadParameter(f"that makes {len(specs)} models, and a plan takes at most {MAX_MODELS}")

    if not has_llama():
        raise ColonyError(f"to measure a model takes llama.cpp: {INSTALL_LLAMA}")

    with_table = len(specs) == 1 and (bool(plot) or not as_json)
    result = anyio.run(
        partial(in_child, plan, specs, planned_card, budget_bytes, ram=ram_bytes, with_table=with_table)
    )
    if plot:
        draw(result, plot)
    if as_json:
        model_fields = msgspec.structs.asdict(result.models[0]) if len(specs) == 1 else {}
        typer.echo(msgspec.json.encode(model_fields | msgspec.structs.asdict(result)))
    else:
        say_plan(result, in_document=bool(documents))


def _is_document(target: str) -> bool:
    import os

    from colony.door.templates import TEMPLATE_FILE_NAMES

    inside = (Path(target, name) for name in ("colony.toml", *TEMPLATE_FILE_NAMES))
    return target.lower().endswith((".toml", ".json")) or any(map(os.path.isfile, inside))


def _models_of(document: str, imports: list[str] | None, ctx: list[str] | None) -> list[ModelSpec]:
    from colony.door.model_checks import specs_of
    from colony.door.offline_check import plan_offline, review
    from colony.door.root_document import read_root
    from colony.errors import ColonyError
    from colony.receipts import explain

    root = read_root(document)
    plan = plan_offline(root, imported_cells(imports), given_ctx(ctx), lambda _: None)
    if faults := review(root, plan)[0]:
        raise ColonyError(f"{document} is not valid: {explain(faults[0])}")
    if not (specs := [spec for spec in specs_of(plan.cells.values()) if spec.endpoint is None]):
        raise ColonyError(f"{document} names no model that would run on this machine")
    return specs
