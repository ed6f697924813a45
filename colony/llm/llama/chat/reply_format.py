"""Detect how a template turns thinking on and off, and how it marks the thought and the answer.

This is inferred from a few short conversations that are rendered when the model loads. A reply is

    [opening THOUGHT closing] before_answer ANSWER after_answer

which is `<think> THOUGHT </think> ANSWER` for Qwen, and for gpt-oss

    <|channel|>analysis<|message|> THOUGHT <|end|><|start|>assistant
    <|channel|>final<|message|> ANSWER <|end|>
"""

import re
from collections.abc import Container
from typing import Any, NamedTuple

from colony.llm.llama.chat.template import ANSWER, QUESTION, RESULT, THOUGHT, ChatTemplate, assistant, user

# Templates ignore the variables that they do not know, so each gets all of these.
_ON = {"enable_thinking": True, "thinking": True, "thinking_mode": "enabled"}
_OFF = {
    "enable_thinking": False,
    "thinking": False,
    "thinking_mode": "disabled",
    "thinking_budget": 0,
    "disable_reasoning": True,
    "reasoning_strength": "low",
}
_LEAST_EFFORTS = "none", "no_think", "minimal"


class _Markers(NamedTuple):
    opening: str
    closing: str
    after_answer: str = ""


# For templates that never render a thought. The key is text that identifies the template or vocabulary.
_COMMON_MARKERS = {
    "<channel|>": _Markers("<|channel>thought\n", "<channel|>"),
    "<|END_THINKING|>": _Markers("<|START_THINKING|>", "<|END_THINKING|>"),
    "<|inner_suffix|>": _Markers("<|inner_prefix|>", "<|inner_suffix|>"),
    "[/THINK]": _Markers("[THINK]", "[/THINK]"),
    "[BEGIN FINAL RESPONSE]": _Markers(
        "Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n", "[END FINAL RESPONSE]"
    ),
    "<response></response>": _Markers("<think>", "</think><response>", "</response>"),
    # Without the first line break, SmolLM3 often writes an empty thought.
    "</think>": _Markers("<think>\n", "\n</think>\n\n"),
}

TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z][A-Z_ ]*\]")
ATOM = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)


class ReplyFormat:
    def __init__(self, template: ChatTemplate, specials: Container[str]) -> None:
        self._switches = _switches(template)
        off, on = self._switches
        asked = [user(QUESTION)]
        asked_off, asked_on = (template.after_question(asked, switch) or "" for switch in (off, on))
        thought = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT)
        with_thought = template.after_question([*asked, assistant(ANSWER, **thought)], on, reply=False) or ""
        earlier = template.after_question([*asked, assistant(ANSWER), user(RESULT)], off) or ""
        plain, _, after = earlier.partition(ANSWER)

        markers = _rendered_markers(with_thought, asked_on, plain) or _common_markers(template, specials)
        self.opening, self.closing, self.after_thoughtful_answer = markers
        """The first two are empty if the model does not think."""
        self._header = asked_on.rstrip().removesuffix(self.opening.strip()).rstrip()
        self.before_answer = "" if not (body := self.body(plain)) or body.isspace() else body
        self.closing = self.closing.removesuffix(self.before_answer)
        tag = TAG.match(after.lstrip())
        self.after_answer = tag[0] if tag and tag[0] in specials else ""
        """A special token that ends the answer, though it may not end the model's turn."""
        if self.opening and self._is_closed(asked_off):
            # Use the template's own whitespace after a thought.
            self.closing = self.closing.rstrip() + asked_off[len(asked_off.rstrip()) :]
        # Some templates have no switch, but ask for a thought or show an empty one in every turn.
        instructed = self.closing.strip() in template.try_render(asked, off).partition(QUESTION)[0]
        self._always_thinks = bool(self.opening) and (instructed or self._is_closed(plain))

    def switch(self, think: bool) -> dict[str, Any]:
        """Return the template's variables."""
        return self._switches[think]

    def start_thought(self, rendered: str) -> str:
        """Return a rendered conversation that ends inside an open thought."""
        return rendered if self._is_open(rendered) else rendered + self.opening

    def skip_thought(self, rendered: str) -> str:
        """Return a rendered conversation that ends where `before_answer` or a tool call can follow."""
        if self.before_answer and rendered.endswith(self.before_answer):
            return rendered.removesuffix(self.before_answer)
        if self._is_open(rendered):
            return rendered + self.closing
        if self._always_thinks and not self._is_closed(rendered):
            return rendered + self.opening + self.closing
        return rendered

    def body(self, turn: str) -> str | None:
        """Given the text from `QUESTION` to some point in a reply, return the part that is the reply.

        An empty thought is left out.
        """
        if (start := turn.find(self._header)) < 0:
            return None
        body = turn[start + len(self._header) :]
        if self.opening:
            opening, closing = (re.escape(marker.strip()) for marker in (self.opening, self.closing))
            first = re.escape(tag[0]) if (tag := TAG.search(self.closing)) else closing
            body = re.sub(rf"\A\s*(?:{opening})?\s*(?:{closing}|{first})\s*", "", body)
        return body

    def _is_open(self, rendered: str) -> bool:
        return bool(self.opening) and rendered.rstrip().endswith(self.opening.strip())

    def _is_closed(self, rendered: str) -> bool:
        return rendered.rstrip().endswith(self.closing.strip())


def _switches(template: ChatTemplate) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the variables for thinking off and on. The values of `reasoning_effort` differ by model."""

    def asked(variables: dict[str, Any]) -> str | None:
        return template.after_question([user(QUESTION)], variables)

    off, on = dict(_OFF), dict(_ON)
    if "reasoning_effort" in template.source:
        named = [effort for effort in _LEAST_EFFORTS if re.search(f"['\"]{effort}['\"]", template.source)]
        taken = [effort for effort in named if asked(off | {"reasoning_effort": effort}) is not None]
        # A low effort that has markers of its own would open a thought that we do not know to close.
        if taken or asked(off | {"reasoning_effort": "low"}) == asked(off):
            off["reasoning_effort"] = [*taken, "low"][0]
        if asked(on | {"reasoning_effort": "high"}) not in (None, asked(on)):
            on["reasoning_effort"] = "high"
    return off, on


def _rendered_markers(with_thought: str, asked: str, plain: str) -> _Markers | None:
    before, _, rest = with_thought.partition(THOUGHT)
    closing, found, _ = rest.partition(ANSWER)
    if not found or not closing.strip():
        return None
    longer = max(before, asked, key=len)
    if before.startswith(asked) and before[len(asked) :].strip():
        opening = before[len(asked) :]
    elif plain.rstrip().endswith(closing.strip()):
        opening = longer[max((tag.start() for tag in TAG.finditer(longer)), default=0) :]
    else:
        opening = longer[len(shared_start(longer, plain)) :]
    return _Markers(opening, closing) if opening.strip() else None


def _common_markers(template: ChatTemplate, specials: Container[str]) -> _Markers:
    for sign, markers in _COMMON_MARKERS.items():
        if sign in template.source or sign in specials:
            return markers
    return _Markers("", "")


def shared_start(one: str, other: str) -> str:
    """Return the common prefix of two texts, up to the last whole tag or word."""
    size = 0
    for a, b in zip(ATOM.findall(one), ATOM.findall(other), strict=False):
        if a != b:
            break
        size += len(a)
    return one[:size]
