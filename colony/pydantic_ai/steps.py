"""The operations of one agent run as steps of a turn.

A step is named by its run and its position in the run, never by the messages. Those hold times and
generated ids, and instructions may be new on each attempt.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    CallableOperationBackend,
    CapabilityOperationId,
    DurableOperationId,
    EventStreamHandlerId,
    JournalOperationNamer,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
    ToolsetValidateToolArgumentsId,
    record_durable_unit,
)
from pydantic_core import from_json, to_json

from colony.runtime.context import Context
from colony.runtime.run_step import step_key
from colony.values import fingerprint


class Unrecordable(Exception):
    """An operation has run, but its result cannot be encoded as JSON."""


def enclosing_step() -> str | None:
    try:
        return step_key()
    except LookupError:
        return None


class StepBackend(CallableOperationBackend[dict[str, Any]]):
    def __init__(self, ctx: Context[Any], run: str) -> None:
        config = RoleBasedOperationConfig[dict[str, Any]](model={}, event={}, capability={}, tool={})
        super().__init__(namer=JournalOperationNamer("agent"), config=config)
        self._ctx, self._run, self._enclosing = ctx, run, enclosing_step()
        self._running_tools: set[anyio.Event] = set()

    def execution_attempt(self) -> int:
        return self._ctx.attempt

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: dict[str, Any],
    ) -> object:
        enclosing = enclosing_step()
        label, place = _identity(operation_id, name, cache_key)
        name = f"{_printable(label):.200} {fingerprint((self._run, enclosing, place)).hex()[:16]}"
        # A tool that another one calls must not wait for its caller.
        if not isinstance(operation_id, ToolsetCallToolId) or enclosing != self._enclosing:
            return await self._step(name, body)
        self._running_tools.add(ended := anyio.Event())
        try:
            try:
                return await self._step(name, body)
            finally:
                self._running_tools.remove(ended)
                ended.set()
        except Exception:
            # pydantic-ai would cancel the parallel calls, and one in a thread would finish unrecorded.
            while self._running_tools:
                await next(iter(self._running_tools)).wait()
            raise

    async def _step(self, name: str, body: Callable[[], Awaitable[object]]) -> object:
        executed = False

        async def run() -> tuple[bytes, str]:
            nonlocal executed
            executed = True
            try:
                return _as_json(await body()), ""
            except Unrecordable as error:  # Recorded as finished, or a retry would run the tool again.
                return b"", str(error)

        result, fault = await self._ctx.step(name, run)
        record_durable_unit(executed=executed)
        if not result:
            raise TypeError(f"the step {name!r} has run, but its result cannot be recorded: {fault}")
        return from_json(result)


def _as_json(result: object) -> bytes:
    try:
        return to_json(result)
    except ValueError as error:
        raise Unrecordable(error) from error


def _identity(operation: DurableOperationId, name: str, inputs: tuple[object, ...]) -> tuple[str, object]:
    """Return the step's label, and a key that identifies it whatever order the steps start in."""
    run = next((each for each in inputs if isinstance(each, RunContext)), None)
    number, call = (run.run_step, run.tool_call_id) if run else (0, None)
    match operation:
        case ModelRequestId():
            # Without the model's name: a fallback's answer must replay when the first model is back.
            return f"model {number}", (number, operation.streaming)
        case ToolsetCallToolId():
            return f"tool {inputs[0]}", (number, call)
        case ToolsetValidateToolArgumentsId():
            return f"validate {inputs[0]}", (number, call)
        case EventStreamHandlerId():
            return f"event {type(inputs[0]).__name__}", getattr(inputs[0], "tool_call_id", None)
        case CapabilityOperationId():
            return f"{operation.capability_id}.{operation.operation}", (number, call)
    return name.removeprefix("agent__"), (number, call)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
