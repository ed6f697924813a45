"""`colony mind`: talk to an agent and inspect it. Each command works whether or not it is running."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from colony import terminal
from colony.terminal import DEFAULT_DB, AsJson, Db

mind = typer.Typer(
    help="Talk to an agent, and look into its memory.", no_args_is_help=True, rich_markup_mode=None
)

Hive = Annotated[str | None, typer.Option("--mind", metavar="PATH", help="Which one, if there are several.")]


def _ask(db: Path, hive: str | None, kind: str, handler: Any, message: Any) -> Any:
    import anyio

    from colony import ColonyError, connect, open_ledger

    async def ask() -> Any:
        async with open_ledger(db) as ledger:
            nodes = (await ledger.graph()).nodes
        within = f"/{hive.strip('/')}/" if hive and hive.strip("/") else "/"
        paths = [node.path for node in nodes if node.type == kind and node.path.startswith(within)]
        if not paths:
            raise ColonyError(f"{db} has no {kind} under {within}; `colony run mind` makes one")
        if paths[1:]:
            hives = ", ".join(path.rpartition("/")[0] or "/" for path in paths)
            raise ColonyError(f"{db} has several minds; choose one with --mind: {hives}")
        async with connect(db) as colony:
            return await colony.ask(paths[0], handler, message)

    return anyio.run(ask)


@mind.command()
def say(
    words: Annotated[list[str], typer.Argument(metavar="TEXT")],
    db: Db = DEFAULT_DB,
    hive: Hive = None,
    as_json: AsJson = False,
) -> None:
    """Send the agent a message, and print its answer."""
    from cells.agent.mind.ego import UNABLE, Ego
    from cells.alerts.sinks.base import Question
    from cells.text import clip
    from colony import ColonyError

    if not (text := " ".join(words).strip()):
        raise typer.BadParameter("the message is empty")
    answer = _ask(db, hive, "ego", Ego.question, Question("operator", clip(text, 100_000)))
    if answer.startswith(UNABLE):
        raise ColonyError(answer.removeprefix(UNABLE))
    if as_json:
        terminal.say_json({"answer": answer})
    else:
        for line in answer.splitlines():
            terminal.say(line)


@mind.command()
def rate(
    rating: Annotated[Literal["good", "bad"], typer.Argument(metavar="good|bad")],
    db: Db = DEFAULT_DB,
    hive: Hive = None,
    as_json: AsJson = False,
) -> None:
    """Rate the last answer to `colony mind say`."""
    import time

    from cells.agent.messages import Rating
    from cells.agent.mind.ego import Ego
    from cells.agent.mind.ratings import NOT_RATED
    from colony import ColonyError

    said = _ask(db, hive, "ego", Ego.rate, Rating("operator", rating == "good", time.time()))
    if said.startswith(NOT_RATED):
        raise ColonyError(said.removeprefix(NOT_RATED))
    if as_json:
        terminal.say_json({"rated": rating})
    else:
        terminal.say(said)


@mind.command()
def memory(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[WORDS]", help="Search for these, in the archive too.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 30,
    db: Db = DEFAULT_DB,
    hive: Hive = None,
    as_json: AsJson = False,
) -> None:
    """List the agent's threads, each with its age."""
    from cells.agent.memory.cell import Memory, Recall
    from cells.text import clip

    query = clip(" ".join(words or ()), 4000)
    found = _ask(db, hive, "memory", Memory.recall, Recall(query, limit, archive=bool(query)))
    if as_json:
        terminal.say_json(found)
        return
    for thread in found.threads:
        terminal.say(thread.line(found.now) + ("" if thread.trusted else " [untrusted]"))
    terminal.say(f"{len(found.threads):,} shown; {found.archived:,} archived, {found.forgotten:,} dropped.")
    if found.trouble:
        terminal.say(f"Recall is by words alone: {found.trouble}")
    elif found.unindexed:
        terminal.say(f"{found.unindexed:,} were searched by words alone; a running colony embeds them.")


@mind.command()
def budget(db: Db = DEFAULT_DB, hive: Hive = None, as_json: AsJson = False) -> None:
    """Show how much of today's budget of tokens is spent."""
    from cells.agent.mind.thinker import Spending, Thinker

    spent = _ask(db, hive, "thinker", Thinker.spending, Spending())
    if as_json:
        terminal.say_json(spent)
    else:
        terminal.say(
            f"{spent.tokens:,} of {spent.daily_tokens:,} tokens spent, until {terminal.when(spent.until)}."
        )
