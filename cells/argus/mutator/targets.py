"""Reads and updates the tunable params of the targets: the cells that the mutator has edges to."""

from collections.abc import Mapping
from typing import Any

import anyio

from colony import ColonyError, Context, Tune, Undeliverable, seconds


class UpdateRefused(Exception):
    """The target answered, and changed nothing."""


class UpdateUnacknowledged(Exception):
    """The update was not acknowledged. It is lost or, if `late`, still in the target's mailbox."""

    def __init__(self, why: str, *, late: bool = False) -> None:
        super().__init__(why)
        self.late = late


def _is_model_spec(value: object) -> bool:
    return isinstance(value, dict) and {"name", "lanes", "tokens_per_lane"} <= value.keys()


def present_values(ctx: Context[Any]) -> dict[str, dict[str, Any]]:
    """By cell and param. A model's spec counts as its name, so that a charter can list models by name."""
    return {
        cell: {name: value["name"] if _is_model_spec(value) else value for name, value in params.items()}
        for cell, params in ctx.tunables().items()
    }


def with_model_specs(ctx: Context[Any], cell: str, values: Mapping[str, object]) -> dict[str, Any]:
    """Return the values with each model name expanded to a spec, whose other fields stay as they are."""
    params = ctx.tunables().get(cell, {})
    return {
        name: params[name] | {"name": value} if _is_model_spec(params.get(name)) else value
        for name, value in values.items()
    }


async def declared_params(ctx: Context[Any], cell: str) -> dict[str, Any] | None:
    """Return a cell's params in the graph, where an operator's edit shows."""
    return next((node.params for node in (await ctx.graph()).nodes if node.path == cell), None)


async def update(
    ctx: Context[Any],
    cell: str,
    values: Mapping[str, object],
    expect: Mapping[str, object],
    timeout: str,
    *,
    provisional: bool,
) -> None:
    """Raise `UpdateRefused` or `UpdateUnacknowledged` unless the cell has accepted the values."""
    tune = Tune(with_model_specs(ctx, cell, values), with_model_specs(ctx, cell, expect), provisional)
    try:
        with anyio.fail_after(seconds(timeout)):
            await ctx.tune(cell, tune)
    except TimeoutError:
        raise UpdateUnacknowledged(f"{cell} did not acknowledge within {timeout}", late=True) from None
    except Undeliverable as error:
        raise UpdateUnacknowledged(error.detail[-300:]) from None
    except ColonyError as error:
        if type(error) is not ColonyError:
            raise  # The colony is stopping, and this turn will be retried.
        raise UpdateRefused(str(error)[:500]) from None
