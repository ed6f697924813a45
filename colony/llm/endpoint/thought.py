"""Splitting thought from the answer where a server leaves it in the text, between the model's tags."""

import re
from collections.abc import Iterable
from typing import Literal

Piece = tuple[bool, str]
"""Whether it is thought, and its text."""

_FINAL = "<|channel|>final<|message|>"
_TAGS = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": _FINAL,
}
_CLOSING = re.compile("|".join(map(re.escape, _TAGS.values())))
# An answer may quote the tag, so only a tag at the end of a line closes a thought.
_CLOSING_A_LINE = re.compile(rf"(?:{_CLOSING.pattern})(?=\n)")
_LONGEST_TAG = max(map(len, _TAGS.values()))


class ThoughtSplitter:
    """Some templates open the thought in the prompt, so that only its closing tag is in the text.

    With `may_be_open`, text is buffered until that tag, or the end of the reply, shows whether it is thought.
    """

    def __init__(self, *, may_be_open: bool) -> None:
        self.state: Literal["start", "thought", "undecided", "answer"] = "start"
        self.may_be_open = may_be_open
        self._closing = ""
        self._buffer = ""
        self._undecided: list[str] = []

    def feed(self, text: str) -> list[Piece]:
        match self.state:
            case "start":
                return self._start(self._buffer + text)
            case "thought":
                return self._thought(self._buffer + text)
            case "undecided":
                return self._decide(text)
        return [(False, text)]

    def finish(self, *, cut_off: bool) -> list[Piece]:
        if self.state == "undecided":
            return [(cut_off, text) for text in self._undecided]
        return [(self.state == "thought", self._buffer)]

    def _start(self, text: str) -> list[Piece]:
        self._buffer, begun = "", text.lstrip()
        for opening, closing in _TAGS.items():
            if begun.startswith(opening):
                self.state, self._closing = "thought", closing
                return self._thought(begun.removeprefix(opening))
        if begun.startswith(_FINAL):
            self.state = "answer"
            return [(False, begun.removeprefix(_FINAL))]
        if any(tag.startswith(begun) for tag in (*_TAGS, _FINAL)):
            self._buffer = text
            return []
        # A server that enforces a schema, and has no support for thinking, allows no thought.
        self.state = "undecided" if self.may_be_open and not begun.startswith("{") else "answer"
        return self.feed(text)

    def _thought(self, text: str) -> list[Piece]:
        thought, closed, answer = text.partition(self._closing)
        if closed:
            self.state, self._buffer = "answer", ""
            return [(True, thought), (False, answer)]
        kept = next(n for n in range(len(self._closing), -1, -1) if text.endswith(self._closing[:n]))
        self._buffer = text[len(text) - kept :]
        return [(True, text[: len(text) - kept])]

    def _decide(self, text: str) -> list[Piece]:
        self._undecided.append(text)
        self._buffer = self._buffer[-_LONGEST_TAG:] + text
        if not _CLOSING.search(self._buffer):
            return []
        closing = _CLOSING.findall(self._buffer)[0]
        self.state, self._closing, self._buffer = "thought", closing, ""
        return [piece for text in self._undecided for piece in self.feed(text)]


def split_open_thought(text: str, prompt: Iterable[str]) -> tuple[str, str] | None:
    """Return the thought and the answer, if a whole reply turns out to have begun inside a thought."""
    closing = _CLOSING_A_LINE.search(text)
    if closing is None or any(opening in text[: closing.start()] for opening in _TAGS):
        return None
    if any(closing[0] in message for message in prompt):  # The answer may be quoting it.
        return None
    return text[: closing.start()], text[closing.end() :].lstrip()


def clean(thought: str) -> str:
    return thought.replace("<|end|><|start|>assistant", "").strip()
