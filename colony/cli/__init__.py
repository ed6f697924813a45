"""The `colony` command. Each subcommand is imported only when it is run or listed."""

import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points, version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from colony.cli.help_summaries import summary_of
from colony.entry_points import load_entry_point
from colony.errors import ColonyError

_BUILTIN_MODULES = {
    "run": "run",
    "status": "status",
    "check": "check",
    "apply": "apply",
    "revert": "apply",
    "purge": "apply",
    "catalog": "catalog",
    "graph": "inspect",
    "trace": "inspect",
    "mutations": "inspect",
    "dead-letters": "dead_letters",
    "stuck": "dead_letters",
    "keys": "keys",
    "waits": "waits",
    "backup": "backup",
    "restore": "backup",
    "open": "open",
    "kv": "kv",
    "doctor": "doctor",
}


@cache
def _commands() -> dict[str, EntryPoint]:
    found = {
        name: EntryPoint(name, f"colony.cli.{module}:{name.replace('-', '_')}", "")
        for name, module in _BUILTIN_MODULES.items()
    }
    for point in sorted(entry_points(group="colony.commands"), key=lambda point: point.name):
        found.setdefault(point.name, point)
    return found


class _LazyCommandGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_commands())

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, point in sorted(
            _commands().items(), key=lambda each: "" if each[0] in _BUILTIN_MODULES else each[1].module
        ):
            package = (
                "" if name in _BUILTIN_MODULES else point.module.removeprefix("cells.").partition(".")[0]
            )
            sections.setdefault(package, []).append((name.ljust(12), summary_of(point)))
        for package, rows in sections.items():
            with formatter.section(f"Commands of {package}" if package else "Commands"):
                formatter.write_dl(rows)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _commands():
            return None
        target = load_entry_point(_commands()[cmd_name])
        if isinstance(target, typer.Typer):
            command: Any = typer.main.get_group(target)
        else:
            single = typer.Typer(add_completion=False, rich_markup_mode=None)
            single.command()(target)
            command = typer.main.get_command(single)
        command.name = cmd_name
        return command


app = typer.Typer(
    cls=_LazyCommandGroup,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"colony {version('colony-cells')}")
        raise typer.Exit


@app.callback()
def _colony(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run a colony of cells, change it through its door, and read its record."""


def main() -> None:
    try:
        app(prog_name="colony")
    except ColonyError as error:
        from colony.terminal import printable

        typer.echo(f"colony: {printable(' '.join(str(error).splitlines()))}", err=True)
        sys.exit(1)
