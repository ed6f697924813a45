"""Parse the server-sent events of a streamed chat completion. No I/O."""

import re

import msgspec
from msgspec import Struct

from colony.llm.errors import BadAnswer, ModelError

# Far more than a token and its event need, so only a runaway server reaches it.
MAX_BYTES_PER_TOKEN = 4096
_SPARE_BYTES = 2**20
# llama-server could not parse its model's output. A retry does not help.
_UNREADABLE = re.compile(r"Failed to parse input|does not match the expected")


class Token(Struct):
    token: str
    logprob: float | None = None
    top_logprobs: list["Token"] | None = None


class _LogProbabilities(Struct):
    content: list[Token] | None = None


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class CallDelta(Struct):
    index: int = 0
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[CallDelta] | None = None


class _EventChoice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None
    logprobs: _LogProbabilities | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class EventTokenCounts(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Timings(Struct):
    cache_n: int = 0
    prompt_n: int = 0
    predicted_n: int = 0


class CompletionEvent(Struct):
    choices: list[_EventChoice] | None = None
    usage: EventTokenCounts | None = None
    timings: _Timings | None = None
    """llama-server's counts so far."""
    system_fingerprint: str | None = None
    error: object = None

    @property
    def splits_thought(self) -> bool:
        """Whether it comes from llama-server or Ollama, which put thought in a field of its own."""
        return self.timings is not None or self.from_ollama

    @property
    def from_ollama(self) -> bool:
        return self.system_fingerprint == "fp_ollama"

    @property
    def counts(self) -> EventTokenCounts | None:
        if self.usage or not (so_far := self.timings):
            return self.usage
        return EventTokenCounts(
            so_far.cache_n + so_far.prompt_n, so_far.predicted_n, _Details(so_far.cache_n)
        )


class EventParser:
    def __init__(self, server: str, max_tokens: int) -> None:
        self._server = server
        self._max_tokens = max_tokens
        self._bytes_left = _SPARE_BYTES + max_tokens * MAX_BYTES_PER_TOKEN
        self._unfinished_line = b""

    def feed(self, data: bytes) -> list[CompletionEvent]:
        """Return the events that these bytes complete."""
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise ModelError(f"{self._server} sent far more than {self._max_tokens} tokens")
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        values = (line.removeprefix(b"data:").strip() for line in lines if line.startswith(b"data:"))
        return [self._event(value) for value in values if value != b"[DONE]"]

    def _event(self, data: bytes) -> CompletionEvent:
        try:
            event = msgspec.json.decode(data, type=CompletionEvent)
        except ValueError as error:
            raise ModelError(
                f"{self._server} sent an event that is not a chat completion: {error}"
            ) from error
        if event.error:
            kind = BadAnswer if _UNREADABLE.search(str(event.error)) else ModelError
            raise kind(f"{self._server} failed in the middle of its answer: {event.error!r:.300}")
        return event
