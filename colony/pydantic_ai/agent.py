"""`durable`: record an agent's model requests and tool calls as steps of a turn."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import anyio
from pydantic_ai import AgentRun
from pydantic_ai.agent import AbstractAgent, EventStreamHandler, WrapperAgent
from pydantic_ai.durable_exec import replay_scope
from pydantic_core import to_json

from colony.pydantic_ai.capability import ColonyDurability
from colony.pydantic_ai.error_classification import classify
from colony.pydantic_ai.steps import StepBackend, enclosing_step
from colony.runtime.context import Context
from colony.runtime.run_step import step_key

DepsT = TypeVar("DepsT")
OutputT = TypeVar("OutputT")

MAX_NAME_CHARACTERS = 200

_running: set[tuple[int, str, bytes]] = set()


def durable(
    agent: AbstractAgent[DepsT, OutputT],
    ctx: Context[Any],
    *,
    name: str = "",
    event_stream_handler: EventStreamHandler[DepsT] | None = None,
) -> AbstractAgent[DepsT, OutputT]:
    """Return the agent with each model request and each tool call as a step of this turn.

    One that has returned is never made again. One that raises or is cancelled is made again by the next
    attempt, a tool call with the same `step_key()`. That attempt finds its run by `name`, or by the prompt
    if it has no name. `event_stream_handler` gets events as they happen, and none from a replayed step.
    """
    if not (isinstance(agent, AbstractAgent) and isinstance(ctx, Context)):
        given = f"{type(agent).__name__} and a {type(ctx).__name__}"
        raise TypeError(f"durable takes an Agent and the handler's Context, not a {given}")
    if not (isinstance(name, str) and name.isprintable() and len(name) <= MAX_NAME_CHARACTERS):
        raise ValueError(
            f"a run's name is up to {MAX_NAME_CHARACTERS} printable characters, not {name!r:.80}"
        )
    if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
        raise NotImplementedError(
            "pydantic-ai's Agent runs only on asyncio, and this colony runs on trio; "
            "start it with anyio.run(main), also in tests, since colony.testing.run uses trio"
        )
    return _DurableAgent(agent, ctx, name, event_stream_handler)


class _DurableAgent(WrapperAgent[DepsT, OutputT]):
    def __init__(
        self,
        agent: AbstractAgent[DepsT, OutputT],
        ctx: Context[Any],
        name: str,
        on_events: EventStreamHandler[DepsT] | None,
    ) -> None:
        super().__init__(agent)
        self._ctx, self._run_name, self._on_events = ctx, name, on_events

    # Every way to run an agent comes through here.
    @asynccontextmanager
    async def iter(self, user_prompt: Any = None, **options: Any) -> AsyncIterator[AgentRun[DepsT, Any]]:
        # A run inside a tool is skipped when the tool replays, so its record must not be offered to others.
        step = " ".join(filter(None, ["agent", self._run_name, enclosing_step()]))
        prompt = b"" if self._run_name else to_json(user_prompt, bytes_mode="base64", serialize_unknown=True)
        with _reject_concurrent(self._ctx, step, prompt), replay_scope():
            run_id = await self._ctx.step(step, _new_id, prompt)
            durability = ColonyDurability(StepBackend(self._ctx, run_id), self._on_events)
            options["capabilities"] = [*(options.get("capabilities") or ()), durability]
            options["run_id"] = options.get("run_id") or run_id
            try:
                async with self.wrapped.iter(user_prompt, **options) as run:
                    yield run
            except Exception as error:
                classify(error)
                raise


async def _new_id(prompt: bytes) -> str:
    """`prompt` is only for the step's fingerprint, so that another prompt does not replay this run."""
    return step_key()


@contextmanager
def _reject_concurrent(ctx: Context[Any], step: str, prompt: bytes) -> Iterator[None]:
    """Identical runs replay their steps in order, so two concurrent ones could swap answers."""
    if (key := (id(ctx), step, prompt)) in _running:
        same = "prompt" if prompt else "name"
        raise ValueError(
            f"two agent runs at once have the same {same}; give each its own durable(..., name=)"
        )
    _running.add(key)
    try:
        yield
    finally:
        _running.remove(key)
