"""pydantic-ai's hook for durable execution, for one run.

The hook requires named toolsets and registered models, because other engines register an agent before any
run. A step runs in the handler's own process, so here both are registered during the run.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.agent import AbstractAgent, EventStreamHandler, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    conversation_id_from_run_id,
)
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ExternalToolset, FunctionToolset

from colony.pydantic_ai.steps import StepBackend, Unrecordable


class _DurabilityEngine(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="colony",
        durable_unit_noun="step",
        durable_container_noun="turn",
        codec=JSON_CODEC,
        serialization_failure=Unrecordable,
        steps_identified_by_start_order=True,  # True of steps that have the same name.
    )

    def __init__(self, backend: StepBackend, on_events: EventStreamHandler[Any] | None = None) -> None:
        super().__init__(name="agent", event_stream_handler=on_events)
        self._backend = backend

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> StepBackend:
        return self._backend


class ColonyDurability(_DurabilityEngine):
    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        return super().for_agent(_WithToolsets(agent, []))

    def get_default_conversation_id(self, run_id: str) -> str:
        return conversation_id_from_run_id(run_id)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        assert self.agent is not None
        numbers = count(1)
        named = toolset.visit_and_replace(lambda leaf: _named(leaf, next(numbers)))
        engine = _DurabilityEngine(self._backend).for_agent(_WithToolsets(self.agent, [named]))
        return engine.get_wrapper_toolset(named)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self._register(ctx.model)
        await super().before_run(ctx)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        self._register(request_context.model)
        return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._register(request_context.model)
        return await super().before_model_request(ctx, request_context)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._register(request_context.model)
        return await super().prepare_model_request(ctx, request_context)

    def _register(self, model: object) -> None:
        if isinstance(model, Model):
            self.register_model(f"instance {id(model)}", model)


def _named(leaf: AbstractToolset[Any], number: int) -> AbstractToolset[Any]:
    """Wrap a toolset that the hook would skip (a user's own class) or reject (one with no id)."""
    has_id = isinstance(leaf, FunctionToolset | DynamicToolset) and leaf.id is not None
    if has_id or isinstance(leaf, ExternalToolset):
        return leaf
    return DynamicToolset(lambda _: leaf, per_run_step=False, id=f"toolset {number}")


class _WithToolsets(WrapperAgent[Any, Any]):
    """The agent with its toolsets replaced, for the hook."""

    def __init__(self, agent: AbstractAgent[Any, Any], toolsets: Sequence[AbstractToolset[Any]]) -> None:
        super().__init__(agent)
        self._toolsets = toolsets

    @property
    def toolsets(self) -> Sequence[AbstractToolset[Any]]:
        return self._toolsets

    @property
    def model(self) -> Model | str:
        return self.wrapped.model or "given to the run"
