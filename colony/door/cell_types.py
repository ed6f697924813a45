"""The cell classes that this process knows, and building a cell from its params.

A class is known because the program passed it in, or because an installed package names it in the
entry-point group `colony.cells`. A document can only choose among those.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import msgspec
from msgspec.structs import replace

from colony.cell import Cell
from colony.cellspec import spec_of
from colony.codec import to_plain
from colony.door.error_codes import Code, DoorRefusal, fault, refuse
from colony.door.secrets import scrub
from colony.door.substitution import escaped, with_environment
from colony.door.validation import convert, param_errors, validation_errors
from colony.entry_points import load_entry_point
from colony.graph import ANY, HIVE, INTERFACE, Node
from colony.message_types import is_shipped
from colony.messages import Message
from colony.renames import by_old_name, old_names
from colony.values import codec_of
from colony.values.state_migrations import NewerVersion, migrated, migrations_of
from colony.words import did_you_mean


@cache
def _installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="colony.cells")}


def _origin(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


class CellTypes:
    def __init__(self, given: Iterable[type[Cell]] = ()) -> None:
        self._classes: dict[str, type[Cell]] = {}
        self._renamed: dict[str, str] = {}
        """Maps each old type name to the current one."""
        self._messages: dict[type[Message], None] = {}
        for cls in given:
            self.learn(cls)

    def learn(self, cls: type[Cell]) -> str:
        """Register a class and return its type name. Raises `TypeError` for a bad class or a name clash."""
        spec_of(cls)
        installed = _installed()
        name = next((name for name, point in installed.items() if point.value == _origin(cls)), None)
        if name is None and (cls.__name__ in installed or cls.__name__ == HIVE):
            raise TypeError(f"{cls.__name__!r} is the name of an installed type; rename {_origin(cls)}")
        name = name or cls.__name__
        if (known := self._classes.get(name)) is None:
            self._add(name, cls)
        elif known is not cls:
            raise TypeError(f"two cell classes are named {name}: {_origin(known)} and {_origin(cls)}")
        return name

    def _add(self, name: str, cls: type[Cell]) -> None:
        if taken := [old for old in old_names(cls) if old in _installed() or old == HIVE]:
            raise TypeError(f"{name} is renamed_from {taken[0]!r}, which is the name of an installed type")
        if old_names(cls) or name in self._renamed:
            by_old_name((*self._classes.items(), (name, cls)))
        # Skip shipped messages: a user's message may have been renamed to avoid a clash with one of them.
        messages = dict.fromkeys(x for x in spec_of(cls).messages if not is_shipped(x))
        if messages.keys() - self._messages.keys():
            by_old_name((x.__name__, x) for x in self._messages | messages)
        self._classes[name] = cls
        self._renamed |= dict.fromkeys(old_names(cls), name)
        self._messages |= messages

    def current(self, name: str) -> str:
        """Return a type's current name. An installed type's old names are known only once it is loaded."""
        return self._renamed.get(name, name)

    def loaded(self, name: str) -> type[Cell] | None:
        return self._classes.get(self.current(name))

    def names(self) -> list[str]:
        return sorted({*self._classes, *_installed()})

    def __contains__(self, name: str) -> bool:
        return self.current(name) in self._classes or name in _installed()

    def get(self, name: str, place: str) -> type[Cell]:
        if name not in self:
            hint = (
                f" (one of your own needs --import or open_colony(cells=)){did_you_mean(name, self.names())}"
            )
            raise refuse(Code.UNKNOWN_CELL_TYPE, place, f"there is no cell type {name!r}{hint}")
        if (name := self.current(name)) not in self._classes:
            try:
                spec_of(cls := load_entry_point(_installed()[name]))
                self._add(name, cls)
            except Exception as error:  # Another package's import may raise anything.
                raise refuse(
                    Code.UNKNOWN_CELL_TYPE, place, f"the type {name!r} does not load: {error}"
                ) from None
        return self._classes[name]


def params_of(cell: Cell) -> dict[str, Any]:
    """Return the params from which an equal cell can be built."""
    params: dict[str, Any] = escaped(msgspec.json.decode(msgspec.json.encode(cell, enc_hook=to_plain)))
    return params


def build(
    cls: type[Cell], params: dict[str, Any], environ: Mapping[str, str], path: str, place: str
) -> tuple[Cell, dict[str, str]]:
    """Return the cell and the variables that it read, or raise `DoorRefusal`."""
    filled, read = with_environment(params, environ, place)
    lax = bool(read)  # Environment variables are strings, even where a number is expected.
    if found := list(validation_errors(filled, cls, place, "param", lax=lax)):
        raise DoorRefusal(
            *(fault(Code.INVALID_PARAMS, where, f"{path}: {scrub(why, read)}") for where, why in found)
        )
    return convert(filled, cls, lax=lax), read


def why_params_do_not_fit(cls: type[Cell], params: dict[str, Any], environ: Mapping[str, str]) -> str | None:
    """Name a param that is unknown, missing or of the wrong type. The class's own checks are not run."""
    try:
        filled, read = with_environment(params, environ, "")
    except DoorRefusal:
        return None
    for place, why in param_errors(filled, cls, lax=bool(read)):
        return scrub(why if not place or place in why else f"{place}: {why}", read)
    return None


def with_interface(node: Node, cls: type[Cell]) -> Node:
    kind = spec_of(cls)
    renamed = {old: x.__name__ for old, x in kind.renamed.items() if old != x.__name__}
    private = frozenset(kind.handlers.keys() - kind.handles - renamed.keys() if ANY in kind.handles else ())
    declared = kind.handles, kind.emits, private, frozenset(kind.awaits), kind.keyed_by, cls.guarded, renamed
    return replace(node, **dict(zip(INTERFACE, declared, strict=True)))


def why_unreadable(cls: type[Cell], stored: bytes | None, key: str = "") -> str | None:
    """Return why the class cannot decode this stored state, or None if it can."""
    if stored is not None and (state := spec_of(cls).state):
        whose = f"the stored state of its key {key!r:.80}" if key else "its stored state"
        try:
            codec_of(state).decode(migrated(stored, migrations_of(state)))
        except NewerVersion as error:
            return f"{whose} cannot be read as a {state.__name__}: {error}"
        except Exception as error:  # A `__post_init__` may raise anything.
            advice = f"Give a new field a default, and for other changes add to {state.__name__}.migrations"
            return f"{whose} is no {state.__name__} as that is now declared: {error}. {advice}"
    return None
