"""Finding the `Table`s that a cell's code names. None of that code is run.

Two cells may each have a table of one name with different rows, so the name is not enough. The search
follows the globals, closures and attributes that the cell's methods use, and those of what they use.
"""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from colony.tables import Table

MAX_OBJECTS = 50_000
_MAX_ITEMS = 1000
_NOT_FOLLOWED = {*sys.stdlib_module_names, "anyio", "colony", "msgspec", "pydantic", "trio"} - {"__main__"}


def tables_named_by(cls: type) -> list[Table[Any]]:
    found: list[Table[Any]] = []
    seen: dict[int, object] = {id(cls): cls}
    todo: deque[object] = deque([cls])
    while todo:
        if issubclass(type(each := todo.popleft()), Table):
            found.append(each)  # type: ignore[arg-type]
            continue
        with suppress(Exception):  # A global may be a proxy that raises when it is looked at.
            for part in _parts(each):
                if id(part) not in seen and len(seen) < MAX_OBJECTS:
                    seen[id(part)] = part
                    todo.append(part)
    return found


def _is_followed(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _NOT_FOLLOWED


def _parts(value: Any) -> Iterator[object]:
    match value:
        case type() if _is_followed(value.__module__):
            yield from (*value.__bases__, *vars(value).values())
        case FunctionType():
            if _is_followed(value.__globals__.get("__name__")):
                yield from _globals(value)
            yield from (value.__defaults__, value.__kwdefaults__)
            for variable in value.__closure__ or ():
                with suppress(ValueError):  # It has not been set.
                    yield variable.cell_contents
        case staticmethod() | classmethod() | MethodType():
            yield value.__func__
        case property():
            yield value.fget
        case partial():
            yield from (value.func, value.args, value.keywords)
        case dict():
            yield from islice(value.values(), _MAX_ITEMS)
        case tuple() | list() | set() | frozenset():
            yield from islice(value, _MAX_ITEMS)
        case type() | ModuleType():
            pass
        case _:
            yield type(value)
            attributes = getattr(value, "__dict__", {})
            yield attributes if _is_followed(type(value).__module__) else attributes.get("__wrapped__")


def _globals(function: FunctionType) -> Iterator[object]:
    """Yield the globals that a function uses, and of a module the members that it names."""
    names = set(_names(function.__code__))
    spaces, modules = [function.__globals__], set[ModuleType]()
    while spaces:
        space = spaces.pop()
        for value in (space[name] for name in sorted(names & space.keys())):
            if type(value) is not ModuleType:
                yield value
            elif value not in modules and _is_followed(value.__name__):
                modules.add(value)
                spaces.append(vars(value))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
