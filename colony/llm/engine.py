"""One loaded model serving many requests. It is synchronous, and lives on llama.cpp's thread."""

import math
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import llama_cpp
from msgspec.structs import replace

from colony.llm.context import Context, Logits, open_weights
from colony.llm.model import Completion, ModelError, ModelSpec, Request
from colony.llm.prompt import ChatFormat
from colony.llm.replies import Steps, generate, score
from colony.llm.scheduler import Job, Scheduler
from colony.llm.thread import StopFlag
from colony.llm.vocabulary import Vocabulary


class _Call(NamedTuple):
    steps: Steps
    future: Future[Completion]


@contextmanager
def open_engine(path: Path, spec: ModelSpec, stop: StopFlag) -> Iterator["Engine"]:
    """Load a model. Setting `stop` interrupts the load, or the step that is running."""
    with open_weights(path, stop) as model, ExitStack() as resources:
        template = llama_cpp.llama_model_chat_template(model, None)
        if not template:
            raise ModelError(f"{spec.name} has no chat template; name the model's instruct or chat variant")
        vocabulary = Vocabulary(model)
        chat_format = ChatFormat(template.decode(errors="replace"), vocabulary)
        engine = Engine(spec, Context(model, spec, stop, resources), vocabulary, chat_format, stop)
        resources.callback(engine.fail_all, "was closed before it answered")
        yield engine


class Engine:
    def __init__(
        self,
        spec: ModelSpec,
        context: Context,
        vocabulary: Vocabulary,
        chat_format: ChatFormat,
        stop: StopFlag,
    ) -> None:
        self.footprint = context.footprint
        self._spec = spec
        self._context = context
        self._vocabulary = vocabulary
        self._format = chat_format
        self._stop = stop
        self._calls: dict[Job, _Call] = {}
        self._scheduler = Scheduler(
            context,
            lanes=spec.lanes,
            batch=context.batch,
            prefill_beside_decoding=context.prefill_beside_decoding,
        )

    @property
    def busy(self) -> bool:
        return bool(self._calls)

    def submit(self, request: Request, future: Future[Completion]) -> None:
        """Take a request, whose outcome goes to `future`. Cancelling that drops it before the next step."""
        try:
            steps = self._plan(request)
            job = Job(next(steps), request.lane)
        except Exception as error:
            _settle(future, error)
        else:
            self._calls[job] = _Call(steps, future)
            self._scheduler.submit(job)

    def step(self) -> None:
        for job in [job for job, call in self._calls.items() if call.future.cancelled()]:
            self._remove(job)
        chunks = self._scheduler.schedule()
        if not chunks:
            return
        try:
            rows = self._context.evaluate(chunks)
        except ModelError as error:
            jobs = self._scheduler.discard(chunks)
            # An interrupted step is no failure of its own: closing tells the callers.
            for job in () if self._stop.is_set() else jobs:
                _settle(self._remove(job), ModelError(f"{self._spec.name}: {error}"))
            return
        for job, logits in zip(self._scheduler.postprocess(chunks), rows, strict=True):
            self._advance(job, logits)

    def fail_all(self, reason: str) -> None:
        while self._calls:
            _, call = self._calls.popitem()
            call.steps.close()
            _settle(call.future, ModelError(f"{self._spec.name} {reason}"))

    def _advance(self, job: Job, logits: Logits) -> None:
        try:
            if not math.isfinite(logits.max()):
                raise ModelError(f"{self._spec.name} gave logits that are not numbers; is its file damaged?")
            self._scheduler.advance(job, self._calls[job].steps.send(logits))
        except StopIteration as finished:
            done: Completion = finished.value
            _settle(self._remove(job), replace(done, usage=replace(done.usage, reused_tokens=job.reused)))
        except ModelError as error:
            _settle(self._remove(job), error)

    def _remove(self, job: Job) -> Future[Completion]:
        self._scheduler.remove(job)
        call = self._calls.pop(job)
        call.steps.close()
        return call.future

    def _plan(self, request: Request) -> Steps:
        room = self._spec.tokens_per_lane
        # Tokenizing holds up every lane, so text that cannot possibly fit is refused unread.
        characters = sum(len(m.content) for m in request.messages) + max(map(len, request.options), default=0)
        if characters > room * self._vocabulary.longest_token:
            raise ModelError(
                f"the prompt has {characters} characters, too many for a lane of {room} tokens; "
                "shorten it or raise tokens_per_lane"
            )
        rendered = self._format.render(request.messages)
        prompt = self._format.encode(rendered)
        options = [self._format.encode_reply(rendered, prompt, option) for option in request.options]
        if not prompt or not all(options):
            raise ModelError(f"the prompt or an option comes to no tokens in {self._spec.name}")
        reply = max(map(len, options), default=request.max_tokens)
        if len(prompt) + reply > room:
            raise ModelError(
                f"the prompt has {len(prompt)} tokens and the reply may take {reply}, "
                f"but a lane holds {room}; shorten the prompt, lower max_tokens or raise tokens_per_lane"
            )
        return score(prompt, options) if options else generate(prompt, request, self._vocabulary)


def _settle(future: Future[Completion], outcome: Completion | Exception) -> None:
    with suppress(InvalidStateError):  # The caller may cancel at any moment.
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
