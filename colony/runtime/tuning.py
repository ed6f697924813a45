"""Overlays: values that stand in for a cell's tunable params, with no mutation."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from colony.cell import Cell
from colony.codec import from_plain, to_plain
from colony.errors import did_you_mean
from colony.messages import Tune

TUNE = Tune.__name__


class Acknowledgement(Struct, frozen=True):
    before: dict[str, Any]
    refusal: str | None = None


def tunables_of(cell: Cell) -> dict[str, Any]:
    return {name: msgspec.to_builtins(getattr(cell, name), enc_hook=to_plain) for name in cell.tunable}


def overlaid(declared: Cell, overlay: Mapping[str, Any]) -> Cell:
    """Return the cell with the overlay's values, or raise `ValueError`."""
    if not overlay:
        return declared
    fields = {field.name: field for field in msgspec.structs.fields(type(declared))}
    values = {name: getattr(declared, name) for name in fields}
    for name, value in overlay.items():
        if name not in declared.tunable:
            raise ValueError(f"{name!r} is no tunable param{did_you_mean(name, declared.tunable)}")
        try:
            values[name] = msgspec.convert(value, fields[name].type, dec_hook=from_plain)
        except msgspec.ValidationError as error:
            raise ValueError(f"{name}: {error}") from None
    try:
        return type(declared)(**values)
    except Exception as error:  # A `__post_init__` may raise anything.
        raise ValueError(str(error)) from None


def retuned(declared: Cell, overlay: Mapping[str, Any], tune: Tune) -> dict[str, Any]:
    """Return the next overlay, or raise `ValueError`. A value that is the declared one needs none."""
    now = tunables_of(overlaid(declared, overlay))
    for name, value in tune.expect.items():
        if now.get(name) != value:
            raise ValueError(f"{name} is {now.get(name)!r}, not the expected {value!r}")
    wanted, plain = tunables_of(overlaid(declared, {**overlay, **tune.values})), tunables_of(declared)
    return {name: wanted[name] for name in {**overlay, **tune.values} if wanted[name] != plain[name]}
