"""A cell that answers prompts with a language model."""

import logging
from collections.abc import Sequence

from colony import Cell, Context, Message, State, Supervision, handler, rehearsable
from colony.llm import BadAnswer, ChatMessage, ModelSpec, Reply

MAX_REMEMBERED = 256

logger = logging.getLogger("colony")


class Prompt(Message):
    text: str


class Answer(Message):
    text: str
    prompt_tokens: int
    output_tokens: int
    truncated: bool = False
    """Whether `max_tokens` cut the text off."""
    reasoning: str = ""


class Conversation(State):
    messages: tuple[ChatMessage, ...] = ()


class Llm(Cell):
    """Answers each `Prompt`, in a lane of its own, and emits the `Answer`."""

    model: ModelSpec | str
    """A GGUF file, a Hugging Face name, or a whole spec. Cells with equal specs share one loaded model."""
    system: str = ""
    examples: tuple[tuple[str, str], ...] = ()
    """Prompts with their answers, shown before every prompt."""
    choices: tuple[str, ...] = ()
    """When given, the answer is the likeliest of these."""
    remember: int = 0
    """How many earlier exchanges the model may see. The oldest go first when the lane is full."""
    max_tokens: int = 256
    temperature: float = 0.0
    think: bool | int = False
    """Let the model think before it answers: True, or the most tokens that the thought may take."""

    emits = (Answer,)
    # The first turn may download the model. An outage is still reported after the usual five minutes.
    supervision = Supervision(timeout=86400)
    tunable = ("max_tokens", "temperature", "remember", "model", "think", "system")
    touches_host = True

    def __post_init__(self) -> None:
        lane_tokens = self._spec.tokens_per_lane
        if not self.choices and not 1 <= self.max_tokens < lane_tokens:
            raise ValueError(
                f"max_tokens is {self.max_tokens}; it must be from 1 to below the lane's {lane_tokens}"
            )
        spare = lane_tokens - (1 if self.choices else self.max_tokens)
        if not isinstance(self.think, bool) and not 0 <= self.think < spare:
            raise ValueError(
                f"think is {self.think}; it must be from 0 to below the {spare} that the lane has left"
            )
        if not 0 <= self.temperature <= 100:
            raise ValueError(f"temperature is {self.temperature}; it must be from 0 to 100")
        if not 0 <= self.remember <= MAX_REMEMBERED:
            raise ValueError(f"remember is {self.remember}; it must be from 0 to {MAX_REMEMBERED}")
        if not all(self.choices) or len(self.choices) > 256:
            raise ValueError("there may be up to 256 choices, and none may be empty")
        if self.examples and self.remember:
            raise ValueError("a full lane would lose the examples first; with remember, put them in system")

    @property
    def _spec(self) -> ModelSpec:
        return ModelSpec(self.model) if isinstance(self.model, str) else self.model

    def models(self) -> Sequence[ModelSpec]:
        return (self._spec,)

    @handler
    @rehearsable
    async def prompt(self, prompt: Prompt, ctx: Context[Conversation]) -> Answer:
        earlier, trim = ctx.state.messages if self.remember else (), bool(self.remember)
        if len(earlier) > 2 * self.remember:
            # Dropping the oldest exchange makes the lane cold, so drop half of them at once.
            earlier = earlier[-2 * ((self.remember + 1) // 2) :]
        conversation = (*earlier, ChatMessage("user", prompt.text))
        messages, model = [*self._preamble(), *conversation], ctx.model(self._spec)
        if self.choices:
            scores = await model.score(messages, self.choices, lane="prompt", trim=trim, think=self.think)
            reply = Reply(max(self.choices, key=scores.value.__getitem__), scores.usage, scores.reasoning)
        else:
            reply = await model.chat(
                messages,
                lane="prompt",
                trim=trim,
                think=self.think,
                max_tokens=self.max_tokens,
                temperature=self.temperature,
            )
        text, usage = reply.value, reply.usage
        if reply.truncated:
            if not text.strip():
                raise BadAnswer(f"the answer was still empty at {self.max_tokens} tokens; raise max_tokens")
            logger.warning(
                "%s: the answer was cut off at %d tokens; raise max_tokens", ctx.path, self.max_tokens
            )
        ctx.state.messages = (
            (*conversation[usage.trimmed_messages :], ChatMessage("assistant", text)) if trim else ()
        )
        ctx.emit(
            answer := Answer(text, usage.prompt_tokens, usage.output_tokens, reply.truncated, reply.reasoning)
        )
        return answer

    def _preamble(self) -> list[ChatMessage]:
        messages = [ChatMessage("system", self.system)] if self.system else []
        for asked, answered in self.examples:
            messages += [ChatMessage("user", asked), ChatMessage("assistant", answered)]
        return messages
