"""`ctx.model`: a shared model as one turn sees it. Its answers are recorded for the turn's next attempt."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from msgspec.structs import asdict, replace

from colony.codec import decoder, encode
from colony.ledger.batch import storable
from colony.ledger.call_records import CallOutcome, ModelCall, pack_text
from colony.ledger.call_text import MAX_CHARACTERS, call_text, kind_of
from colony.ledger.records import StepKind, StepStatus
from colony.llm.errors import ModelError
from colony.llm.model import Model, to_reply
from colony.llm.request import Completion, CompletionRequest, OnText, Reply, T, Usage
from colony.llm.spec import Footprint, ModelSpec
from colony.runtime.call_replay import make_call
from colony.runtime.turn import Turn
from colony.values import fingerprint

_decode_completion = decoder(Completion)


@dataclass(frozen=True)
class SharedBackend:
    """Its calls are accounted to the turn's cell."""

    turn: Turn
    spec: ModelSpec
    rehearsed: bool = False
    """The prompts are another cell's, and may hold its secrets, so they are not stored."""

    async def footprint(self) -> Footprint:
        async with self.turn.services.models.borrow(self.spec) as backend:
            return await backend.footprint()

    async def complete(self, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
        return (await self.call(request, lambda _: None, on_text))[0]

    async def call(
        self, request: CompletionRequest, read: Callable[[Completion], T], on_text: OnText | None
    ) -> tuple[Completion, Reply[T]]:
        """Make a call, and record it however it ends."""
        services, (node, key) = self.turn.services, self.turn.instance.address
        sent, began, done = request, services.loop_time(), None
        if request.lane is not None:  # Two cells, or two keys, may well give their lanes the same name.
            whose = f"{node}:{fingerprint(key).hex()[:32]}" if key else node
            sent = replace(request, lane=f"{whose}/{request.lane}")
        try:
            with services.tracing.model_call(self.spec, sent) if services.tracing else nullcontext() as span:
                async with services.models.borrow(self.spec) as backend:
                    began = services.loop_time()
                    done = await backend.complete(sent, on_text)
                if services.tracing and span:
                    services.tracing.note_completion(span, done)
            reply = to_reply(done, read)
        except GeneratorExit:  # The event loop may be gone.
            raise
        except BaseException as error:
            self._record(request, services.loop_time() - began, done, error)
            raise
        self._record(request, services.loop_time() - began, done, None)
        return done, reply

    def _record(
        self, request: CompletionRequest, seconds: float, done: Completion | None, error: BaseException | None
    ) -> None:
        turn, services, batch = self.turn, self.turn.services, self.turn.services.committer.edit()
        at, cell, used = services.clock(), turn.instance.owner, done.usage if done else Usage()
        why, text = turn.error_text(error) if isinstance(error, Exception) else "", None
        outcome: CallOutcome = "failed" if why else "cancelled"
        if done:
            outcome = "invalid" if error else "done"
            batch.add_model_call(at, cell.id, turn.message.id, self.spec.name, seconds, used)
        scrub = partial(services.scrub, cell.id)
        # The call of an abandoned turn may end after its cell has lost the params that say what to scrub.
        if services.keep_prompts and not self.rehearsed and not turn.worker.abandoned:
            room = min(MAX_CHARACTERS, services.committer.cap // 2)
            text = pack_text(call_text(request, done, why, scrub, room))
        call = ModelCall(
            at,
            storable(self.spec.name),
            seconds,
            **asdict(used),
            kind=kind_of(request),
            lane=request.lane and storable(scrub(request.lane)),
            outcome=outcome,
            error="" if done else why,  # A validation error quotes the answer, so it goes in `text`.
            truncated=bool(done and done.truncated),
            text="rehearsal" if self.rehearsed else "kept" if services.keep_prompts else "off",
        )
        batch.add_model_request(turn.instance.address, turn.message.id, call, text)


class RecordedModel(Model):
    def __init__(self, turn: Turn, spec: ModelSpec) -> None:
        self._shared = SharedBackend(turn, spec)
        super().__init__(self._shared)
        self._turn = turn
        self._name = storable(spec.name)

    async def _call(
        self, request: CompletionRequest, read: Callable[[Completion], T], on_text: OnText | None = None
    ) -> Reply[T]:
        content = fingerprint(replace(request, lane=None, priority="normal"))
        run = partial(self._replay_or_call, content, request, read, on_text)
        return await make_call(self._turn, (StepKind.MODEL, self._name, content), run)

    async def _replay_or_call(
        self,
        content: bytes,
        request: CompletionRequest,
        read: Callable[[Completion], T],
        on_text: OnText | None,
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
            done, reply = await self._shared.call(request, read, on_text)
        log.save(replace(step, status=StepStatus.DONE, result=encode(replace(done, slots=()))))
        return reply
