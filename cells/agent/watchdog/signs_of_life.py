"""Telling an agent's own output from the echo of a wake, and from what a dead agent prints. No I/O."""

import re
import zlib

from cells.alerts.redaction import redact
from cells.text import one_line

_MAX_WORDS = 200


def _wrappable(text: str) -> str:
    """A terminal may break a line anywhere."""
    return r"\s*".join(map(re.escape, text.replace(" ", "")))


_OPENING = re.compile(r"Wake\s+\d+,\s+\d{4}-")
_END = re.compile(_wrappable("[end of wake") + r"[\s\d]+\].*\n?")
_QUOTED = re.compile(r"^(?:> |- |\(|The end of your log|You have \d)")
_ERROR = re.compile(
    r"(?i)error|exception|traceback|fatal|fail|not found|no such|denied|refused|unauthori[sz]ed|invalid"
    r"|expired|exhausted|exceeded|quota|credit|\blimit|overloaded|timed out|/login"
)


def last_line_of(wake: int) -> str:
    return f"[end of wake {wake}]"


def shows_life(output: str, pattern: str) -> bool:
    """Whether the output is the agent's own. The echo of a wake never counts, however late it comes."""
    own = _END.split(output)[-1]
    return bool(own.strip() and re.search(pattern, own, re.MULTILINE))


def reaction_in(output: str) -> str:
    """Return what followed a wake at once, without the wake's echo."""
    own = _END.split(output)[-1]
    if not _OPENING.search(own):
        return own
    # The log has only the wake's start, or the echo is not complete yet. Leave out all that a wake quotes.
    return "\n".join(x for x in own.splitlines() if not (_OPENING.search(x) or _QUOTED.search(x)))


def words_in(output: str) -> list[int]:
    """Return hashes of the words after a wake's echo, without errors and without times, counts and ids."""
    if _OPENING.search(own := _END.split(output)[-1]):
        return []  # With no end to the echo, any word may be the wake's own.
    lines = [line for line in own.splitlines() if not _ERROR.search(line)]
    words = {word for word in re.findall(r"\w{2,}", "\n".join(lines)) if word.isalpha()}
    return sorted(zlib.crc32(word.encode()) for word in words)[:_MAX_WORDS]


def says_something_new(words: list[int], earlier: list[list[int]]) -> bool:
    """A prompt or a banner is the same after every wake, and an answer is not."""
    return bool(earlier and set(words).difference(*earlier))


def last_lines(output: str, count: int) -> list[str]:
    """Return the last lines that contain a word, redacted and without the echoes of wakes."""
    *before_ends, rest = _END.split(output)
    # What has an end and no opening is the second half of an echo.
    own = [_before_echo(part) for part in before_ends if _OPENING.search(part)]
    lines = "\n".join([*own, _before_echo(rest)]).splitlines()
    with_words = [line for line in lines if re.search(r"\w", line)][-count:]
    return [one_line(redact(line[:2000]), 200) for line in with_words]


def _before_echo(text: str) -> str:
    return _OPENING.split(text)[0]
