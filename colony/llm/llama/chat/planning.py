"""From a request to the tokens that the engine must evaluate for it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import llama_cpp
from msgspec.structs import replace

from colony.llm.errors import InvalidValue, ModelError, TooLong
from colony.llm.llama.chat.call_format import JsonCall
from colony.llm.llama.chat.call_grammar import CallGrammar
from colony.llm.llama.chat.generation import GenerationTask, ReplyGenerator, Steps
from colony.llm.llama.chat.rendering import ChatFormat
from colony.llm.llama.chat.template import TemplateRejected
from colony.llm.llama.grammar.matcher import Grammar
from colony.llm.llama.sampling import SamplingDefaults
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.prompt_instructions import describe_prompt_additions, read_call, without_native_tools
from colony.llm.request import THINK_TOKENS, Completion, CompletionRequest, OnText
from colony.llm.trim import trim_candidates


class ReplyPlan(NamedTuple):
    steps: Steps
    boundaries: tuple[int, ...]
    """Lengths of the prompt's prefixes that later prompts are likely to share, in ascending order.

    They are the end of the system message, the start of the last message, and the end of what the next
    turn of the conversation repeats.
    """
    trimmed: int
    """How many messages were left out."""


class ChatPlanner:
    """A chat model's template and vocabulary."""

    def __init__(self, name: str, model: llama_cpp.llama_model_p) -> None:
        template = llama_cpp.llama_model_chat_template(model, None)
        if not template:
            raise ModelError(f"{name} has no chat template; name the model's instruct or chat variant")
        self._name = name
        source = template.decode(errors="replace")
        self._vocabulary = vocabulary = Vocabulary(model, source)
        self._defaults = SamplingDefaults(model)
        self._format = ChatFormat(source, vocabulary)
        self._replies = ReplyGenerator(self._format.reply, vocabulary)

    def plan(self, request: CompletionRequest, lane_tokens: int, on_text: OnText | None) -> ReplyPlan:
        """No token list that the plan's steps yield is longer than `lane_tokens`."""
        request = self._defaults.fill(request)
        if not self._format.reply.opening:
            request = replace(request, think=False)
        if not request.tools:
            return self._plan_with_trimming(request, lane_tokens, on_text, None)
        if calls := self._native_calls(request):
            with suppress(TemplateRejected):
                plan = self._plan_with_trimming(request, lane_tokens, on_text, calls.grammar)
                return plan._replace(steps=_with_parser(plan.steps, calls.read))
        plan = self._plan_with_trimming(without_native_tools(request), lane_tokens, on_text, None)
        return plan._replace(steps=_with_parser(plan.steps, read_call))

    def _native_calls(self, request: CompletionRequest) -> CallGrammar | None:
        if self._format.calls is None:
            return None
        format = self._format.calls.call
        if isinstance(format, JsonCall):
            format = format.numbered(sum(message.role == "tool" for message in request.messages))
        try:
            return CallGrammar(format, request.tools, self._vocabulary)
        except InvalidValue:  # Fall back to plain JSON. If that fails too, its grammar reports the error.
            return None

    def _plan_with_trimming(
        self, request: CompletionRequest, lane_tokens: int, on_text: OnText | None, grammar: Grammar | None
    ) -> ReplyPlan:
        *longer, shortest = trim_candidates(request, lane_tokens)
        for messages in longer:
            with suppress(TooLong):
                # Prefer dropping old turns to a very short thinking budget.
                least = min(THINK_TOKENS, lane_tokens // 4)
                plan = self._plan(replace(request, messages=messages), lane_tokens, on_text, grammar, least)
                return plan._replace(trimmed=len(request.messages) - len(messages))
        plan = self._plan(replace(request, messages=shortest), lane_tokens, on_text, grammar, 1)
        return plan._replace(trimmed=len(request.messages) - len(shortest))

    def _plan(
        self,
        request: CompletionRequest,
        lane_tokens: int,
        on_text: OnText | None,
        grammar: Grammar | None,
        min_thought: int,
    ) -> ReplyPlan:
        self._check_size(request, lane_tokens)
        thinking = self._replies.thinking(request)
        rendered = self._format.render(request)
        prompt = rendered.prompt.encode()
        before_answer = thinking.closed if request.think else rendered.prompt
        options = [before_answer.encode_reply(option) for option in request.options]
        if not prompt or not all(options):
            raise InvalidValue(f"the prompt or an option has no tokens in {self._name}")
        reply = max(map(len, options), default=request.max_tokens)
        spare, budget = lane_tokens - len(prompt) - reply, request.think_tokens
        if request.think is True:
            budget = max(min_thought, min(budget, spare - len(thinking.cut_off)))
        if (thought := budget and budget + len(thinking.cut_off)) > spare:
            also, settings = (
                (f", the thought {thought}", "think or max_tokens") if thought else ("", "max_tokens")
            )
            raise TooLong(
                f"the prompt{describe_prompt_additions(request)} has {len(prompt)} tokens "
                "and the reply may take "
                f"{reply}{also}, but a lane holds {lane_tokens}; "
                f"shorten the prompt, lower {settings} or raise tokens_per_lane"
            )
        if request.json_schema is not None:
            grammar = Grammar.from_schema(request.json_schema, self._vocabulary)
        steps = self._replies.steps(
            GenerationTask(request, prompt, budget, lane_tokens - reply, options, grammar, on_text)
        )
        return ReplyPlan(steps, self._format.boundaries(request, rendered, len(prompt)), 0)

    def _check_size(self, request: CompletionRequest, lane_tokens: int) -> None:
        """Tokenizing blocks every lane, so reject text that cannot possibly fit before tokenizing it."""
        characters = max(map(len, request.options), default=0) + sum(
            len(message.content) + len(message.call.arguments if message.call else "")
            for message in request.messages
        )
        if characters > lane_tokens * self._vocabulary.longest_token:
            raise TooLong(
                f"the prompt has {characters} characters, too many for a lane of {lane_tokens} tokens; "
                "shorten it or raise tokens_per_lane"
            )


def _with_parser(steps: Steps, read: Callable[[Completion], Completion]) -> Steps:
    return read((yield from steps))
