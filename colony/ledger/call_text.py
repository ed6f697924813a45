"""Formatting a model call's prompt and reply for the ledger, redacted and truncated. No I/O."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence

from colony.ledger.call_records import CallText
from colony.llm.request import ChatMessage, Completion, CompletionRequest, FunctionCall

MAX_CHARACTERS = 128_000
MAX_MESSAGES = 200

_FIRST_MESSAGES = 2
_SETTINGS = (
    "max_tokens", "temperature", "seed", "think", "priority", "trim", "stop", "top_k", "top_p", "min_p",
    "repeat_penalty", "presence_penalty", "frequency_penalty",
)  # fmt: skip
_DEFAULTS = CompletionRequest((ChatMessage("user", ""),))

_Part = tuple[str, str]


def kind_of(request: CompletionRequest) -> str:
    if request.json_schema is not None:
        return "answer"
    return (
        "embed" if request.texts else "score" if request.options else "call_tool" if request.tools else "chat"
    )


def call_text(
    request: CompletionRequest, done: Completion | None, fault: str, scrub: Callable[[str], str], room: int
) -> CallText:
    """To fit `room`, drop messages from the middle, and then cut the middle out of the longest texts."""
    prompt = [*map(_message, request.messages), *(("text", text) for text in request.texts)]
    left_out = 0
    if len(prompt) > MAX_MESSAGES:
        middle = slice(_FIRST_MESSAGES, _FIRST_MESSAGES - MAX_MESSAGES)
        left_out = sum(len(text) for _, text in prompt[middle])
        prompt[middle] = [("…", f"[{len(prompt[middle]):,} messages are not on record]")]
    groups = prompt, list(_asked(request)), list(_reply(request, done, fault)) if done else []
    # Redact before truncating, which could leave half of a secret. Do it in one call: each has a fixed cost.
    separator = f"\0{uuid.uuid4().hex}\0"
    joined = scrub(separator.join(text for group in groups for _, text in group))
    texts = joined.encode(errors="backslashreplace").decode().split(separator)
    longest = _longest([len(text) for text in texts], room)
    left_out += sum(max(len(text) - longest, 0) for text in texts)
    cut = (_cut(text, longest) for text in texts)
    prompt, asked, reply = ([(label, next(cut)) for label, _ in group] for group in groups)
    return CallText(prompt, asked, reply, left_out)


def _message(message: ChatMessage) -> _Part:
    if message.call is None or message.role == "tool":
        return message.role, message.content
    return message.role, f"{message.content}\n{_call(message.call)}".lstrip()


def _call(call: FunctionCall) -> str:
    return f"{call.name}({call.arguments})"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr, skipkeys=True)


def _asked(request: CompletionRequest) -> Iterator[_Part]:
    if request.json_schema is not None:
        yield "schema", _json(request.json_schema)
    if request.options:
        yield "options", "\n".join(request.options)
    for tool in request.tools:
        yield "tool offered", f"{tool.name}: {tool.description}\n{_json(tool.parameters)}"
    given = {name: getattr(request, name) for name in _SETTINGS}
    if changed := [f"{name}={value!r}" for name, value in given.items() if value != getattr(_DEFAULTS, name)]:
        yield "settings", ", ".join(changed)


def _reply(request: CompletionRequest, done: Completion, fault: str) -> Iterator[_Part]:
    if done.reasoning:
        yield "reasoning", done.reasoning
    if request.texts:
        size = len(done.vectors[0]) // 4 if done.vectors else 0
        yield "reply", f"[the vectors, of {size:,} numbers each, are not on record]"
    elif request.options:
        scores = zip(request.options, done.log_probabilities, strict=False)
        yield "log-probabilities", "\n".join(f"{value:8.3f}  {option}" for option, value in scores)
    else:
        yield "reply", _call(done.call) if done.call else done.text
    if fault:
        yield "why invalid", fault


def _longest(lengths: Sequence[int], room: int) -> int:
    """Return the length to which the longer texts must be cut for all to fit."""
    for index, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - index)):
            return share
        room -= length
    return max(lengths)


def _cut(text: str, most: int) -> str:
    if (over := len(text) - most) <= 0:
        return text
    return f"{text[: most // 2]}\n[{over:,} characters are not on record]\n{text[most // 2 + over :]}"
