"""Tuning: overlays of values that override a cell's tunable params without a mutation."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from colony.cell import Cell
from colony.cellspec import CONCURRENCY, spec_of
from colony.codec import from_plain, is_same, to_plain
from colony.graph import ANY, Node
from colony.llm import ModelSpec
from colony.messages import Tune
from colony.words import did_you_mean

TUNE = Tune.__name__


class TuneReply(Struct, frozen=True):
    before: dict[str, Any]
    refusal: str | None = None


class AdmittedTune(Struct, frozen=True):
    overlay: dict[str, Any]
    """The cell's whole overlay with the update."""
    params: tuple[str, ...]
    provisional_sender: int | None


def tunables_of(cell: Cell) -> dict[str, Any]:
    return {
        name: _plain(getattr(cell, name))
        if name in cell.__struct_fields__
        else spec_of(type(cell)).concurrency
        for name in cell.tunable
    }


def overlaid(declared: Cell, overlay: Mapping[str, Any]) -> Cell:
    """Return the cell with the overlay's values, or raise `ValueError`."""
    if not overlay:
        return declared
    values = msgspec.structs.asdict(declared)
    for name, value in overlay.items():
        values[name] = _converted(declared, name, value)
    try:
        cls = type(declared)
        if CONCURRENCY in overlay and CONCURRENCY not in cls.__struct_fields__:
            cls = _with_concurrency(cls, values.pop(CONCURRENCY))
        return cls(**values)
    except Exception as error:  # A `__post_init__` may raise anything.
        raise ValueError(str(error)) from None


def fitting(declared: Cell, overlay: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the values of an overlay that still fit a changed cell, and why each other does not."""
    with suppress(ValueError):
        overlaid(declared, overlay)
        return dict(overlay), {}
    kept, causes = dict[str, Any](), dict[str, str]()
    for name in *overlay, *overlay:  # Twice, since a value may fit only beside a later one.
        try:
            overlaid(declared, {**kept, name: overlay[name]})
        except ValueError as error:
            causes[name] = str(error)
        else:
            kept[name] = overlay[name]
    return kept, {name: why for name, why in causes.items() if name not in kept}


def retuned(declared: Cell, overlay: Mapping[str, Any], tune: Tune) -> dict[str, Any]:
    """Return the next overlay, or raise `ValueError`. A value that is the declared one needs none."""
    now = tunables_of(overlaid(declared, overlay))
    for name, value in tune.expect.items():
        if not (name in now and _matches(declared, name, value, now[name])):
            raise ValueError(f"{name} is {now.get(name)!r}, not the expected {value!r}")
    values = {**overlay, **tune.values}
    wanted, plain = tunables_of(overlaid(declared, values)), tunables_of(declared)
    return {name: wanted[name] for name in values if not is_same(wanted[name], plain[name])}


def models_of(declared: Cell, overlay: Mapping[str, Any]) -> list[ModelSpec]:
    """Return the models that the cell has with what still fits of the overlay."""
    return list(overlaid(declared, fitting(declared, overlay)[0]).models())


def guarded_change(old: Cell, new: Cell) -> str | None:
    """Name what differs between the two that a diff could change only with the capability `code.author`."""
    if set(old.models()) != set(new.models()):
        return "this cell's models"
    if old.touches_host:  # Any value but a number may be a command, a file, a host or a prompt.
        before = tunables_of(old)
        for name, value in tunables_of(new).items():
            are_numbers = all(isinstance(x, int | float | None) for x in (value, before[name]))
            if not (are_numbers or is_same(value, before[name])):
                return f"{name} in a cell that touches the host"
    return None


def why_untrusted(sender: str, node: Node | None, cell: Cell | None) -> str | None:
    """Say why the cell at `sender` may not make a guarded change. `cell` is None if it is dormant."""
    if not (node and node.guarded):
        return f"{sender} is not guarded"
    has_handler = TUNE in node.handles and not (cell and cell.tunable)
    if has_handler or ANY in node.handles or ANY in node.emits:
        return f"{sender} can pass on what others send it"
    return None


def previous_overlay_key(node: int) -> str:
    """Name the row of `meta` that has `LiveCell.previous_overlay`."""
    return f"previous_overlay:{node}"


def _plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=to_plain)


def _converted(declared: Cell, name: str, value: object) -> Any:
    if name not in declared.tunable:
        raise ValueError(f"{name!r} is not a tunable param{did_you_mean(name, declared.tunable)}")
    kind = next((x.type for x in msgspec.structs.fields(declared) if x.name == name), int)
    try:
        return msgspec.convert(value, kind, dec_hook=from_plain)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {error}") from None


def _matches(declared: Cell, name: str, given: object, present: object) -> bool:
    """Whether `given` equals `present`. It may leave out fields that have their defaults."""
    if is_same(given, present):
        return True
    with suppress(ValueError):
        return is_same(_plain(_converted(declared, name, given)), present)
    return False


@cache
def _with_concurrency(cls: type[Cell], turns: int) -> type[Cell]:
    """Return a subclass with the tuned `concurrency`, which is a class setting. It is validated as usual."""
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    tuned: type[Cell] = type(cls.__name__, (cls,), {**names, CONCURRENCY: turns})
    spec_of(tuned)
    return tuned
