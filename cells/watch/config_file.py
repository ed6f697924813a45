"""Read the watch's params from a colony.toml, for commands that do not start a colony from it."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from colony import Cell, ColonyError, parse_toml

CellT = TypeVar("CellT", bound=Cell)
Params = dict[str, dict[str, Any]]


class NoWatch(ColonyError):
    """The file or the colony is valid, but has no watch in it."""


def read_params(config: Path | None) -> Params:
    """Return the params of the file's watch, by cell. The watch is the root or one of the root's cells."""
    if config is None:
        return {}
    file = config / "colony.toml" if config.is_dir() else config
    try:
        root = parse_toml(file.read_text(encoding="utf-8-sig"))
        inner = msgspec.convert(root.get("cells", {}), Params)
        for node in root, *inner.values():
            if str(node.get("template")).partition("@")[0] == "watch":
                return msgspec.convert(node.get("params", {}), Params)
    except (OSError, ValueError, ColonyError, msgspec.ValidationError) as error:
        raise ColonyError(f"cannot read {file}: {getattr(error, 'strerror', None) or error}") from None
    raise NoWatch(f'{file} has no watch; `colony init` writes a file that begins with template = "watch"')


def cell_of(cls: type[CellT], name: str, params: Params) -> CellT:
    try:
        return msgspec.convert(_with_environment(params.get(name, {})), cls, strict=False)
    except msgspec.ValidationError as error:
        raise ColonyError(f"params.{name}: {error}") from None


def _with_environment(value: Any) -> Any:
    def resolve(found: re.Match[str]) -> str:
        if not found[1]:
            return "${"
        if found[1] not in os.environ and found[2] is None:
            raise ColonyError(f"the variable {found[1]} is not set")
        return os.environ.get(found[1]) or found[2] or ""

    if isinstance(value, dict):
        return {key: _with_environment(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_environment, value))
    return re.sub(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}", resolve, value) if isinstance(value, str) else value
