"""Log templates: learning which kinds of line a log has, and how often each occurs.

A source's templates are spread over pages, so that a batch of lines loads and stores only the few it touches.
A full page evicts its least recently seen template.
"""

import zlib

from msgspec import Struct

from cells.watch.reading.message_shapes import ANY, TROUBLE, MessageShape

PAGES = 64
TEMPLATES_PER_PAGE = 64

RATE_WINDOW = 600.0
_STORM_LINES = 30
_STORM_FACTOR = 4
_HOUR, _DAY = round(3600 / RATE_WINDOW), round(86400 / RATE_WINDOW)
"""In windows."""
_PEAK_HALF_LIFE = 14 * _DAY
_USUAL_STORMS = 3
_FATAL = frozenset(("fatal", "panic", "crit", "critical", "emerg", "ftl"))


class LogTemplate(Struct, array_like=True):
    program: str
    words: list[str]
    name: int
    """Stays the same as the words grow more general."""
    born: float
    last: float
    flagged: bool = False
    window: int = 0
    count: int = 0
    """Its lines in the current window."""
    peak: float = 0.0
    """The highest count in any earlier window that was not a storm. It decays with time."""
    flood: int = _STORM_LINES
    """The count at which a window is a storm, and is flagged as a `rate_shift`."""
    total: int = 0
    storms: int = 0
    """The number of storms with less than a week between them. Each day of a long storm counts."""
    storm_began: int = 0
    storm_last: int = 0

    @property
    def in_a_storm(self) -> bool:
        return self.storms > 0 and self.window - self.storm_last <= _HOUR

    def begin_window(self, window: int) -> None:
        """Storms raise the threshold only once they are usual, as with a nightly job. Errors never do."""
        is_young = self.window - self.born // RATE_WINDOW <= _HOUR and not self.flagged
        is_storm = self.count >= self.flood and not is_young
        if is_storm:
            if not self.in_a_storm or self.window - self.storm_began >= _DAY:
                self.storms = self.storms + 1 if self.window - self.storm_last <= 7 * _DAY else 1
                self.storm_began = self.window
            self.storm_last = self.window
        if not is_storm or (self.storms >= _USUAL_STORMS and not self.flagged):
            self.peak = max(self.peak, self.count)
        self.peak *= 0.5 ** (max(window - self.window, 0) / _PEAK_HALF_LIFE)
        self.window, self.count = window, 0
        self.flood = max(_STORM_LINES, round(_STORM_FACTOR * self.peak))

    @property
    def text(self) -> str:
        return " ".join(self.words)


def page_of(program: str, shape: MessageShape) -> int:
    return zlib.crc32(f"{program} {len(shape.words)} {shape.words[:1]}".encode()) % PAGES


def find(page: list[LogTemplate], program: str, shape: MessageShape) -> LogTemplate | None:
    """Return the closest template, widened to cover the shape.

    One word in five may differ, but no error word. In a fatal error, only a name or a value may differ.
    """
    words = shape.words
    best, best_gaps = None, list(range(len(words) // 5 + 1))
    for template in page:
        known = template.words
        if len(known) == len(words) and template.program == program and known[:1] == list(words[:1]):
            gaps = [index for index, word in enumerate(words) if known[index] not in (word, ANY)]
            if len(gaps) < len(best_gaps) and not _is_different_error(known, words):
                best, best_gaps = template, gaps
    if best:
        for index in best_gaps:
            best.words[index] = ANY
    return best


def _is_different_error(known: list[str], words: tuple[str, ...]) -> bool:
    pairs = [(a, b) for a, b in zip(known, words, strict=True) if a != b]
    if any(word.strip("[]:").lower().removeprefix("level=") in _FATAL for word in words[:3]):
        return any((a.isalpha() or b.isalpha()) and ANY not in (a, b) for a, b in pairs) or _has_error_word(
            pairs
        )
    return _has_error_word(pairs)


def _has_error_word(pairs: list[tuple[str, str]]) -> bool:
    return any(TROUBLE.search(f"{a} {b}") for a, b in pairs)


def add(
    page: list[LogTemplate], program: str, shape: MessageShape, at: float
) -> tuple[LogTemplate, LogTemplate | None]:
    """Return the new template, and the one evicted for it, if any."""
    evicted = None
    if len(page) >= TEMPLATES_PER_PAGE:
        evicted = page.pop(min(range(len(page)), key=lambda index: page[index].last))
    name = zlib.crc32(" ".join((program, *shape.words)).encode())
    page.append(LogTemplate(program, list(shape.words), name, at, at, window=int(at // RATE_WINDOW)))
    return page[-1], evicted
