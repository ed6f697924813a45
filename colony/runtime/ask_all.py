"""`ctx.ask_all`: several asks under one deadline."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
from msgspec.structs import replace

from colony.codec import decoder, encode
from colony.errors import Undeliverable
from colony.ledger.records import StepKind, StepStatus
from colony.message_types import known_classes
from colony.renames import old_names
from colony.runtime.asks import check_timeout
from colony.runtime.outgoing import Outgoing
from colony.runtime.run_ask import run_ask
from colony.runtime.steps import ALL_ASKS
from colony.runtime.turn import Turn
from colony.values import codec_of, fingerprint, under_every_name

_decode_indexes = decoder(list[int])


async def ask_all(
    turn: Turn, paths: Sequence[str], payload: Outgoing, cls: type, reply: Any, seconds: float
) -> dict[int, Any]:
    """Return the replies by their index in `paths`. A later attempt gets the same ones, and no late one."""
    check_timeout(seconds)
    log, name = turn.steps(), f"{ALL_ASKS}{payload[0]}"
    message = codec_of(cls).decode(payload[2])
    requests = under_every_name(lambda: fingerprint((list(paths), message)))
    former = (
        log.candidates(StepKind.WAIT, f"{ALL_ASKS}{old}") for old in old_names(known_classes[payload[1]])
    )
    _, recorded_as = min(
        ((x.number, x.name) for xs in former for x in xs if x.input in requests), default=(0, name)
    )
    if step := log.claim(StepKind.WAIT, recorded_as, lambda recorded: recorded.input in requests):
        return {x: await run_ask(turn, paths[x], payload, reply) for x in _decode_indexes(step.result or b"")}
    step, replies = log.new(StepKind.WAIT, name, requests[0]), {}

    async def ask(index: int) -> None:
        with suppress(Undeliverable):
            replies[index] = await run_ask(turn, paths[index], payload, reply)

    with anyio.move_on_after(seconds):
        async with anyio.create_task_group() as asks:
            for index in range(len(paths)):
                asks.start_soon(ask, index)
    turn.steps()  # Raises if an ask has ended the turn.
    log.save(replace(step, status=StepStatus.DONE, result=encode(sorted(replies))))
    return dict(sorted(replies.items()))
