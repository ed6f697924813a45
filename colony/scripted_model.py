"""A model for tests and simulations, whose answers are scripted and whose limits are real."""

import inspect
import math
import re
from array import array
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from colony.codec import to_plain
from colony.llm.errors import InvalidValue, TooLong
from colony.llm.llama.lanes import common_prefix
from colony.llm.prompt_instructions import (
    call_schema,
    describe_prompt_additions,
    read_call,
    with_schema_shown,
    without_native_tools,
)
from colony.llm.reply_text import ReplyText
from colony.llm.request import PRIORITY_RANK, Completion, CompletionRequest, ModelBackend, OnText, Usage
from colony.llm.spec import Footprint, ModelSpec
from colony.llm.trim import trim_candidates

# Text is split much as real vocabularies split it.
_TOKEN = re.compile(r" ?[A-Za-z]{1,10}| ?[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,3}| ?\S|\s{1,16}")
_TOKENS_A_MESSAGE = 5  # What a chat template adds.


class Thought(Struct, frozen=True):
    """A scripted answer with the thought that precedes it, if the call asks for one."""

    text: str
    answer: object


class ScriptedModel:
    """Stands in for every model of a simulation, within the limits of each one's `ModelSpec`.

    `script` is the answers in order, or a function, plain or async, from each request to its answer. An
    answer is text, anything that encodes as JSON, a `Thought`, or an exception to raise. For `score` it is a
    dict from options to log-probabilities, for `embed` a vector for each text, and for `call_tool` an
    instance of a tool or `{"name": ..., "arguments": ...}`. Each call holds a lane for `seconds`.
    """

    def __init__(
        self, script: Iterable[object] | Callable[[CompletionRequest], object], *, seconds: float = 0.0
    ) -> None:
        self.requests: list[CompletionRequest] = []
        """Every call so far that fitted its lane, without the messages that `trim` left out."""
        self.loads = 0
        """How often a colony has loaded it."""
        self.seconds = seconds
        self._script = script if callable(script) else iter(script)
        self._default = self.backend(ModelSpec("scripted"))

    def backend(self, spec: ModelSpec) -> ModelBackend:
        return _ScriptedBackend(self, spec)

    async def complete(self, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
        return await self._default.complete(request, on_text)

    async def footprint(self) -> Footprint:
        return await self._default.footprint()

    async def _answer(self, request: CompletionRequest) -> object:
        if callable(self._script):
            answer = self._script(request)
        else:
            answer = next(
                self._script, InvalidValue(f"the script has no answer for call {len(self.requests)}")
            )
        return await answer if inspect.isawaitable(answer) else answer


@dataclass(eq=False)
class _ScriptedCall:
    request: CompletionRequest
    running: bool = False
    preemptions: int = 0
    changed: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    """Cancelled when the call gets a lane or loses it."""


class _Lanes:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._calls: list[_ScriptedCall] = []
        self._recent: deque[list[int]] = deque(maxlen=spec.lanes)
        self._named: dict[str | None, list[int]] = {}
        """The last prompt of each named lane, which the engine would keep on disk."""

    def reuse(self, lane: str | None, prompt: list[int]) -> int:
        """Note a prompt, and return how many of its tokens the cache would have held."""
        held = *self._recent, self._named.get(lane, [])
        self._recent.append(prompt)
        if lane is not None:
            self._named[lane] = prompt
        return max(common_prefix(earlier, prompt[:-1]) for earlier in held)

    @asynccontextmanager
    async def hold(self, request: CompletionRequest, seconds: float) -> AsyncIterator[_ScriptedCall]:
        """Enter the block once the call has held a lane for `seconds`."""
        self._calls.append(call := _ScriptedCall(request))
        try:
            self._assign()
            while True:
                running, began = call.running, anyio.current_time()
                call.changed = anyio.CancelScope()
                with call.changed:
                    await anyio.sleep(max(0, seconds) if running else math.inf)
                    break
                seconds -= (anyio.current_time() - began) * running
            yield call
        finally:
            self._calls.remove(call)
            self._assign()

    def _assign(self) -> None:
        free, background = self._spec.lanes, self._spec.lanes - self._spec.reserved_lanes
        names: set[str | None] = set()
        for call in sorted(
            self._calls, key=lambda call: (-PRIORITY_RANK[call.request.priority], not call.running)
        ):
            lane, is_background = call.request.lane, call.request.priority == "background"
            runs = free > 0 and (lane is None or lane not in names) and (background > 0 or not is_background)
            if runs:
                free, background = free - 1, background - is_background
                names.add(lane)
            if runs != call.running:
                call.preemptions += call.running
                call.running = runs
                call.changed.cancel()


class _ScriptedBackend:
    def __init__(self, model: ScriptedModel, spec: ModelSpec) -> None:
        self._model = model
        self._spec = spec
        self._lanes = _Lanes(spec)

    async def footprint(self) -> Footprint:
        return Footprint(self._spec.lanes, self._spec.tokens_per_lane, 0, 0, 0)

    async def complete(self, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
        began, room = anyio.current_time(), self._spec.tokens_per_lane
        request, usage, budget = _fit_texts(request, room) if request.texts else _fit(request, room)
        schema = call_schema(request.tools) if request.tools else request.json_schema
        if schema is not None and self._spec.endpoint is None:
            from colony.llm.llama.grammar.compiling import check_schema

            check_schema(schema)
        self._model.requests.append(request)
        async with self._lanes.hold(request, self._model.seconds) as call:
            reused = self._lanes.reuse(request.lane, _prompt(request)) if request.messages else 0
            answer = await self._model._answer(request)
        thought: list[str] = []
        if isinstance(answer, Thought):
            thought, answer = _TOKEN.findall(answer.text)[:budget], answer.answer
        if isinstance(answer, BaseException):
            raise answer
        done = _completion(request, answer, on_text)
        usage = replace(
            usage,
            reused_tokens=reused,
            output_tokens=len(thought) + done.usage.output_tokens,
            reasoning_tokens=len(thought),
            preemptions=call.preemptions,
            first_token_seconds=anyio.current_time() - began,
        )
        return replace(done, usage=usage, reasoning="".join(thought).strip())


def _fit(request: CompletionRequest, room: int) -> tuple[CompletionRequest, Usage, int]:
    """Return the request as it fits a lane, what its prompt uses, and the budget of its thought."""
    reply = max(map(_count, request.options), default=request.max_tokens)
    thought = int(request.think)  # `True` uses whatever room is left.
    for messages in trim_candidates(request, room):
        fitted = replace(request, messages=messages)
        prompt = len(_prompt(fitted))
        if (spare := room - prompt - reply) >= thought:
            usage = Usage(prompt, trimmed_messages=len(request.messages) - len(messages))
            return fitted, usage, min(request.think_tokens, spare)
    raise TooLong(
        f"the prompt{describe_prompt_additions(request)} has {prompt} tokens "
        f"and the reply may take {reply + thought}, "
        f"but a lane holds {room}; shorten the prompt, lower max_tokens or raise tokens_per_lane"
    )


def _fit_texts(request: CompletionRequest, room: int) -> tuple[CompletionRequest, Usage, int]:
    texts = [_TOKEN.findall(text) for text in request.texts]
    long = [index for index, tokens in enumerate(texts) if len(tokens) > room]
    if long and not request.trim:
        raise TooLong(
            f"texts[{long[0]}] is over the {room} tokens that a lane holds; "
            "split it, or pass trim=True to embed its beginning"
        )
    usage = Usage(sum(min(len(tokens), room) for tokens in texts), trimmed_messages=len(long))
    return replace(request, texts=tuple("".join(tokens[:room]) for tokens in texts)), usage, 0


def _prompt(request: CompletionRequest) -> list[int]:
    tokens: list[str] = []
    for message in without_native_tools(with_schema_shown(request)).messages:
        tokens += [message.role] * _TOKENS_A_MESSAGE + _TOKEN.findall(message.content)
    return list(map(hash, tokens))


def _count(text: str) -> int:
    return len(_TOKEN.findall(text))


def _completion(request: CompletionRequest, answer: Any, on_text: OnText | None) -> Completion:
    if request.texts:
        return Completion(vectors=_vectors(answer, len(request.texts)))
    if request.options:
        if not isinstance(answer, Mapping):
            raise TypeError(f"the answer to a score is a dict of log-probabilities, not {answer!r:.80}")
        return Completion(log_probabilities=tuple(float(answer.get(o, "-inf")) for o in request.options))
    if request.tools and hasattr(answer, "model_dump"):
        answer = {"name": type(answer).__name__, "arguments": answer}
    whole = answer if isinstance(answer, str) else msgspec.json.encode(answer, enc_hook=to_plain).decode()
    tokens, text = _TOKEN.findall(whole), ReplyText(request.stop)
    text.add("".join(tokens[: request.max_tokens]).encode(errors="replace"))
    written = text.finish()
    if on_text and written:
        on_text(written)
    truncated = len(tokens) > request.max_tokens and not text.stopped
    done = Completion(written, truncated=truncated, usage=Usage(output_tokens=_count(written)))
    # Plain text is not a tool call. `call_tool` refuses it, and the tool loop treats it as the answer.
    return read_call(done) if request.tools and written.lstrip().startswith("{") else done


def _vectors(answer: Any, count: int) -> tuple[bytes, ...]:
    with suppress(TypeError, ZeroDivisionError):
        lengths = [math.hypot(*vector) for vector in answer]
        if len(lengths) == count:
            units = ([x / length for x in vector] for vector, length in zip(answer, lengths, strict=True))
            return tuple(array("f", unit).tobytes() for unit in units)
    raise TypeError(f"the answer to an embed is {count} vectors that are not zero, not {answer!r:.80}")
