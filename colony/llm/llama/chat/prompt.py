"""From a rendered template to tokens. The template may write special tokens, and users' text may not.

The text between two special tokens is tokenized whole, so it merges across a message's edges as it did
in training.
"""

from bisect import bisect_right
from typing import NamedTuple

from colony.llm.llama.chat.placeholders import PLACEHOLDER, Placeholders, encodable
from colony.llm.llama.lanes import common_prefix
from colony.llm.llama.vocabulary import SpecialToken, Vocabulary

_SPACE = " \t\n\v\f\r"


class _TextSegment(NamedTuple):
    """Text between two special tokens."""

    offset: int
    text: str
    first: int
    """The index of its first token in the prompt."""
    tokens: list[int]


class RenderedPrompt:
    """A rendered template with users' text put back. Nothing is tokenized until `encode`."""

    def __init__(self, rendered: str, placeholders: Placeholders, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.offsets: dict[int, int] = {}
        """Where each placeholder's text first starts."""
        self._specials: list[tuple[int, int, SpecialToken]] = []
        self._segments: list[_TextSegment] = []
        parts: list[str] = []
        position = size = 0
        for placeholder in *PLACEHOLDER.finditer(rendered), None:
            markup = rendered[position : placeholder.start() if placeholder else None]
            self._specials += [
                (size + a, size + b, token) for a, b, token in vocabulary.find_specials(markup)
            ]
            parts.append(markup)
            size += len(markup)
            if placeholder:
                self.offsets.setdefault(int(placeholder[1]), size)
                parts.append(placeholders.reveal(placeholder))
                position, size = placeholder.end(), size + len(parts[-1])
        self.text = "".join(parts)

    def encode(self, *, continues: bool = False) -> list[int]:
        """With `continues`, the tokens are to follow others in the same sequence."""
        tokens: list[int] = []
        first = self._vocabulary.first_token
        if (
            first is not None
            and not continues
            and [(s, t.id) for s, _, t in self._specials[:1]] != [(0, first)]
        ):
            tokens.append(first)
        self._segments.clear()
        offset, before = 0, None
        for start, end, after in *self._specials, (len(self.text), 0, None):
            text = self.text[offset:start]
            if before and before.strips_right:
                text = text.lstrip(_SPACE)
                offset = start - len(text)
            if after and after.strips_left:
                text = text.rstrip(_SPACE)
            run = self._vocabulary.tokenize(text, continues=continues and before is None)
            self._segments.append(_TextSegment(offset, text, len(tokens), run))
            tokens += [*run, after.id] if after else run
            offset, before = end, after
        return tokens

    def encode_reply(self, reply: str) -> list[int]:
        """Return the tokens of the text `reply` as it would follow the encoded prompt."""
        last, reply = self._segments[-1], encodable(reply)
        whole = self._vocabulary.tokenize(last.text + reply)
        if len(whole) > len(last.tokens) and whole[: len(last.tokens)] == last.tokens:
            return whole[len(last.tokens) :]
        # It merged with the prompt's last token, which is already fixed, so tokenize it alone.
        return self._vocabulary.tokenize(reply, continues=True)

    def tokens_before(self, offset: int) -> int:
        """Return how many tokens the encoded prompt shares with others that have the same `text[:offset]`."""
        run = self._segments[max(0, bisect_right(self._segments, offset, key=lambda run: run.offset) - 1)]
        head, tail = run.text[: max(0, offset - run.offset)], run.text[max(0, offset - run.offset) :]
        # Tokenize the shorter side, which is seldom more than a role's name.
        if len(head) <= len(tail):
            shared = common_prefix(self._vocabulary.tokenize(head), run.tokens)
        else:
            shared = len(run.tokens) - len(self._vocabulary.tokenize(tail, continues=True)) - bool(tail)
        # The last of them may merge with other text that follows.
        return run.first + max(0, shared - 1)

    def common_characters(self, other: "RenderedPrompt") -> int:
        low, high = 0, min(len(self.text), len(other.text))
        while low < high:
            middle = (low + high + 1) // 2
            if self.text[low:middle] == other.text[low:middle]:
                low = middle
            else:
                high = middle - 1
        return low


def encode_markup(markup: str, vocabulary: Vocabulary) -> list[int]:
    """Return the tokens of a template's own text, in the middle of a reply."""
    return RenderedPrompt(markup, Placeholders(), vocabulary).encode(continues=True)
