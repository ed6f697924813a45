"""Messages and tools in the form that templates read, with placeholders for all of users' text."""

import json
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from colony.llm.llama.chat.placeholders import Placeholders
from colony.llm.llama.chat.template import Entry, assistant
from colony.llm.prompt_instructions import as_text
from colony.llm.request import ChatMessage, FunctionCall, FunctionSpec
from colony.llm.schema_refs import resolve

# Templates read these keywords in a schema. Any other key may be user text.
_SUBSCHEMAS = {"items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties", "propertyNames"}
_KEYWORDS = {
    *_SUBSCHEMAS,
    *("type", "properties", "required", "description", "enum", "const", "default", "nullable", "format"),
    *("pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "$ref", "$defs"),
}
_TYPES = {"string", "integer", "number", "boolean", "null", "array", "object"}
# Definitions that refer to each other can inline to an exponential size.
_MAX_INLINED = 256


class CallForm(Enum):
    """How a template is given an earlier call."""

    OBJECT = auto()
    STRING = auto()
    """The arguments are JSON text."""
    CONTENT = auto()
    """The template renders no calls. They go into the message, in the format of Hermes."""


def call_id(earlier_calls: int) -> str:
    return f"call{earlier_calls:05}"  # Mistral's templates require nine letters and digits.


def message_entries(
    messages: Sequence[ChatMessage], placeholders: Placeholders, form: CallForm | None
) -> list[Entry]:
    """Return an entry for each message. A call is native if there is a `form`, and its result follows it."""
    entries: list[Entry] = []
    calls = 0
    while (index := len(entries)) < len(messages):
        message, result = messages[index], messages[min(index + 1, len(messages) - 1)]
        call = message.call if message.role == "assistant" else None
        answered = call and result.role == "tool" and result.call in (None, call)
        if form and call and answered and (arguments := _arguments(call)) is not None:
            content, name = placeholders.hide(message.content), placeholders.hide(call.name)
            entries += exchange(
                form,
                call_id(calls),
                content,
                name,
                _hide_all(arguments, placeholders),
                placeholders.hide(result.content),
            )
            calls += 1
        else:
            plain = as_text(message)
            entries.append({"role": plain.role, "content": placeholders.hide(plain.content)})
    return entries


def exchange(form: CallForm, id: str, content: str, name: str, arguments: Any, result: str) -> list[Entry]:
    """Return the entries of a call and its result."""
    function = {"name": name, "arguments": _json(arguments) if form is CallForm.STRING else arguments}
    if form is CallForm.CONTENT:
        call = assistant(f"{content}\n<tool_call>\n{_json(function)}\n</tool_call>".lstrip())
    else:
        call = assistant(content, tool_calls=[{"id": id, "type": "function", "function": function}])
    return [call, {"role": "tool", "content": result, "name": name, "tool_call_id": id}]


def tool_entry(tool: FunctionSpec, placeholders: Placeholders) -> Entry:
    name, description = placeholders.hide(tool.name), placeholders.hide(tool.description)
    schema = tool.parameters
    shown = _TemplateSchema(schema, placeholders)
    parameters = shown.part({"required": [], **schema, "$defs": {}})
    del parameters["$defs"]
    if shown.has_references:
        parameters["$defs"] = shown.named(schema.get("$defs", {}))
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


class _TemplateSchema:
    """A schema as templates can show it. Many print a reference, or a union with null, as "any"."""

    def __init__(self, root: dict[str, Any], placeholders: Placeholders) -> None:
        self.has_references = False
        self._root = root
        self._placeholders = placeholders
        self._open: list[str] = []
        self._inlined = 0

    def named(self, parts: dict[str, Any]) -> dict[str, Any]:
        return {self._placeholders.hide_name(name): self.part(part) for name, part in parts.items()}

    def part(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return [self.part(item) for item in schema]
        if not isinstance(schema, dict):
            return _hide_all(schema, self._placeholders)
        if (reference := schema.get("$ref")) and (reference in self._open or self._inlined >= _MAX_INLINED):
            self.has_references = True
        elif reference:
            self._open.append(reference)
            self._inlined += 1
            inlined = self.part(resolve(self._root, reference) | _without(schema, "$ref"))
            self._open.pop()
            return inlined
        match schema.get("anyOf"):
            case [dict(other), {"type": "null"}]:
                # gpt-oss's template fails on an enum whose default is no string.
                rest = _without(schema, "anyOf", *(["default"] if schema.get("default") is None else []))
                if "description" in other and "description" in rest:
                    rest["description"] += f" {other['description']}"
                return self.part(other | {"nullable": True} | rest)
        return {
            key if key in _KEYWORDS else self._placeholders.hide(key): self._value(key, value)
            for key, value in _without(schema, "title").items()
        }

    def _value(self, key: str, value: Any) -> Any:
        if key in ("properties", "patternProperties", "$defs"):
            return self.named(value)
        if key == "required":
            return [self._placeholders.hide_name(name) for name in value]
        if key == "type" and _TYPES.issuperset(value if isinstance(value, list) else [value]):
            return value
        if key in _SUBSCHEMAS:
            return self.part(value)
        return _hide_all(value, self._placeholders)


def _without(schema: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in keys}


def _hide_all(value: Any, placeholders: Placeholders) -> Any:
    if isinstance(value, dict):
        return {placeholders.hide(key): _hide_all(item, placeholders) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_hide_all(item, placeholders) for item in value]
    return placeholders.hide(value) if isinstance(value, str) else value


def _arguments(call: FunctionCall) -> dict[str, Any] | None:
    try:
        arguments = json.loads(call.arguments)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
