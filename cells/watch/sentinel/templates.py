"""Learning which kinds of line a log has, and how often each comes.

A source's templates are spread over pages, so that a batch of lines loads and stores only the few it touches.
A full page forgets the template that it has not seen for longest.
"""

import zlib

from msgspec import Struct

from cells.watch.reading.shapes import ANY, TROUBLE, Shape

PAGES = 64
TEMPLATES_A_PAGE = 64

RATE_WINDOW = 600.0
_FLOOD_LINES = 30
_FLOOD_FACTOR = 4
_PEAK_HALF_LIFE = 14 * 86400 / RATE_WINDOW


class Template(Struct, array_like=True):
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
    """The most in any earlier window, fading with time."""
    flood: int = _FLOOD_LINES
    """The count that would be a shift of rate."""

    total: int = 0

    def begin_window(self, window: int) -> None:
        self.peak = max(self.peak, self.count) * 0.5 ** (max(window - self.window, 0) / _PEAK_HALF_LIFE)
        self.window, self.count = window, 0
        self.flood = max(_FLOOD_LINES, round(_FLOOD_FACTOR * self.peak))

    @property
    def text(self) -> str:
        return " ".join(self.words)


def page_of(program: str, shape: Shape) -> int:
    return zlib.crc32(f"{program} {len(shape.words)} {shape.words[:1]}".encode()) % PAGES


def find(page: list[Template], program: str, shape: Shape) -> Template | None:
    """Return the closest template, widened to cover the shape.

    One word in five may differ, but no grave one.
    """
    words = shape.words
    best, best_gaps = None, list(range(len(words) // 5 + 1))
    for template in page:
        known = template.words
        if len(known) == len(words) and template.program == program and known[:1] == list(words[:1]):
            gaps = [place for place, word in enumerate(words) if known[place] not in (word, ANY)]
            if len(gaps) < len(best_gaps) and not _differs_gravely(known, words):
                best, best_gaps = template, gaps
    if best:
        for place in best_gaps:
            best.words[place] = ANY
    return best


def _differs_gravely(known: list[str], words: tuple[str, ...]) -> bool:
    return any(a != b and TROUBLE.search(f"{a} {b}") for a, b in zip(known, words, strict=True))


def add(page: list[Template], program: str, shape: Shape, at: float) -> tuple[Template, Template | None]:
    """Return the new template, and the one that had to go for it."""
    gone = None
    if len(page) >= TEMPLATES_A_PAGE:
        gone = page.pop(min(range(len(page)), key=lambda place: page[place].last))
    name = zlib.crc32(" ".join((program, *shape.words)).encode())
    page.append(Template(program, list(shape.words), name, at, at, window=int(at // RATE_WINDOW)))
    return page[-1], gone
