"""Checking a model's words against the evidence. Agents that agree with each other prove nothing. No I/O."""

import re
from collections.abc import Sequence

from cells.council.ballots import Ballot, Cast, Claim, Line

MAX_SENTENCE = 240
MAX_CITES = 3

_WORD = re.compile(r"[^\W\d_]{2,}")
_QUOTED = re.compile(r"\"([^\"]+)\"|`([^`]+)`|“([^”]+)”|(?<!\w)'([^']+)'(?!\w)")
# A number of two digits or more, or a path.
_PARTICULAR = re.compile(r"\d+(?:[.,:]\d+)+|\d{2,}|(?<![\w/])/\w+(?:[./-]\w+)*")
_IS_COMMON = re.compile(
    "about|after|also|because|been|before|being|could|does|evidence|from|have|into|lines?|more|only|other|"
    "over|reason|same|sentence|short|should|shows|some|such|than|that|their|them|then|there|these|they|this|"
    "what|when|which|while|will|with|would"
).fullmatch
_STEM = 4


def claim_of(cast: Cast, ballot: Ballot) -> Claim | None:
    """Return the cast's reason if it is about lines that the seat was shown, and invents nothing."""
    shown = {ballot.label(line): line for line in (*ballot.lines, *ballot.found)}
    labels = list(dict.fromkeys([ballot.choice] * ballot.lettered + cast.cites))
    if not (labels and all(label in shown for label in labels) and (text := sentence(cast.reason, ballot))):
        return None
    cited = [shown[label] for label in labels[:MAX_CITES]]
    return Claim(text, cited) if _is_about(text, cited) and _quotes_hold(text, cited, ballot) else None


def sentence(text: str, ballot: Ballot) -> str:
    """Return the text in one line, or nothing if it is junk or has a number or a path of its own making."""
    text = " ".join(text.split())
    if len(text) >= MAX_SENTENCE - 2:  # The grammar has cut it off.
        text = text[:MAX_SENTENCE].rpartition(". ")[0]
    words = _WORD.findall(text.lower())
    # Scripts with no spaces have few and long words.
    if (len(set(words)) < 3 and (text.isascii() or len(set(text)) < 8)) or 2 * len(set(words)) <= len(words):
        return ""
    lines = [f"{x.line} {x.text}" for x in (*ballot.lines, *ballot.found)]
    known = _plain(" ".join([ballot.question, ballot.subject, ballot.brief, *lines]))
    if _plain(text).strip(".?") in _plain(f"{ballot.question} {ballot.follow_up} {ballot.brief}"):
        return ""
    particulars = (re.escape(x.lower()) for x in _PARTICULAR.findall(text))
    return text if all(re.search(rf"(?<!\d){x}(?!\d)", known) for x in particulars) else ""


def _is_about(text: str, cited: Sequence[Line]) -> bool:
    def stems(text: str) -> set[str]:
        words = [x for x in re.findall(r"[^\W_]{2,}", text.lower()) if not _IS_COMMON(x)]
        return {x[:_STEM] for x in words if len(x) >= _STEM or x.isdecimal()} or set(words)

    return not text.isascii() or any(stems(text) & stems(line.text) for line in cited)


def _quotes_hold(text: str, cited: Sequence[Line], ballot: Ballot) -> bool:
    sources = [_plain(x) for x in (ballot.subject, *ballot.options, *(line.text for line in cited))]
    quotes = [_plain("".join(found)).strip(" .,") for found in _QUOTED.findall(text)]
    return all(any(quote in source for source in sources) for quote in quotes)


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
