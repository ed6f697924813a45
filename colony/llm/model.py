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


class ModelError(ColonyError):
    """A model could not be found or loaded, or could not answer."""


class ModelSpec(Struct, frozen=True):
    """Which model to run, and how much KV cache to give it."""

    name: str
    """A GGUF file or a Hugging Face name."""
    lanes: int = 4
    tokens_per_lane: int = 2048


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
        if not options:
            raise ModelError("there are no options to score")
        done = await self._backend.complete(Request(tuple(messages), lane, options=tuple(options)))
        return Reply(dict(zip(options, done.log_probabilities, strict=True)), done.usage)
