"""Command summaries for `colony --help`. They are parsed from source, since importing all is slow."""

import ast
from functools import cache
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path


def summary_of(point: EntryPoint) -> str:
    """Return the first sentence of a function's docstring, or of the `help=` of a `typer.Typer`."""
    text = ""
    for statement in _statements(point.module):
        match statement:
            case ast.FunctionDef(name=point.attr):
                text = ast.get_docstring(statement) or ""
            case ast.Assign(targets=[ast.Name(id=point.attr)], value=ast.Call(keywords=keywords)):
                given = (
                    x.value.value for x in keywords if x.arg == "help" and isinstance(x.value, ast.Constant)
                )
                text = str(next(given, ""))
    first, stop, _ = " ".join(text.split()).partition(". ")
    return first + stop.strip()


@cache
def _statements(module: str) -> list[ast.stmt]:
    try:
        spec = find_spec(module)
        return ast.parse(Path(spec.origin).read_bytes()).body if spec and spec.origin else []
    except (ImportError, OSError, SyntaxError, ValueError):  # Running the command will say what is wrong.
        return []
