"""`ctx.model`: a shared model as one turn sees it. Its answers are recorded for the turn's next attempt."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from colony.codec import decoder, encode
from colony.ledger.batch import storable
from colony.ledger.records import StepKind, StepStatus
from colony.llm.calls import Model, to_reply
from colony.llm.errors import ModelError
from colony.llm.request import Completion, OnText, Reply, Request, T
from colony.llm.spec import Footprint, ModelSpec
from colony.runtime.calls import make_call
from colony.runtime.turn import Turn
from colony.values import fingerprint

_decode_completion = decoder(Completion)


@dataclass(frozen=True)
class SharedBackend:
    """Its calls are accounted to the turn's cell."""

    turn: Turn
    spec: ModelSpec

    async def footprint(self) -> Footprint:
        async with self.turn.services.models.borrow(self.spec) as backend:
            return await backend.footprint()

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        services, (node, key) = self.turn.services, self.turn.instance.address
        if request.lane is not None:  # Two cells, or two keys, may well give their lanes the same name.
            whose = f"{node}:{fingerprint(key).hex()[:32]}" if key else node
            request = replace(request, lane=f"{whose}/{request.lane}")
        with services.tracing.model_call(self.spec, request) if services.tracing else nullcontext() as span:
            async with services.models.borrow(self.spec) as backend:
                began = services.loop_time()
                done = await backend.complete(request, on_text)
            if services.tracing and span:
                services.tracing.note_completion(span, done)
        call = node, self.turn.message.id, self.spec.name, services.loop_time() - began
        services.committer.edit().add_model_call(services.clock(), *call, done.usage)
        return done


class RecordedModel(Model):
    def __init__(self, turn: Turn, spec: ModelSpec) -> None:
        super().__init__(SharedBackend(turn, spec))
        self._turn = turn
        self._name = storable(spec.name)

    async def _call(
        self, request: Request, read: Callable[[Completion], T], on_text: OnText | None = None
    ) -> Reply[T]:
        content = fingerprint(replace(request, lane=None, priority="normal"))
        run = partial(self._replay_or_call, content, request, read, on_text)
        return await make_call(self._turn, (StepKind.MODEL, self._name, content), run)

    async def _replay_or_call(
        self, content: bytes, request: Request, read: Callable[[Completion], T], on_text: OnText | None
    ) -> Reply[T]:
        log = self._turn.steps()
        if step := log.claim(StepKind.MODEL, self._name, lambda recorded: recorded.input == content):
            done: Completion = _decode_completion(step.result or b"")
            try:
                reply = to_reply(done, read)
            except ModelError:  # The schema's checks have changed since.
                log.delete(step)
            else:
                if on_text and done.text:
                    on_text(done.text)
                return reply
        # Numbered now: equal calls are replayed in order.
        step = log.new(StepKind.MODEL, self._name, content)
        with self._turn.working():
            done = await self._backend.complete(request, on_text)
        reply = to_reply(done, read)
        log.save(replace(step, status=StepStatus.DONE, result=encode(replace(done, slots=()))))
        return reply
