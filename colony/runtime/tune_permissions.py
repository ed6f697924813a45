"""Permission checks for tuning a cell, and for reading its turns and rehearsing them."""

from collections.abc import Iterator
from typing import Any

from colony.cell import Cell
from colony.errors import ColonyError, Undeliverable
from colony.ledger.records import DeadLetterCode
from colony.messages import Tune
from colony.runtime.directory import LiveCell
from colony.runtime.outgoing import Outgoing
from colony.runtime.routing import Recipient
from colony.runtime.tuning import (
    AdmittedTune,
    guarded_change,
    models_of,
    overlaid,
    retuned,
    tunables_of,
    why_untrusted,
)
from colony.runtime.turn import Services, Turn
from colony.values import codec_of


class _ModelsRefused(ValueError):
    pass


def reached_cell(turn: Turn, path: str, tune: Outgoing) -> LiveCell | None:
    """Return the cell at `path`, running or dormant, if the edges would take this `Tune` to it."""
    services = turn.services
    to = services.directory.at(path)
    reached = services.delivery.walk(turn.instance.owner.path, services.committer.last_id, tune)
    return to if to and any(isinstance(x, Recipient) and x.cell == to.id for x in reached) else None


def tunable_cell(turn: Turn, path: str, tune: Outgoing, advice: str = "") -> LiveCell:
    """Like `reached_cell`, for a running cell that has tunable params. Raises `Undeliverable`."""
    if (to := reached_cell(turn, path, tune)) and to.cell and to.cell.tunable:
        return to
    me = turn.instance.owner.path
    why = f"no edge carries a Tune from {me} to a running cell with tunable params at {path}{advice}"
    raise Undeliverable(DeadLetterCode.NO_ROUTE.value, why)


def visible_tunables(services: Services, node: int, cell: Cell) -> dict[str, Any]:
    """Leave out a param that holds the value of a `${VAR}`, since tuning it would store that value.

    A model's name is stored with each of its calls, so it is not a secret.
    """
    stored = services.directory.graph.by_id.get(node)

    def holds_a_secret(name: str, value: object) -> bool:
        if not stored or "${" not in repr(stored.params.get(name)):
            return False
        text = "\n".join(x for x in _strings_in(value) if all(x != spec.name for spec in cell.models()))
        return services.scrub(node, text) != text

    return {name: value for name, value in tunables_of(cell).items() if not holds_a_secret(name, value)}


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(each)


async def admit_tune(services: Services, live: LiveCell, sender: str | None, tune: Tune) -> AdmittedTune:
    """Return what a `Tune` would do to a running cell, or raise `ValueError`."""
    cell, declared, directory = live.cell, live.declared, services.directory
    assert cell and declared
    overlay = retuned(declared, live.overlay or {}, tune)
    tuned = overlaid(declared, overlay)
    if sender is not None and (change := guarded_change(cell, tuned)):
        theirs = directory.at(sender)
        if why := why_untrusted(sender, directory.graph.node(sender), theirs.cell if theirs else None):
            raise ValueError(
                f"only the operator or a guarded cell may change {change}, and {why}; "
                "send the values straight from one of those"
            )
    admitted = {*declared.models(), *cell.models(), *models_of(declared, live.previous_overlay or {})}
    asked = [spec for spec in tuned.models() if spec not in admitted]
    if asked and (refusal := await services.door().why_models_refused(live, asked)):
        raise _ModelsRefused(refusal)
    if asked:  # A mutation may have undone provisional values during that wait.
        overlay = retuned(declared, live.overlay or {}, tune)
    holder = directory.at(sender) if sender and tune.provisional else None
    if tune.provisional and not holder:
        why = f"{sender} was moved or removed" if sender else "this one is the operator's"
        raise ValueError(f"a provisional update lasts only as long as the cell that sends it, and {why}")
    return AdmittedTune(overlay, tuple(tune.values), holder.id if holder else None)


async def check_models_first(turn: Turn, live: LiveCell, tune: Outgoing) -> None:
    """Check new models in the sender's turn, so that fetching a model's header does not block the target."""
    try:
        values = codec_of(Tune).decode(tune[2]).values
        with turn.working():
            await admit_tune(turn.services, live, turn.instance.owner.path, Tune(values))
    except _ModelsRefused as refusal:
        raise ColonyError(f"{live.path}: {refusal}") from None
    except ValueError:
        pass  # The target says what else is wrong, with the values that it has by then.
