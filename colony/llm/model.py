"""The data that passes between a caller and a language model, whatever runs behind it."""

import re
from collections.abc import Callable
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args

from msgspec import Struct

from colony.errors import ColonyError

T = TypeVar("T")

KvType = Literal["f16", "q8_0", "q4_0"]
Priority = Literal["background", "normal", "urgent"]
OnText = Callable[[str], None]

MAX_LANES = 256  # llama.cpp's limit.
MIN_TOKENS_PER_LANE = 16
MAX_TOKENS = 2**22  # In all lanes together.
MAX_THREADS = 256
MAX_MESSAGES = 4096
MAX_OPTIONS = 256
MAX_TEMPERATURE = 100
MAX_LANE_NAME = 1024
MAX_IDLE_SECONDS = 365 * 24 * 3600

_ENDPOINT = re.compile(r"https?://[^\s/?#@]+(/[^\s?#]*)?")


class ModelError(ColonyError):
    """A model could not be found or loaded, or could not answer."""

    transient = True


class InvalidValue(ModelError, ValueError):
    """A spec is out of range, or a request is one that the model can never take.

    As a ValueError it is a bad param to msgspec and the door, and in a turn a bug and no outage.
    """


class BadAnswer(ModelError, ValueError):
    """The answer was cut off, or does not fit its schema. Waiting would not help."""


class OverBudget(ModelError):
    """A model's weights and lanes do not fit beside what is already loaded."""


class ModelBroken(ModelError):
    """A loaded model will answer no more, and has to be opened again."""


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidValue(f"{name} is {value!r:.80}; it must be one of {', '.join(choices)}")


def _check_range(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise InvalidValue(f"{name} is {value!r}; it must be a whole number from {low} to {high}")


class ModelSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """Which model to run, and how much KV cache to give it."""

    name: str
    """A GGUF file or a Hugging Face name. With `endpoint`, the name that the server knows it by."""
    lanes: int = 4
    """How many calls are decoded together, and how many conversations stay warm."""
    tokens_per_lane: int = 2048
    """The most that a prompt and its reply may come to."""
    threads: int | None = None
    """CPU threads for decoding. The default suits a machine that has little else to do."""
    reserved_lanes: int = 0
    """How many of the lanes background calls can neither occupy nor evict."""
    kv_type: KvType = "f16"
    isolate: bool = False
    """Run in a supervised child process, so that a fault in llama.cpp fails only the calls under way."""
    endpoint: str | None = None
    """The base URL of an OpenAI-compatible server, such as `http://localhost:8080/v1`."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the endpoint's key."""
    idle_seconds: int | None = 900
    """How long a colony keeps the model loaded after its last call. None keeps it for good."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InvalidValue(f"a model's name must be a str, not {type(self.name).__name__}")
        _check_range("lanes", self.lanes, 1, MAX_LANES)
        _check_range("tokens_per_lane", self.tokens_per_lane, MIN_TOKENS_PER_LANE, MAX_TOKENS // self.lanes)
        if self.threads is not None:
            _check_range("threads", self.threads, 1, MAX_THREADS)
        _check_range("reserved_lanes", self.reserved_lanes, 0, self.lanes - 1)
        _check_choice("kv_type", self.kv_type, get_args(KvType))
        if self.idle_seconds is not None:
            _check_range("idle_seconds", self.idle_seconds, 1, MAX_IDLE_SECONDS)
        if self.endpoint is None:
            if self.api_key_env is not None:
                raise InvalidValue("api_key_env is set, but there is no endpoint to send the key to")
        # Neither error repeats the value, which may hold a secret.
        elif not isinstance(self.endpoint, str) or not _ENDPOINT.fullmatch(self.endpoint):
            raise InvalidValue(
                "endpoint must be a URL like http://localhost:8080/v1, with no password or query"
            )
        elif self.api_key_env is not None and not str(self.api_key_env).isidentifier():
            raise InvalidValue("api_key_env must be the name of an environment variable, not the key itself")
        elif self.isolate:
            raise InvalidValue("an endpoint is a process of its own already; leave isolate out")


class ChatMessage(Struct, frozen=True):
    role: Literal["system", "user", "assistant"]
    content: str


class Footprint(Struct, frozen=True):
    """The memory that llama.cpp says it allocated: on the GPU if it uses one, or else on the host."""

    slots: int
    tokens_per_slot: int
    kv_bytes: int
    weights_bytes: int
    compute_bytes: int

    @property
    def kv_bytes_per_slot(self) -> int:
        return self.kv_bytes // self.slots

    @property
    def total_bytes(self) -> int:
        return self.weights_bytes + self.kv_bytes + self.compute_bytes


class Usage(Struct, frozen=True):
    prompt_tokens: int = 0
    reused_tokens: int = 0
    """The part of `prompt_tokens` that was already in the cache."""
    output_tokens: int = 0
    restored_tokens: int = 0
    """The part of `reused_tokens` that came back from disk."""
    trimmed_messages: int = 0
    """How many messages `trim=True` left out."""
    evictions: int = 0
    """How many warm lanes of other conversations gave way to this call."""
    first_token_seconds: float = 0.0
    """The time from the call to the model's first output, the wait for a lane included."""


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
    priority: Priority = "normal"
    trim: bool = False

    def __post_init__(self) -> None:
        _check_range("the number of messages", len(self.messages), 1, MAX_MESSAGES)
        for message in self.messages:
            if not isinstance(message, ChatMessage) or not isinstance(message.content, str):
                raise InvalidValue(f"{message!r:.80} is no message; pass ChatMessage(role, text)")
            # A template writes the role unescaped, so only these may reach it.
            if message.role not in ("system", "user", "assistant"):
                raise InvalidValue(f"the role {message.role!r:.80} is not system, user or assistant")
        if self.lane is not None and not (isinstance(self.lane, str) and len(self.lane) <= MAX_LANE_NAME):
            raise InvalidValue(
                f"lane is {self.lane!r:.80}; its name is a str of up to {MAX_LANE_NAME} characters"
            )
        _check_choice("priority", self.priority, get_args(Priority))
        _check_range("max_tokens", self.max_tokens, 1, MAX_TOKENS)
        if not isinstance(self.temperature, int | float) or not 0 <= self.temperature <= MAX_TEMPERATURE:
            raise InvalidValue(f"temperature is {self.temperature!r}; it must be from 0 to {MAX_TEMPERATURE}")
        if self.seed is not None:
            _check_range("seed", self.seed, 0, 2**64 - 1)
        _check_range("the number of options", len(self.options), 0, MAX_OPTIONS)
        if not all(isinstance(option, str) and option for option in self.options):
            raise InvalidValue("every option must be a str that is not empty")
        if self.options and self.json_schema is not None:
            raise InvalidValue("a request has options or a schema, not both")


class Slot(Struct, frozen=True):
    """What one slot of the KV cache holds."""

    lane: str | None
    tokens: int


class Completion(Struct, frozen=True):
    text: str = ""
    log_probabilities: tuple[float, ...] = ()
    """One for each of the request's options."""
    truncated: bool = False
    """The reply was cut off at `max_tokens`."""
    usage: Usage = Usage()
    slots: tuple[Slot, ...] = ()
    """The model's whole cache as the call ended."""


class Backend(Protocol):
    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        """Answer a request. `on_text` is called in the caller's task with each piece of the reply."""

    async def footprint(self) -> Footprint: ...
