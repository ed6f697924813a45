"""From a request to its prompt, in the format of one model."""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from colony.llm.errors import InvalidValue
from colony.llm.llama.chat.call_format import learn_call_format
from colony.llm.llama.chat.placeholders import Placeholders, numbers
from colony.llm.llama.chat.prompt import RenderedPrompt
from colony.llm.llama.chat.reply_format import ReplyFormat
from colony.llm.llama.chat.template import ChatTemplate, TemplateRejected
from colony.llm.llama.chat.template_fallbacks import render_with_fallbacks
from colony.llm.llama.chat.template_input import message_entries, tool_entry
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.prompt_instructions import with_schema_shown, without_native_tools
from colony.llm.request import ChatMessage, CompletionRequest, FunctionCall

# No message starts like this, so a prompt differs from the next turn's exactly where the answer begins.
_DUMMY_CONTENT = "\0"
_MANY_MESSAGES = 8


class Rendered(NamedTuple):
    prompt: RenderedPrompt
    starts: list[int]
    """Where the first message after the system's, and the last message, start in the prompt's text."""


class ChatFormat:
    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._template = ChatTemplate(source, vocabulary.bos_text, vocabulary.eos_text)
        self.reply = ReplyFormat(self._template, vocabulary.specials)
        self.calls = learn_call_format(self._template, self.reply)

    def render(self, request: CompletionRequest) -> Rendered:
        """The prompt ends in an open thought if the request asks for one, and else where the answer starts.

        The request's tools are passed to the template. Raise `TemplateRejected` if it does not accept them.
        """
        try:
            return self._render(request)
        except TemplateRejected:
            if request.tools or not any(message.call for message in request.messages):
                raise
            return self._render(without_native_tools(request))

    def boundaries(self, request: CompletionRequest, rendered: Rendered, length: int) -> tuple[int, ...]:
        """Return `ReplyPlan.boundaries` for a prompt that has been encoded to `length` tokens."""
        prompt, offsets = rendered.prompt, list(rendered.starts)
        with suppress(InvalidValue):  # The conversation may have no next turn.
            offsets.append(len(prompt.text) - self._not_repeated(request, prompt))
        # The last token is always evaluated, for its logits.
        return tuple(sorted({min(prompt.tokens_before(offset), length - 1) for offset in offsets} - {0}))

    def _not_repeated(self, request: CompletionRequest, prompt: RenderedPrompt) -> int:
        """Return how many characters at the end of the prompt the next turn's prompt lacks."""
        messages = request.messages
        last_user = max(
            (index for index, message in enumerate(messages) if message.role == "user"), default=0
        )
        if last_user > _MANY_MESSAGES:
            # A template rewrites only what follows the last question, and some take quadratic time.
            messages = (
                *(message for message in messages[:1] if message.role == "system"),
                *messages[last_user:],
            )
            prompt = self.render(replace(request, messages=messages)).prompt
        if request.tools:
            call = FunctionCall(request.tools[0].name, "{}")
            turn = ChatMessage("assistant", "", call), ChatMessage("tool", _DUMMY_CONTENT, call)
        else:
            turn = ChatMessage("assistant", _DUMMY_CONTENT), ChatMessage("user", _DUMMY_CONTENT)
        following = self.render(replace(request, messages=messages + turn, show_schema=False))
        return len(prompt.text) - prompt.common_characters(following.prompt)

    def _render(self, request: CompletionRequest) -> Rendered:
        placeholders, form = Placeholders(), self.calls.form if self.calls else None
        variables = self.reply.switch(bool(request.think))
        if request.tools:
            variables = variables | {"tools": [tool_entry(tool, placeholders) for tool in request.tools]}
        messages = message_entries(with_schema_shown(request).messages, placeholders, form)
        text = render_with_fallbacks(self._template, messages, variables)
        if request.think:
            text = self.reply.start_thought(text)
        else:
            text = self.reply.skip_thought(text) + ("" if request.tools else self.reply.before_answer)
        prompt = RenderedPrompt(text, placeholders, self._vocabulary)
        own = messages[: len(request.messages)]
        message_numbers = [
            number for m in own if m["role"] != "system" for number in numbers(m["content"])[:1]
        ]
        return Rendered(
            prompt, [prompt.offsets[number] for number in message_numbers[:1] + message_numbers[-1:]]
        )
