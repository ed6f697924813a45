"""What callers see of a language model, whatever runs behind it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

from msgspec import Struct

from colony.errors import ColonyError

if TYPE_CHECKING:
    from pydantic import BaseModel

T = TypeVar("T")
SchemaT = TypeVar("SchemaT", bound="BaseModel")

MAX_LANES = 256  # llama.cpp's limit.
MIN_TOKENS_PER_LANE = 16
MAX_TOKENS = 2**22  # In all lanes together.
MAX_THREADS = 256
MAX_MESSAGES = 4096
MAX_OPTIONS = 256
MAX_TEMPERATURE = 100


class ModelError(ColonyError):
    """A model could not be found or loaded, or could not answer."""


def _check_range(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise ModelError(f"{name} is {value!r}; it must be a whole number from {low} to {high}")


class ModelSpec(Struct, frozen=True):
    """Which model to run, and how much KV cache to give it."""

    name: str
    """A GGUF file or a Hugging Face name."""
    lanes: int = 4
    """How many calls are decoded together, and how many conversations stay warm."""
    tokens_per_lane: int = 2048
    """The most that a prompt and its reply may come to."""
    threads: int | None = None
    """CPU threads for decoding. The default suits a machine that has little else to do."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ModelError(f"a model's name must be a str, not {type(self.name).__name__}")
        _check_range("lanes", self.lanes, 1, MAX_LANES)
        _check_range("tokens_per_lane", self.tokens_per_lane, MIN_TOKENS_PER_LANE, MAX_TOKENS // self.lanes)
        if self.threads is not None:
            _check_range("threads", self.threads, 1, MAX_THREADS)


class ChatMessage(Struct, frozen=True):
    role: Literal["system", "user", "assistant"]
    content: str


class Footprint(Struct, frozen=True):
    """The memory that llama.cpp says it allocated."""

    slots: int
    tokens_per_slot: int
    kv_bytes: int
    weights_bytes: int
    compute_bytes: int

    @property
    def kv_bytes_per_slot(self) -> int:
        return self.kv_bytes // self.slots


class Usage(Struct, frozen=True):
    prompt_tokens: int = 0
    reused_tokens: int = 0
    """The part of `prompt_tokens` that was already in the cache."""
    output_tokens: int = 0


class Reply(Struct, Generic[T], frozen=True):
    value: T
    usage: Usage


class Request(Struct, frozen=True):
    """One call, as plain data, so that a backend may live in another thread or process."""

    messages: tuple[ChatMessage, ...]
    lane: str | None = None
    max_tokens: int = 256
    temperature: float = 0.0
    seed: int | None = None
    json_schema: dict[str, Any] | None = None
    options: tuple[str, ...] = ()
    """When given, nothing is generated: each option is scored as the start of the reply."""

    def __post_init__(self) -> None:
        _check_range("the number of messages", len(self.messages), 1, MAX_MESSAGES)
        for message in self.messages:
            if not isinstance(message, ChatMessage) or not isinstance(message.content, str):
                raise ModelError(f"{message!r:.80} is no message; pass ChatMessage(role, text)")
            # A template writes the role unescaped, so only these may reach it.
            if message.role not in ("system", "user", "assistant"):
                raise ModelError(f"the role {message.role!r:.80} is not system, user or assistant")
        if self.lane is not None and not isinstance(self.lane, str):
            raise ModelError(f"lane is {self.lane!r}; a lane's name is a str")
        _check_range("max_tokens", self.max_tokens, 1, MAX_TOKENS)
        if not isinstance(self.temperature, int | float) or not 0 <= self.temperature <= MAX_TEMPERATURE:
            raise ModelError(f"temperature is {self.temperature!r}; it must be from 0 to {MAX_TEMPERATURE}")
        if self.seed is not None:
            _check_range("seed", self.seed, 0, 2**64 - 1)
        _check_range("the number of options", len(self.options), 0, MAX_OPTIONS)
        if not all(isinstance(option, str) and option for option in self.options):
            raise ModelError("every option must be a str that is not empty")
        if self.options and self.json_schema is not None:
            raise ModelError("a request has options or a schema, not both")


class Completion(Struct, frozen=True):
    text: str = ""
    log_probabilities: tuple[float, ...] = ()
    """One for each of the request's options."""
    truncated: bool = False
    """The reply was cut off at `max_tokens`."""
    usage: Usage = Usage()


class Backend(Protocol):
    async def complete(self, request: Request) -> Completion: ...

    async def footprint(self) -> Footprint: ...


class Model:
    """A loaded model. Calls made at the same time are decoded together.

    Calls that name the same `lane` reuse its KV cache. A cancelled call stops at the next decoding step.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def footprint(self) -> Footprint:
        return await self._backend.footprint()

    async def chat(
        self,
        messages: Sequence[ChatMessage],
        *,
        lane: str | None = None,
        max_tokens: int = 256,
        temperature: float = 0.0,
        seed: int | None = None,
    ) -> Reply[str]:
        """Continue the conversation in free text, for at most `max_tokens`."""
        done = await self._backend.complete(Request(tuple(messages), lane, max_tokens, temperature, seed))
        return Reply(done.text, done.usage)

    async def answer(
        self,
        messages: Sequence[ChatMessage],
        schema: type[SchemaT],
        *,
        lane: str | None = None,
        max_tokens: int = 256,
        temperature: float = 0.0,
        seed: int | None = None,
    ) -> Reply[SchemaT]:
        """Answer with an instance of a pydantic model, or raise `ModelError`."""
        request = Request(tuple(messages), lane, max_tokens, temperature, seed, schema.model_json_schema())
        done = await self._backend.complete(request)
        if done.truncated:
            raise ModelError(f"the {schema.__name__} was cut off at {max_tokens} tokens; raise max_tokens")
        try:
            return Reply(schema.model_validate_json(done.text), done.usage)
        except ValueError as error:
            raise ModelError(f"the answer is no valid {schema.__name__}: {error}") from error

    async def score(
        self, messages: Sequence[ChatMessage], options: Sequence[str], *, lane: str | None = None
    ) -> Reply[dict[str, float]]:
        """Give the log-probability that the reply starts with each option."""
        if isinstance(options, str):
            raise ModelError(f"options is the one str {options!r:.80}; pass a list of them")
        if not options:
            raise ModelError("there are no options to score")
        done = await self._backend.complete(Request(tuple(messages), lane, options=tuple(options)))
        return Reply(dict(zip(options, done.log_probabilities, strict=True)), done.usage)
