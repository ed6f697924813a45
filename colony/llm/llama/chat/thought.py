"""Generate the thought before an answer, within its token budget, or skip it."""

from collections.abc import Generator

from colony.llm.llama.chat.placeholders import Placeholders
from colony.llm.llama.chat.prompt import RenderedPrompt, encode_markup
from colony.llm.llama.chat.reply_format import TAG, ReplyFormat
from colony.llm.llama.context import Logits
from colony.llm.llama.sampling import Sampler
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.reply_text import ReplyText

# After only a closing marker in the middle of a sentence, a model keeps thinking in its answer.
_OUT_OF_TIME = "...\n\nI have no more time to think, so I will give my final answer now."


class Thinking:
    """One model's markers as tokens. `lead_in` is the markup between a closed thought and what follows."""

    def __init__(self, format: ReplyFormat, vocabulary: Vocabulary, lead_in: str) -> None:
        self._vocabulary = vocabulary
        self._has_thoughts = bool(format.opening)
        self._closing = format.closing + lead_in
        # The model closes a thought with the first tag of the marker, and the rest is written for it.
        tag = TAG.search(format.closing)
        self._end_text, self._end_at = (tag[0], tag.start()) if tag else (format.closing, 0)
        self._end_token = special.id if (special := vocabulary.specials.get(self._end_text)) else None
        self.closed = RenderedPrompt(_OUT_OF_TIME + self._closing, Placeholders(), vocabulary)
        """The text that ends a thought when its budget is used up. No other ending is longer."""
        self.cut_off = self.closed.encode(continues=True)

        self.opening = format.opening.strip()
        self.empty = encode_markup(format.opening + self._closing, vocabulary)
        """A thought with nothing in it."""
        self.closing = encode_markup(self._closing, vocabulary)
        first = next(vocabulary.find_specials(self.opening), None)
        self.opening_token = first[2].id if first and first[0] == 0 else None
        if first and not lead_in and format.before_answer.startswith(self.opening[: first[1]]):
            self.opening_token = None  # Here it opens every kind of message, as gpt-oss's <|channel|> does.
        self.markers = {token.id for _, _, token in vocabulary.find_specials(format.opening + self._closing)}

    def think(
        self, tokens: list[int], budget: int, sampler: Sampler
    ) -> Generator[list[int], Logits, tuple[str, int]]:
        """Add a thought and its closing to `tokens`, which end in an open one. Return it and its length."""
        text = ReplyText([self._end_text] if self._end_token is None else [])
        for spent in range(budget):
            token, begun = sampler.sample((yield tokens.copy())), text.held
            if token == self._end_token or token in self._vocabulary.stops:
                begun = ""
            else:
                text.add(self._vocabulary.piece(token))
                if not text.stopped:
                    tokens.append(token)
                    continue
            tokens += encode_markup(self._closing[self._end_at :].removeprefix(begun), self._vocabulary)
            return text.finish().strip(), spent
        tokens += self.cut_off
        return text.finish().strip(), budget

    def reach_answer(self, tokens: list[int], room: int) -> Generator[list[int], Logits, Logits]:
        """Return the logits for an answer's first token.

        A model may want to open a thought there, or to start with a blank line. Scores and grammars would
        then take its second choice, so add an empty thought or that line to `tokens`, within `room`.
        """
        logits = yield tokens.copy()
        for opens in (True, False) if self._has_thoughts else ():
            best = int(logits.argmax())
            if opens:
                skipped = self.empty if best == self.opening_token else []
            else:
                skipped = [best] if set(self._vocabulary.piece(best)) == set(b"\n") else []
            if skipped and len(tokens) + len(skipped) <= room:
                tokens += skipped
                logits = yield tokens.copy()
        return logits
