"""A grammar that constrains a reply to one valid tool call in the model's own format, and its parser."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from colony.llm.errors import BadAnswer, InvalidValue
from colony.llm.llama.chat.call_format import KEY, NAME, JsonCall, TaggedCall
from colony.llm.llama.chat.call_values import ArgumentForm, JsonValue, Value, choices
from colony.llm.llama.grammar.compiling import json_rule
from colony.llm.llama.grammar.matcher import Grammar
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.request import Completion, FunctionCall, FunctionSpec

_FIELD_KEYWORDS = {"type", "title", "examples", "properties", "required", "additionalProperties", "$defs"}


class _Parameter(NamedTuple):
    key: str
    required: bool
    choices: list[ArgumentForm]


class CallGrammar:
    """Raises `InvalidValue` if the format cannot express the tools."""

    def __init__(
        self, format: JsonCall | TaggedCall, tools: Sequence[FunctionSpec], vocabulary: Vocabulary
    ) -> None:
        self._format = format
        self._tools = tools
        self._vocabulary = vocabulary
        self._parameters = {
            tool.name: _parameters(tool, format) for tool in tools if isinstance(format, TaggedCall)
        }
        self._rules: list[str] = []
        calls = " | ".join(self._call(tool) for tool in tools)
        # Templates differ from their own models in the space before a call.
        lark = "\n".join([rf"start: /[ \n]{{1,2}}/? ({calls})", *self._rules])
        self.grammar = Grammar(lark, vocabulary)

    def read(self, done: Completion) -> Completion:
        """Add the call to a reply that followed the grammar."""
        return done if done.truncated else replace(done, call=self._read(done.text))

    def _read(self, text: str) -> FunctionCall:
        text, format = text.lstrip(" \n"), self._format
        # Try longer names first: with no delimiter after a name, one tool's call can start like another's.
        for tool in sorted(self._tools, key=lambda tool: -len(tool.name)):
            before = _filled(format.before, tool.name)
            if isinstance(format, JsonCall):
                if text.startswith(before):
                    return FunctionCall(tool.name, text[len(before) :])
            elif text == _filled(format.empty, tool.name):
                return FunctionCall(tool.name, "{}")
            elif text.startswith(before):
                arguments = dict(self._arguments(format, tool.name, text))
                return FunctionCall(tool.name, json.dumps(arguments, ensure_ascii=False))
        raise BadAnswer(f"the answer is no valid tool call: {text!r:.200}")

    def _call(self, tool: FunctionSpec) -> str:
        format = self._format
        if isinstance(format, JsonCall):
            return f"{self._literal(format.before, tool.name)} {json_rule(tool.parameters)}"
        # Built from the end: what may follow once some argument has been written, and while none has.
        later, first = self._literal(format.end, tool.name), self._literal(format.empty, tool.name)
        for parameter in reversed(self._parameters[tool.name]):
            as_later, as_first = (
                f"({self._argument(lead, tool.name, parameter)}) {later}"
                for lead in (format.between, format.before)
            )
            later = self._rule(as_later if parameter.required else f"{as_later} | {later}")
            first = self._rule(as_first if parameter.required else f"{as_first} | {first}")
        return first

    def _argument(self, lead: str, name: str, parameter: _Parameter) -> str:
        def choice(before: str, value: Value, after: str) -> str:
            start = self._literal(lead + KEY + before, name, parameter.key)
            if isinstance(value, JsonValue):
                return f"{start} {json_rule(value.schema)} {self._literal(after, name, parameter.key)}"
            # llguidance's lexer does not backtrack, so a value and the text that ends it are one terminal.
            head, *rest = self._parts(after, name, parameter.key) or [""]
            ending, rest = (head, rest) if isinstance(head, str) else ("", [head, *rest])
            terminal = f"T{len(self._rules)}"
            self._rules.append(
                f"{terminal}: ({value.lark(_filled(after, name, parameter.key))}) {_lark([ending])}"
            )
            return f"{start} {terminal} {_lark(rest)}"

        return " | ".join(choice(*parts) for parts in parameter.choices)

    def _arguments(self, format: TaggedCall, name: str, text: str) -> Iterator[tuple[str, Any]]:
        lead = format.before
        for parameter in self._parameters[name]:
            for before, value, after in parameter.choices:
                start, end = (_filled(x, name, parameter.key) for x in (lead + KEY + before, after))
                if text.startswith(start) and (read := value.read(text[len(start) :], end)):
                    yield parameter.key, read[0]
                    text, lead = read[1], format.between
                    break
        if text != _filled(format.end, name):
            raise BadAnswer(f"the arguments of {name} cannot be read from {text!r:.200}")

    def _rule(self, body: str) -> str:
        self._rules.append(f"r{len(self._rules)}: {body}")
        return f"r{len(self._rules) - 1}"

    def _literal(self, markup: str, name: str, key: str = "") -> str:
        return _lark(self._parts(markup, name, key))

    def _parts(self, markup: str, name: str, key: str) -> list[str | int]:
        """The slots are filled last, so that a name cannot spell a special token."""
        parts: list[str | int] = []
        position = 0
        for start, end, special in self._vocabulary.find_specials(markup):
            parts += [_filled(markup[position:start], name, key), special.id]
            position = end
        return [part for part in (*parts, _filled(markup[position:], name, key)) if part != ""]


def _lark(parts: Sequence[str | int]) -> str:
    return " ".join(
        f"<[{x}]>" if isinstance(x, int) else json.dumps(x, ensure_ascii=False) for x in parts if x != ""
    )


def _filled(markup: str, name: str, key: str = "") -> str:
    return re.sub(f"{NAME}|{KEY}", lambda slot: name if slot[0] == NAME else key, markup)


def _parameters(tool: FunctionSpec, format: TaggedCall) -> list[_Parameter]:
    schema = tool.parameters
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if schema.keys() - _FIELD_KEYWORDS or not properties.keys() >= set(required):
        raise InvalidValue(f"the arguments of {tool.name} are more than a list of fields")
    if schema.get("additionalProperties") and not properties:
        raise InvalidValue(f"the arguments of {tool.name} have no fixed names")
    definitions = {"$defs": schema.get("$defs", {})}
    return [
        _Parameter(key, key in required, choices(definitions | part, format.values))
        for key, part in properties.items()
    ]
