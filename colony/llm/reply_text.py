"""Assemble a reply's text as it is generated: decode UTF-8, and end at a stop string."""

import codecs
from collections.abc import Sequence

from colony.llm.request import OnText


class ReplyText:
    """Text that may be the start of a stop string is buffered until that is known."""

    def __init__(self, stops: Sequence[str], on_text: OnText | None = None) -> None:
        self.stopped = False
        self.held = ""
        self._stops = stops
        self._starts = {stop[:size] for stop in stops for size in range(1, len(stop))}
        self._longest = max(map(len, stops), default=0)
        self._on_text = on_text
        self._pieces: list[str] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        text = self.held + self._decoder.decode(data)
        if found := [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]:
            # The stop that ends first wins, so that the text does not depend on how it was cut into tokens.
            self.stopped, self.held = True, ""
            self._emit(text[: min(found)[1]])
        else:
            ends = range(max(0, len(text) - self._longest), len(text))
            cut = next((at for at in ends if text[at:] in self._starts), len(text))
            self.held = text[cut:]
            self._emit(text[:cut])

    def finish(self) -> str:
        if not self.stopped:
            self._emit(self.held + self._decoder.decode(b"", final=True))
        return "".join(self._pieces)

    def _emit(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            if self._on_text:
                self._on_text(piece)


class AnswerStart:
    """Buffers the start of an answer until it is known not to be a thought's opening marker."""

    def __init__(self, opening: str) -> None:
        self._opening = opening.encode()
        self.held = b""
        self.opens = False

    def add(self, piece: bytes) -> bytes:
        """Return what is now known to be answer. Blank lines after a thought are not."""
        if not self._opening:
            return piece
        self.held = (self.held + piece).lstrip(b"\r\n")
        self.opens = self.held.lstrip().startswith(self._opening)
        if self.opens:
            self.held = b""
        elif not self._opening.startswith(self.held.lstrip()):
            piece, self.held, self._opening = self.held, b"", b""
            return piece
        return b""
