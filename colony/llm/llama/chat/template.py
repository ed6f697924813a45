"""A GGUF's chat template, run in Jinja's sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from colony.llm.errors import InvalidValue, ModelError
from colony.llm.llama.chat.placeholders import Placeholders

Entry = dict[str, Any]
"""A message or a tool, in the form that templates read."""

sample_text = Placeholders().hide
"""Make a text for the conversations that are rendered to learn a template's format."""
QUESTION, THOUGHT, ANSWER, RESULT = map(sample_text, ("question", "thought", "answer", "result"))


class TemplateRejected(InvalidValue):
    """The template raised an error for a conversation, or left a part of it out."""


class ChatTemplate:
    def __init__(self, source: str, bos_token: str, eos_token: str) -> None:
        self.source = source
        self._template = _compile(source)
        self._tokens = {"bos_token": bos_token, "eos_token": eos_token}
        self._assistant_fields: Entry = {}
        exchange = [user(QUESTION), assistant(ANSWER), user(RESULT)]
        if self.after_question(exchange, {}) is None:
            self._assistant_fields = {"reasoning_content": ""}  # Some templates require a thought.

    def render(self, messages: Sequence[Entry], variables: Mapping[str, Any], *, reply: bool = True) -> str:
        """With `reply`, the text ends with the opening of the assistant's next turn."""
        messages = [(self._assistant_fields if m["role"] == "assistant" else {}) | m for m in messages]
        given = {**self._tokens, **variables}
        if "functions" in self.source:  # FireFunction's template has these in place of `tools`.
            given |= {"functions": _to_json(variables.get("tools", [])), "datetime": _now("%b %d %Y")}
        try:
            return self._template.render(given, messages=messages, add_generation_prompt=reply)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise TemplateRejected(f"the model's chat template refused these messages: {error}") from error

    def try_render(
        self, messages: Sequence[Entry], variables: Mapping[str, Any], *, reply: bool = True
    ) -> str:
        """Like `render`, but return "" if the template rejects the messages."""
        try:
            return self.render(messages, variables, reply=reply)
        except TemplateRejected:
            return ""

    def after_question(
        self, messages: Sequence[Entry], variables: Mapping[str, Any], *, reply: bool = True
    ) -> str | None:
        """Return what the template writes after `QUESTION`, or None if it refuses the messages."""
        _, found, rest = self.try_render(messages, variables, reply=reply).partition(QUESTION)
        return rest if found else None


def user(content: str) -> Entry:
    return {"role": "user", "content": content}


def assistant(content: str, **fields: Any) -> Entry:
    return {"role": "assistant", "content": content, **fields}


def _compile(source: str) -> jinja2.Template:
    # The dialect is that of transformers, for which chat templates are written. Unlike there, a template
    # may change its lists, as Kimi's do: all that it is given was built for this one call.
    environment = SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters |= {"tojson": _to_json, "from_json": json.loads}
    environment.globals |= {"raise_exception": _raise_exception, "strftime_now": _now}
    # These tags only tell a trainer which part is the reply.
    source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateError as error:
        raise ModelError(f"the model's chat template is not valid Jinja: {error}") from error


def _to_json(value: object, **options: Any) -> str:
    # `default` is for the generators that filters such as `map` return.
    options |= {"ensure_ascii": False, "default": list}
    return json.dumps(value, **options)


def _now(form: str) -> str:
    return datetime.now().astimezone().strftime(form)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
