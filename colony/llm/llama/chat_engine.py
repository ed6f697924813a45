"""The engine of a chat model: the loop around the scheduler."""

import math
import time
from collections.abc import Collection

from msgspec.structs import replace

from colony.llm.errors import InvalidValue, ModelError
from colony.llm.llama.chat import ChatPlanner
from colony.llm.llama.context import LlamaContext, Logits
from colony.llm.llama.engine_interface import EngineCall
from colony.llm.llama.lane_assignment import LaneJob, LaneStore
from colony.llm.llama.scheduler import LaneScheduler
from colony.llm.llama.thread import StopFlag
from colony.llm.request import Completion
from colony.llm.spec import ModelSpec


class ChatEngine:
    def __init__(
        self, spec: ModelSpec, context: LlamaContext, store: LaneStore, chat: ChatPlanner, stop: StopFlag
    ) -> None:
        self.footprint = context.footprint
        self._context = context
        self._chat = chat
        self._stop = stop
        self._calls: dict[LaneJob, EngineCall] = {}
        self._scheduler = LaneScheduler(
            context, store, lanes=spec.lanes, reserved=spec.reserved_lanes, batch=context.batch
        )

    @property
    def calls(self) -> Collection[EngineCall]:
        return self._calls.values()

    def add(self, call: EngineCall) -> None:
        request = call.request
        if request.texts:
            raise InvalidValue(f"{call.spec.name} is a chat model; `embed` needs an embedding model")
        if call.progress is None:
            # Use the call's own spec, so that its limit does not depend on whose lanes it shares.
            plan = self._chat.plan(request, call.spec.tokens_per_lane, call.on_text)
            call.progress = plan, LaneJob(next(plan.steps), request.lane, request.priority, plan.boundaries)
        _, job = call.progress
        self._calls[job] = call
        self._scheduler.submit(job)

    def remove(self, call: EngineCall) -> None:
        assert call.progress
        _, job = call.progress
        del self._calls[job]
        self._scheduler.remove(job)

    def step(self) -> None:
        chunks = self._scheduler.schedule()
        if not chunks:
            return
        try:
            rows = self._context.evaluate(chunks)
        except ModelError as error:
            calls = [self._calls[job] for job in self._scheduler.discard(chunks)]
            # If `stop` interrupted the step, closing the file ends the calls instead.
            for call in () if self._stop.is_set() else calls:
                self.remove(call)
                call.end(ModelError(f"{call.spec.name}: {error}"))
            return
        for job, logits in zip(self._scheduler.postprocess(chunks), rows, strict=True):
            self._advance(self._calls[job], logits)

    def save_lanes(self) -> None:
        self._scheduler.save_all()

    def _advance(self, call: EngineCall, logits: Logits) -> None:
        assert call.progress
        plan, job = call.progress
        call.first_token_seconds = call.first_token_seconds or time.monotonic() - call.began
        try:
            if not math.isfinite(logits.max()):
                raise ModelError(f"{call.spec.name} gave logits that are not numbers; is its file damaged?")
            self._scheduler.advance(job, plan.steps.send(logits))
        except StopIteration as finished:
            done: Completion = finished.value
            usage = replace(
                done.usage,
                reused_tokens=job.reused,
                restored_tokens=job.restored,
                trimmed_messages=plan.trimmed,
                evictions=job.evictions,
                preemptions=job.preemptions,
                first_token_seconds=call.first_token_seconds,
            )
            self.remove(call)
            call.end(replace(done, usage=usage, slots=self._scheduler.occupancy()))
        except ModelError as error:
            self.remove(call)
            call.end(error)
