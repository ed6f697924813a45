"""Render any conversation with any chat template, simplifying it until no message is lost.

Templates differ in what they accept: some have no system role, some only a first system message, and some
require that user and assistant alternate. Others silently drop what they do not expect. So a conversation is
tried as it is, and then in simpler and simpler forms, until one renders completely.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from colony.llm.llama.chat.placeholders import numbers
from colony.llm.llama.chat.template import QUESTION, ChatTemplate, Entry, TemplateRejected, user

# For templates that need a user's turn where the conversation has none.
_BEGIN, _CONTINUE = "Begin.", "Continue."


def render_with_fallbacks(
    template: ChatTemplate, messages: Sequence[Entry], variables: Mapping[str, Any]
) -> str:
    """The contents are placeholders. Raise `TemplateRejected` if no form of them renders completely."""
    refusals: list[TemplateRejected] = []
    tried: list[Entry] = []
    for form in _simpler_forms(list(messages)):
        if form != tried:
            tried = form
            try:
                return _render_checked(template, form, variables)
            except TemplateRejected as refusal:
                refusals.append(refusal)
    raise refusals[0]


def _render_checked(template: ChatTemplate, messages: list[Entry], variables: Mapping[str, Any]) -> str:
    rendered = template.render(messages, variables)
    places = {number: place for place, number in enumerate(numbers(rendered))}
    tools = [*variables.get("tools", ()), *(call for m in messages for call in m.get("tool_calls", ()))]
    if any(number not in places for tool in tools for number in numbers(tool["function"]["name"])):
        raise TemplateRejected("the model's chat template leaves out a tool or a call")
    previous = -1
    for index, message in enumerate(messages):
        for number in numbers(message["content"]):
            if number not in places:
                raise TemplateRejected(f"the model's chat template leaves out a {message['role']} message")
            # A template may put the first system message where it likes.
            if index or message["role"] != "system":
                if places[number] < previous:
                    raise TemplateRejected("the model's chat template changes the order of the messages")
                previous = places[number]
    if messages[-1]["role"] in ("system", "assistant") and not rendered.endswith(
        _opening(template, variables)
    ):
        raise TemplateRejected("the model's chat template opens no reply after these messages")
    return rendered


def _opening(template: ChatTemplate, variables: Mapping[str, Any]) -> str:
    """Return the text with which the template opens the assistant's turn."""
    closed, opened = (template.render([user(QUESTION)], variables, reply=reply) for reply in (False, True))
    return opened[len(closed) :] if opened.startswith(closed) else ""


def _simpler_forms(messages: list[Entry]) -> Iterator[list[Entry]]:
    yield messages
    yield (messages := _one_system_message(messages))
    yield (messages := _split_text_from_calls(messages))
    yield (messages := _alternating(messages))
    yield _alternating([user(m["content"]) if m["role"] == "system" else m for m in messages])


def _one_system_message(messages: list[Entry]) -> list[Entry]:
    """Join the system messages at the start. Later ones become the user's, and stay where they are."""
    count = next((i for i, message in enumerate(messages) if message["role"] != "system"), len(messages))
    rest = [user(m["content"]) if m["role"] == "system" else m for m in messages[count:]]
    return [*_joined(messages[:count]), *rest]


def _split_text_from_calls(messages: list[Entry]) -> list[Entry]:
    """Move the assistant's text before a call into a message of its own."""
    apart: list[Entry] = []
    for message in messages:
        if "tool_calls" in message and message["content"]:
            apart += [{"role": "assistant", "content": message["content"]}, message | {"content": ""}]
        else:
            apart.append(message)
    return apart


def _alternating(messages: list[Entry]) -> list[Entry]:
    messages = _joined(messages)
    first = int(messages[0]["role"] == "system")
    if len(messages) == first or messages[first]["role"] != "user":
        messages.insert(first, user(_BEGIN))
    return [*messages, user(_CONTINUE)] if messages[-1]["role"] == "assistant" else messages


def _joined(messages: list[Entry]) -> list[Entry]:
    """Merge consecutive messages of the same role. Calls and their results stay as they are."""
    joined: list[Entry] = []
    for (role, plain), group in groupby(messages, lambda m: (m["role"], m.keys() == {"role", "content"})):
        run = list(group)
        joined += [{"role": role, "content": "\n\n".join(m["content"] for m in run)}] if plain else run
    return joined
