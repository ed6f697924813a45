"""Requests, messages, replies and usage: the data between a caller and any model backend."""

from collections.abc import Callable
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args

from msgspec import Struct

from colony.llm.errors import InvalidValue, check_choice, check_number, check_range
from colony.llm.spec import MAX_TOKENS, Footprint

T = TypeVar("T")

Role = Literal["system", "user", "assistant", "tool"]
Priority = Literal["background", "normal", "urgent"]
OnText = Callable[[str], None]

PRIORITY_RANK = {priority: rank for rank, priority in enumerate(get_args(Priority))}

THINK_TOKENS = 1024
"""The budget of `think=True`, where the lane has room for it."""
MAX_MESSAGES = 4096
MAX_OPTIONS = 256
MAX_TOOLS = 128
MAX_TEXTS = 4096
MAX_STOPS = 16
MAX_STOP_CHARACTERS = 256
MAX_TEMPERATURE = 100
MAX_LANE_NAME = 1024

_SAMPLING_RANGES = {
    "temperature": (0, MAX_TEMPERATURE),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repeat_penalty": (0.01, 100),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
}


class FunctionCall(Struct, frozen=True):
    """A call of a tool, as it stands in a conversation."""

    name: str
    arguments: str
    """A JSON object."""
    id: str = ""
    """The id that an endpoint gave the call, if any."""


class ChatMessage(Struct, frozen=True, omit_defaults=True):
    role: Role
    content: str
    call: FunctionCall | None = None
    """The call that an assistant's message makes, or whose result a tool's message holds."""


class FunctionSpec(Struct, frozen=True):
    """A tool's definition, as it is shown to the model."""

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of an object. Its references point into itself."""


class Usage(Struct, frozen=True):
    prompt_tokens: int = 0
    reused_tokens: int = 0
    """The part of `prompt_tokens` that was already in the cache."""
    output_tokens: int = 0
    restored_tokens: int = 0
    """The part of `reused_tokens` that came back from disk."""
    trimmed_messages: int = 0
    """How many messages `trim=True` left out, or for `embed` how many texts it shortened."""
    evictions: int = 0
    """How many warm lanes of other conversations were evicted for this call."""
    first_token_seconds: float = 0.0
    """The time from the call to the model's first output, the wait for a lane included."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that was thought."""
    preemptions: int = 0
    """How often a more urgent call preempted this one, which resumed later."""


class Reply(Struct, Generic[T], frozen=True):
    value: T
    usage: Usage
    reasoning: str = ""
    """What the model thought before it answered. It is never part of `value`."""
    truncated: bool = False
    """Whether `max_tokens` ended the answer."""


class CompletionRequest(Struct, frozen=True):
    """One call, as plain data, so that a backend may live in another thread or process.

    It asks for free text, unless it has one of `json_schema`, `options`, `tools` and `texts`.
    """

    messages: tuple[ChatMessage, ...]
    lane: str | None = None
    max_tokens: int = 256
    """For the answer. The thought has a budget of its own."""
    temperature: float | None = 0.0
    """0 takes the likeliest token. None, here and in the other sampling fields, is the model's default."""
    seed: int | None = None
    json_schema: dict[str, Any] | None = None
    options: tuple[str, ...] = ()
    """Each is scored as the start of the answer."""
    priority: Priority = "normal"
    trim: bool = False
    think: bool | int = False
    """True, or the most tokens that the thought may take."""
    show_schema: bool = True
    """Whether the backend writes `json_schema` into the prompt."""
    tools: tuple[FunctionSpec, ...] = ()
    """The model must call one of these."""
    texts: tuple[str, ...] = ()
    """These are embedded, and there are no messages."""
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: tuple[str, ...] = ()
    """Free text ends before the first of these."""

    def __post_init__(self) -> None:
        if self.texts:
            check_range("the number of texts", len(self.texts), 1, MAX_TEXTS)
            if not all(isinstance(text, str) for text in self.texts):
                raise InvalidValue("every text to embed must be a str")
        else:
            check_range("the number of messages", len(self.messages), 1, MAX_MESSAGES)
        for message in self.messages:
            _check_message(message)
        if self.lane is not None and not (isinstance(self.lane, str) and len(self.lane) <= MAX_LANE_NAME):
            raise InvalidValue(
                f"lane is {self.lane!r:.80}; its name is a str of up to {MAX_LANE_NAME} characters"
            )
        check_choice("priority", self.priority, get_args(Priority))
        check_range("max_tokens", self.max_tokens, 1, MAX_TOKENS)
        if not isinstance(self.think, bool):
            check_range("think", self.think, 0, MAX_TOKENS)
        for name, (low, high) in _SAMPLING_RANGES.items():
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), low, high)
        if self.top_k is not None:
            check_range("top_k", self.top_k, 0, 2**31 - 1)
        if self.seed is not None:
            check_range("seed", self.seed, 0, 2**64 - 1)
        check_range("the number of options", len(self.options), 0, MAX_OPTIONS)
        if not all(isinstance(option, str) and option for option in self.options):
            raise InvalidValue("every option must be a str that is not empty")
        check_range("the number of stop strings", len(self.stop), 0, MAX_STOPS)
        if not all(isinstance(stop, str) and 0 < len(stop) <= MAX_STOP_CHARACTERS for stop in self.stop):
            raise InvalidValue(f"every stop string must be a str of 1 to {MAX_STOP_CHARACTERS} characters")
        if (
            sum(map(bool, (self.json_schema is not None, self.options, self.tools, self.texts, self.stop)))
            > 1
        ):
            raise InvalidValue("a request has only one of options, a schema, tools, texts and stop strings")

    @property
    def think_tokens(self) -> int:
        """The thought's budget, which is 0 if the model is not to think."""
        return THINK_TOKENS if self.think is True else int(self.think)


def _check_message(message: ChatMessage) -> None:
    if not isinstance(message, ChatMessage) or not isinstance(message.content, str):
        raise InvalidValue(f"{message!r:.80} is not a message; pass ChatMessage(role, text)")
    # A template writes the role unescaped, so only these may reach it.
    if message.role not in get_args(Role):
        raise InvalidValue(f"the role {message.role!r:.80} is not system, user, assistant or tool")
    if message.call is not None and not (
        isinstance(message.call, FunctionCall) and message.role in ("assistant", "tool")
    ):
        raise InvalidValue("only an assistant's or a tool's message has a call; see ToolCall.with_result")


class Slot(Struct, frozen=True):
    """What one slot of the KV cache holds."""

    lane: str | None
    tokens: int


class Completion(Struct, frozen=True):
    text: str = ""
    log_probabilities: tuple[float, ...] = ()
    """One for each of the request's options."""
    truncated: bool = False
    """The answer was cut off at `max_tokens`."""
    usage: Usage = Usage()
    slots: tuple[Slot, ...] = ()
    """The model's whole cache as the call ended."""
    reasoning: str = ""
    call: FunctionCall | None = None
    """The answer to a request with tools, unless it was cut off."""
    vectors: tuple[bytes, ...] = ()
    """For each of the request's texts, an `array("f")` of unit length."""


class ModelBackend(Protocol):
    async def complete(self, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
        """Answer a request. `on_text` is called in the caller's task with each piece of the answer."""

    async def footprint(self) -> Footprint: ...
