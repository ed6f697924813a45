"""`colony brief`."""

from pathlib import Path
from typing import Annotated

import typer

from colony.terminal import AsJson, say, say_json


def brief(
    repo: Annotated[Path, typer.Argument(help="A git repository, or a folder in one.")],
    model: Annotated[str | None, typer.Option(help="A GGUF file or a Hugging Face name.")] = None,
    excerpts: Annotated[int, typer.Option(min=1, max=1000, help="How many each seat chooses.")] = 2,
    limit: Annotated[str, typer.Option("--for", help="Report on what was read by then.")] = "10m",
    as_json: AsJson = False,
) -> None:
    """Have four perspectives read a repository, and report their disagreements and what none looked at."""
    import anyio

    from cells.agent.brief.excerpts import read_tree
    from cells.agent.brief.reader import ExcerptReader
    from cells.agent.brief.report import Brief, as_text
    from cells.agent.brief.review import review, why_nothing_was_read
    from cells.agent.git import GitError
    from cells.models import DEMO_MODEL
    from colony import ColonyError, open_colony, seconds

    try:
        time_limit = seconds(limit)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None
    try:
        tree = read_tree(repo)
    except GitError as error:
        raise ColonyError(str(error)) from None
    if not tree.excerpts:
        raise ColonyError(f"no text is committed under {repo}")

    def progress(text: str) -> None:
        if not as_json:
            say(text, err=True)

    async def run_review() -> Brief:
        async with open_colony(cells=[ExcerptReader]) as colony:
            return await review(colony, model or DEMO_MODEL, tree, excerpts, time_limit, progress)

    found = anyio.run(run_review)
    # Print the JSON after a failed exam too, so that a script can read the score.
    if as_json and (found.lines_read or not found.exam.passed):
        say_json(found)
    if not found.lines_read:
        raise ColonyError(f"nothing was read: {why_nothing_was_read(found, limit)}")
    for line in () if as_json else as_text(found):
        say(line)
