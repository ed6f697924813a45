"""The option that the commands of argus share."""

from typing import Annotated

import typer

At = Annotated[str | None, typer.Option(metavar="PATH", help="Which argus, if the colony has several.")]
