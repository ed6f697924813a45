"""`colony open`."""

from typing import Annotated

import typer

from colony.errors import ColonyError
from colony.local.server_address import read_server_address
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json


def open(
    db: Db = DEFAULT_DB,
    at: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the browser reaches it, as through a tunnel.")
    ] = None,
    act: Annotated[
        bool, typer.Option("--act", help="Let the page acknowledge, mute, retry, approve and so on.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print a link to a running colony's page. It works once."""
    import httpx

    if at is not None and not at.startswith(("http://", "https://")):
        raise typer.BadParameter(f"{at!r} is no URL, such as http://localhost:7777", param_hint="--at")
    absent = f"no colony on {db} serves a page; start it with `colony run --listen 127.0.0.1:7777`"
    if (server := read_server_address(db)) is None:
        raise ColonyError(absent)
    try:
        headers = {"Authorization": f"Bearer {server.key}"}
        response = httpx.post(f"{server.url}/tickets", params={"act": act}, headers=headers, trust_env=False)
        ticket = response.raise_for_status().json()
        url, minutes = (at or server.url).rstrip("/") + ticket["path"], ticket["seconds"] // 60
    except httpx.TimeoutException:
        raise ColonyError(f"the colony at {server.url} does not answer") from None
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        raise ColonyError(absent) from None
    if as_json:
        say_json({"url": url, "act": act})
    else:
        say(url)
        rights = (
            "Whoever opens it can act as you." if act else "It is read-only; --act gives one with buttons."
        )
        say(f"The link works once, within {minutes} minutes. {rights}", err=True)
