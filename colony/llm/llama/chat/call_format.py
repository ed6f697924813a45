"""Detect a model's tool call format, from how its template renders a few sample calls.

There are two families. In one the arguments are a JSON object, after some markup that holds the tool's
name. In the other each argument has markup of its own, as in Qwen3.5:

    <function=NAME> <parameter=KEY> VALUE </parameter> <parameter=KEY> VALUE </parameter> </function>

A format keeps the samples' placeholders `NAME` and `KEY` as slots.
"""

import json
import re
from typing import Any, NamedTuple

from colony.llm.llama.chat.reply_format import ATOM, TAG, ReplyFormat, shared_start
from colony.llm.llama.chat.template import QUESTION, RESULT, ChatTemplate, sample_text, user
from colony.llm.llama.chat.template_input import CallForm, call_id, exchange

NAME, KEY, _OTHER_KEY, _VALUE, _DESCRIPTION = map(sample_text, ("name", "key", "other", "value", "about"))
_NEEDS_ESCAPING = sample_text('<&"\n>')
_ID = call_id(99_999)

# A value of each type, and what a template may make of it, in JSON or in Python.
_SAMPLES: dict[str, tuple[Any, str]] = {
    "string": (_VALUE, _VALUE),
    "integer": (7351, "7351"),
    "number": (73.5, r"73\.5"),
    "boolean": (True, r"\b[Tt]rue\b"),
    "null": (None, r"\b(?:null|None)\b(?!\")"),
    "array": ([_VALUE], rf"\[[\"']{_VALUE}[\"']\]"),
    "object": ({_VALUE: 7351}, rf"\{{[\"']{_VALUE}[\"']: ?7351\}}"),
}
_HERMES = re.compile(r'<tool_call>\s*\{"name":[^\n]*"arguments":[^\n]*\}\s*</tool_call>')


class JsonCall(NamedTuple):
    before: str
    """All that precedes the arguments."""

    def numbered(self, earlier_calls: int) -> "JsonCall":
        """Some models write a call id. Make it the id that later prompts will show."""
        return JsonCall(self.before.replace(_ID, call_id(earlier_calls)))


class ValueMarkup(NamedTuple):
    before: str
    """From the key to the value."""
    sample: str
    after: str


class TaggedCall(NamedTuple):
    before: str
    """All that precedes the first key."""
    between: str
    """From one argument to the next key."""
    end: str
    """What shows that no argument follows."""
    empty: str
    """A call with no arguments."""
    values: dict[str, ValueMarkup]
    """By JSON type. A type that the template writes in a notation of its own is missing."""


class CallFormat(NamedTuple):
    form: CallForm
    call: JsonCall | TaggedCall


def learn_call_format(template: ChatTemplate, reply: ReplyFormat) -> CallFormat | None:
    """Return None unless the template shows tools, calls and results."""
    properties = {key: {"type": "string", "description": "text"} for key in (KEY, _OTHER_KEY)}
    parameters = {"type": "object", "properties": properties, "required": []}
    tool = {
        "type": "function",
        "function": {"name": NAME, "description": _DESCRIPTION, "parameters": parameters},
    }
    variables = reply.switch(False) | {"tools": [tool]}
    asked = template.try_render([user(QUESTION)], variables)
    if NAME not in asked or _DESCRIPTION not in asked:
        return None
    for form in CallForm:
        if form is not CallForm.CONTENT or _HERMES.search(asked):
            samples = _SampleCalls(template, reply, variables, form)
            if call := samples.json_call() or samples.tagged_call():
                return CallFormat(form, call)
    return None


class _SampleCalls(NamedTuple):
    template: ChatTemplate
    reply: ReplyFormat
    variables: dict[str, Any]
    form: CallForm

    def render(self, arguments: dict[str, Any]) -> str:
        """Return the text from the start of a call to its result, or nothing if either is not shown."""
        messages = [user(QUESTION), *exchange(self.form, _ID, "", NAME, arguments, RESULT)]
        turn, result, _ = (self.template.after_question(messages, self.variables) or "").partition(RESULT)
        return ((result and self.reply.body(turn)) or "").lstrip()

    def json_call(self) -> JsonCall | None:
        arguments = {KEY: _VALUE, _OTHER_KEY: [7351]}
        text = self.render(arguments)
        start = text.rfind("{", 0, max(0, text.find(KEY)))
        try:
            written, _ = json.JSONDecoder().raw_decode(text, max(0, start))
        except ValueError:
            return None
        return JsonCall(text[:start]) if written == arguments and NAME in text[:start] else None

    def tagged_call(self) -> TaggedCall | None:
        values, frames = {}, []
        for kind, (value, written) in _SAMPLES.items():
            pattern = f"(?s)(.*?){KEY}(.*?)({written})(.*?)"
            alone = re.fullmatch(pattern, self.render({KEY: value}))
            first = re.match(pattern + _OTHER_KEY, self.render({KEY: value, _OTHER_KEY: 1}))
            if alone and first and NAME in alone[1]:
                after = shared_start(alone[4], first[4])
                values[kind] = ValueMarkup(alone[2], alone[3], after)
                frames.append((alone[1], first[4][len(after) :], alone[4][len(after) :]))
        if not values.keys() >= {"string", "integer"}:
            return None
        # Reject a format that escapes its strings: the escapes would be read as literal text.
        string = values["string"]
        if TAG.search(string.after) and string.before + _NEEDS_ESCAPING not in self.render(
            {KEY: _NEEDS_ESCAPING}
        ):
            return None
        before, between, end = frames[0]
        empty = self.render({})
        if not end or NAME not in empty:
            return None
        return TaggedCall(
            before, between, _until_it_differs(end, between), _until_it_differs(empty, before), values
        )


def _until_it_differs(text: str, other: str) -> str:
    """Return the shortest prefix that tells `text` from `other`. The model need not write the rest."""
    shared = shared_start(text, other)
    following = ATOM.match(text, len(shared))
    return text[: following.end()] if following else text
