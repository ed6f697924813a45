"""`colony check`: validate a document, or check that new code can read a colony's stored data."""

from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
import typer

from colony.cli.faults import say_faults
from colony.cli.options import Ctx, Imports, given_ctx, imported_cells
from colony.door.offline_check import plan_offline, review_with_models
from colony.door.root_document import read_root
from colony.errors import ColonyError
from colony.llm.model_files import why_unusable
from colony.receipts import Fault, Receipt, accepted
from colony.terminal import AsJson, say, say_json
from colony.upgrades import check_db
from colony.words import counted


def check(
    target: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="A colony.toml, or a template or its folder.")
    ] = None,
    db: Annotated[
        Path | None,
        typer.Option("--db", help="List this colony's data that the code cannot read.", readable=False),
    ] = None,
    ctx: Ctx = None,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Validate a document, or with --db the stored data against new code. Nothing is written or started."""
    if db is not None:
        if ctx:
            raise typer.BadParameter(
                "a colony's root document takes none; drop it or --db", param_hint="--ctx"
            )
        _check_stored(db, target, imports, as_json)
    elif target is None:
        raise typer.BadParameter("name a document, or a colony with --db", param_hint="FILE")
    else:
        _check_document(target, ctx, imports, as_json)


def _check_document(target: str, ctx: Ctx, imports: Imports, as_json: bool) -> None:
    given, root = given_ctx(ctx), read_root(target)
    plan = plan_offline(root, imported_cells(imports), given, why_unusable)
    faults, warnings, _ = anyio.run(review_with_models, root, plan)
    changes = plan.changes()
    if as_json:
        say_json(
            {"valid": not faults, **_error_fields(faults), **({"warnings": warnings} if warnings else {})}
        )
    elif faults:
        say_faults(faults)
    else:
        for warning in warnings:
            say(f"Warning: {warning}", err=True)
        say(f"{target} is valid: nodes {len(changes.nodes):,}, edges {len(changes.drawn):,}.")
    _raise_if_any(faults)


def _check_stored(db: Path, target: str | None, imports: Imports, as_json: bool) -> None:
    report = anyio.run(partial(check_db, db, cells=imported_cells(imports), root=target))
    if as_json:
        found = {"unreadable": report.unreadable, "unchecked": report.unchecked, "checked": report.checked}
        warnings = list(map(str, report.warnings))
        say_json({"valid": report.ok, **_error_fields(report.faults), **found, "warnings": warnings})
    else:
        say_faults(report.faults)
        lists = {"Unreadable": report.unreadable, "Warning": report.warnings, "Not checked": report.unchecked}
        for label, findings in lists.items():
            for finding in findings:
                say(f"{label}: {finding}")
    _raise_if_any(report.faults)
    if unreadable_count := sum(finding.count for finding in report.unreadable):
        raise ColonyError(f"this code could not read {counted(unreadable_count, 'stored value')} of {db}")
    if not as_json:
        rest = f", and {sum(x.count for x in report.unchecked):,} more were not checked" * bool(
            report.unchecked
        )
        say(f"This code reads {counted(sum(report.checked.values()), 'stored value')} of {db}{rest}.")


def _error_fields(faults: tuple[Fault, ...]) -> dict[str, object]:
    return {"error_code": faults[0]["code"], "details": faults} if faults else {}


def _raise_if_any(faults: tuple[Fault, ...]) -> None:
    accepted(Receipt(None, "rejected" if faults else "committed", 0, "", faults))
