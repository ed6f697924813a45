"""`ctx.recorded` and `ctx.rehearse`: reading another cell's past turns, and running one of them again."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from colony.cell import REHEARSABLE, Cell
from colony.cellspec import Handler
from colony.errors import CannotRehearse, ColonyError
from colony.ledger.records import StoredMessage
from colony.ledger.rehearsal_views import (
    MAX_DEPTH,
    MAX_DESCENDANTS,
    MAX_RECORDED,
    RecordedTurn,
    Rehearsal,
    ScoreReport,
    mean_scores,
)
from colony.message_types import known_classes
from colony.messages import ForgetKey, Message, Tune
from colony.runtime.delivery import key_for
from colony.runtime.directory import LiveCell
from colony.runtime.handler_errors import describe
from colony.runtime.outgoing import outgoing
from colony.runtime.rehearsed_turn import MakeContext, RehearsedTurn
from colony.runtime.routing import Recipient
from colony.runtime.tune_permissions import admit_tune, reached_cell, tunable_cell
from colony.runtime.tuning import overlaid, why_untrusted
from colony.runtime.turn import Turn
from colony.values import codec_of

_NEEDS_AN_EDGE = "; only a cell that may tune another may read or rehearse its turns, so draw that edge"


async def recorded(turn: Turn, path: str, since: float, limit: int) -> list[RecordedTurn]:
    if not (isinstance(limit, int) and 0 < limit <= MAX_RECORDED):
        raise ValueError(f"limit is {limit!r:.80}; it must be a whole number from 1 to {MAX_RECORDED:,}")
    if math.isnan(since):
        raise ValueError("since is a time such as ctx.now() gives, not nan")
    target = tunable_cell(turn, path, outgoing(Tune({}), turn.message.context), _NEEDS_AN_EDGE)
    _refuse_unless_guarded(turn, path)
    with turn.working():
        return await turn.services.reader.recorded(target.id, since, limit)


async def rehearse(
    turn: Turn, path: str, message_id: int, values: Mapping[str, Any], make_context: MakeContext
) -> Rehearsal:
    if not isinstance(message_id, int):
        raise TypeError(f"message_id is the `id` of a RecordedTurn, not {message_id!r:.80}")
    with turn.working():
        stored = await turn.services.reader.past_message(message_id)
        target, cell = await _tuned(turn, path, values)
        message = _own_message(target, stored, message_id)
        handler = _marked_handler(target, message)
        first = RehearsedTurn(turn, target, cell, handler, message)
        await first.run(_decoded(target, handler, message), make_context)
        reports, failure = await _follow(first, target, make_context)
    tokens = first.prompt_tokens, first.output_tokens
    return Rehearsal(mean_scores(reports), first.seconds, first.model_seconds, *tokens, failure)


def _refuse_unless_guarded(turn: Turn, path: str) -> None:
    """A plain edge carries a `Tune` too, so an edge alone would let any sender read a cell's mail."""
    me = turn.instance.owner
    if why := why_untrusted(me.path, turn.services.directory.graph.node(me.path), me.cell):
        raise ColonyError(f"only a guarded cell may read or rehearse the turns of {path}, and {why}")


async def _tuned(turn: Turn, path: str, values: Mapping[str, Any]) -> tuple[LiveCell, Cell]:
    """Return the cell at `path`, and what a `Tune` with these values would make of it."""
    try:
        payload = outgoing(Tune(dict(values)), turn.message.context)
        tune = codec_of(Tune).decode(payload[2])
    except (TypeError, ValueError) as error:
        raise ColonyError(f"{path}: the values must be plain data by param name: {error}") from None
    if (dormant := reached_cell(turn, path, payload)) and dormant.cell is None:
        raise CannotRehearse(f"{path} is dormant: {dormant.why_dormant}; try again once it runs")
    target = tunable_cell(turn, path, payload, _NEEDS_AN_EDGE)
    _refuse_unless_guarded(turn, path)
    try:
        overlay = (await admit_tune(turn.services, target, turn.instance.owner.path, tune)).overlay
        if not (target.cell and target.declared):
            raise CannotRehearse(f"{path} stopped while the models were checked; try again once it runs")
        return target, overlaid(target.declared, overlay)
    except ValueError as error:
        raise ColonyError(f"{path}: {error}") from None


def _own_message(target: LiveCell, message: StoredMessage | None, number: int) -> StoredMessage:
    # One error for both, so that it tells nothing about the mail of others.
    if message is None or not (message.cell == target.id or message.target == target.path):
        raise CannotRehearse(
            f"{target.path}: no message {number} to it is on record; the quota drops the oldest, "
            "so take a newer one from ctx.recorded"
        )
    return message


def _handler(cell: LiveCell, message: StoredMessage) -> Handler | None:
    route, sent = message.route, known_classes.get(message.type_id)
    if sent is ForgetKey or route in cell.awaits or cell.is_tuned_by(route, sent):
        return None
    found = cell.spec.by_type_id.get(message.type_id) or cell.spec.handler_for(route, sent)
    return None if found and found.private and message.sender != message.target else found


def _is_marked(handler: Handler) -> bool:
    return getattr(handler.function, REHEARSABLE, False)


def _marked_handler(target: LiveCell, message: StoredMessage) -> Handler:
    if (handler := _handler(target, message)) is None:
        raise CannotRehearse(f"{target.path} has no handler for {message.route}; rehearse another message")
    if not _is_marked(handler):
        raise CannotRehearse(
            f"{target.path}: {handler.function.__qualname__} is not marked @rehearsable; "
            "mark it if it acts on the world only through ctx"
        )
    return handler


def _decoded(cell: LiveCell, handler: Handler, message: StoredMessage) -> Message:
    try:
        return handler.decode(message.body)
    except Exception as error:  # A `__post_init__` may raise anything.
        why = f"{cell.path} cannot read this {message.route}: {describe(error)}"
        raise CannotRehearse(f"{why}; give new fields a default, or rehearse a newer message") from error


async def _follow(
    first: RehearsedTurn, target: LiveCell, make_context: MakeContext
) -> tuple[list[ScoreReport], str | None]:
    """Run the marked handlers that the emissions reach, nearest first. Return all scores, and any failure."""
    reports: list[ScoreReport] = []
    failure, room, done = first.failure, MAX_DESCENDANTS, deque([(first, 0)])
    while done:
        source, depth = done.popleft()
        for (name, about), value in source.scores.items():
            if about is None or about >= first.message.at:  # Otherwise it scores earlier work.
                reports.append((source.path, name, value))
        for to, message in _deliveries(source) if depth < MAX_DEPTH and room else ():
            if to is target or not (to.cell and (handler := _handler(to, message)) and _is_marked(handler)):
                continue
            grader = RehearsedTurn(first.caller, to, to.cell, handler, message)
            await grader.run(_decoded(to, handler, message), make_context)
            failure = failure or (grader.failure and f"{to.path}: {grader.failure}")
            done.append((grader, depth + 1))
            if not (room := room - 1):
                break
    return reports, failure


def _deliveries(source: RehearsedTurn) -> Iterator[tuple[LiveCell, StoredMessage]]:
    """Yield the messages that the turn's emissions would become. They are not recorded, so their id is 0."""
    services, cause = source.caller.services, source.message
    for payload in source.emitted:
        if services.directory.at(source.path) is None:  # The door has moved or removed it meanwhile.
            raise CannotRehearse(f"{source.path} went away during the rehearsal; try again")
        route, type_id, body, *_ = payload
        for outcome in list(services.delivery.walk(source.path, cause.trace, payload)):
            if isinstance(outcome, Recipient) and (to := services.directory.cells.get(outcome.cell)):
                message = StoredMessage(
                    0, cause.trace, cause.id, services.clock(), source.path, to.path, to.id, cause.ttl - 1,
                    route, body, outcome.context, outcome.hop, False, type_id, key_for(to, route, body),
                )  # fmt: skip
                if not services.delivery.why_undeliverable(message, to):
                    yield to, message
