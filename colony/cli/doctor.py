"""`colony doctor`: whether this machine can run models as well as its hardware allows."""

from typing import Annotated

import typer

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


def doctor(as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False) -> None:
    """Check llama.cpp, the GPU, the memory for models and the caches. Exits 1 if a check fails."""
    import anyio
    import msgspec

    from colony.llm.checkup import examine

    findings = anyio.run(examine)
    failed = any(finding.status == "fail" for finding in findings)
    if as_json:
        typer.echo(msgspec.json.encode({"ok": not failed, "checks": findings}))
    else:
        for finding in findings:
            status = typer.style(f"{finding.status.upper():4}", _COLOURS[finding.status], bold=True)
            typer.echo(f"{status}  {finding.check:9}  {finding.detail}")
    if failed:
        raise typer.Exit(1)
