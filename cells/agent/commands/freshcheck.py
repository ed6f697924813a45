"""`colony freshcheck`."""

from pathlib import Path
from typing import Annotated

import typer

from colony.terminal import AsJson

MAX_FILES = 10_000

_CLOCK_SKEW = 300


def freshcheck(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, or folders of them.")],
    since: Annotated[
        str, typer.Option(metavar="TIME", help="The relaunch: an ISO time, epoch seconds, or an age like 2h.")
    ],
    hashes: Annotated[
        Path | None, typer.Option(help="Keep hashes between runs here, not in ~/.local/state/colony.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Label each file LIVE if its content has changed since a relaunch, and else FOSSIL."""
    import json
    import time

    from cells.agent.rot import hashes as kept
    from cells.agent.rot.file_history import date_file, files_under
    from cells.text import ago, cause, short_line
    from colony import ColonyError

    now = time.time()
    relaunch, store = _parse_since(since, now), hashes or kept.default_file()
    earlier, seen, failures = kept.load(store), {}, []
    files: dict[str, None] = {}
    for path in paths:
        try:
            files |= dict.fromkeys(found := files_under([path], MAX_FILES))
            if not found:
                failures.append(f"{path} holds no files")
        except (OSError, ValueError) as error:
            failures.append(cause(error))
    for file in files:
        try:
            key = kept.key_of(file)
            dating, seen[key] = date_file(file, now, earlier.get(key), relaunch)
        except OSError as error:
            failures.append(cause(error))
            continue
        status = "LIVE" if dating.changed >= relaunch else "FOSSIL"
        if as_json:
            facts = {"changed": dating.changed, "age_seconds": max(round(now - dating.changed), 0)}
            why = {"evidence": dating.evidence, "detail": dating.detail}
            typer.echo(json.dumps({"path": file, "status": status, **facts, **why}))
        else:
            why_text = f"changed {ago(dating.changed, now)}, by {dating.evidence}: {dating.detail}"
            typer.echo(f"{status:6}  {short_line(file, 4096)}  {why_text}")
    try:
        kept.save(store, seen)
    except OSError as error:
        typer.echo(f"The hashes were not kept for the next run: {cause(error)}", err=True)
    if failures:
        more = f" (and {len(failures) - 1:,} more)" if failures[1:] else ""
        raise ColonyError(f"not checked: {failures[0]}{more}")


def _parse_since(since: str, now: float) -> float:
    from cells.agent.timestamps import parse_time
    from colony import seconds

    try:
        return now - seconds(since.strip().removesuffix("ago"))
    except ValueError:
        pass
    try:
        moment = parse_time(since)
    except ValueError as error:
        raise typer.BadParameter(f"{error}, or an age like 2h", param_hint="--since") from None
    if moment > now + _CLOCK_SKEW:
        raise typer.BadParameter(f"{since} is in the future, so all would be FOSSIL", param_hint="--since")
    return moment
