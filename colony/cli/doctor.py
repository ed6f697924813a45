"""`colony doctor`: check models and the document, then run the entry points in `colony.checks`."""

from __future__ import annotations

from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from colony.cli.options import Imports, imported_cells
from colony.entry_points import load_entry_point

if TYPE_CHECKING:
    from colony.cell import Cell
    from colony.llm.capacity.diagnostics import DoctorFinding

CHECK_TIMEOUT = 120

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


def doctor(
    config: Annotated[
        Path | None, typer.Argument(exists=True, help="A colony.toml or a template's folder to check too.")
    ] = None,
    imports: Imports = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check llama.cpp, the GPU, and a document's sources and monitors. Exits 1 if a check fails."""
    import anyio
    import msgspec

    findings = anyio.run(_run_checks, config, imported_cells(imports))
    failed = any(finding.status == "fail" for finding in findings)
    if as_json:
        typer.echo(msgspec.json.encode({"ok": not failed, "checks": [one._asdict() for one in findings]}))
    else:
        width = max(len(finding.check) for finding in findings)
        for finding in findings:
            status = typer.style(f"{finding.status.upper():4}", _COLOURS[finding.status], bold=True)
            typer.echo(f"{status}  {finding.check:{width}}  {finding.detail}")
    if failed:
        raise typer.Exit(1)


async def _run_checks(config: Path | None, cells: list[type[Cell]]) -> list[DoctorFinding]:
    from colony.llm.capacity.diagnostics import run_model_checks

    findings = await run_model_checks() + (await _check_document(config, cells) if config else [])
    for entry in sorted(entry_points(group="colony.checks"), key=lambda entry: entry.name):
        findings += await _run_entry_point(entry, config, cells)
    return findings


async def _check_document(config: Path, cells: list[type[Cell]]) -> list[DoctorFinding]:
    from colony.door.offline_check import plan_offline, review_with_models
    from colony.door.root_document import read_root
    from colony.errors import ColonyError
    from colony.llm.capacity.diagnostics import DoctorFinding, placements
    from colony.llm.model_files import why_unusable

    try:
        root = read_root(config)
        faults, warnings, placed = await review_with_models(root, plan_offline(root, cells, {}, why_unusable))
    except ColonyError as error:
        return [DoctorFinding("document", "fail", str(error))]
    found = [
        DoctorFinding("document", "fail", f"{x['place']}: {x['message']}".removeprefix(": ")) for x in faults
    ]
    found += [DoctorFinding("document", "warn", warning) for warning in warnings]
    return (found or [DoctorFinding("document", "ok", f"{config} is valid")]) + placements(placed)


async def _run_entry_point(
    entry: EntryPoint, config: Path | None, cells: list[type[Cell]]
) -> list[DoctorFinding]:
    """A check that raises, times out or returns no findings counts as failed."""
    import anyio
    import msgspec

    from colony.llm.capacity.diagnostics import DoctorFinding

    cause = f"it did not finish in {CHECK_TIMEOUT} seconds"
    with anyio.move_on_after(CHECK_TIMEOUT):
        try:
            if findings := msgspec.convert(await load_entry_point(entry)(config, cells), list[DoctorFinding]):
                return findings
            cause = "it reported nothing"
        except Exception as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
    return [DoctorFinding(entry.name, "fail", f"the check {entry.value} failed: {cause}")]
