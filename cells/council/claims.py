"""Checking a model's words against the evidence. Agents that agree with each other prove nothing. No I/O."""

import re
from collections.abc import Sequence

from cells.council.ballots import Ballot, Cast, Claim, Line

MAX_SENTENCE = 240
MAX_CITES = 3

_WORD = re.compile(r"[^\W\d_]{2,}")
_QUOTED = re.compile(r"\"([^\"]+)\"|`([^`]+)`|“([^”]+)”|(?<!\w)'([^']+)'(?!\w)")
# A number, or a path.
_PARTICULAR = re.compile(r"\d+(?:[.,:]\d+)*|(?<![\w/])/\w+(?:[./-]\w+)*")
_IS_COMMON = re.compile(
    "about|after|also|because|been|before|being|could|does|evidence|from|have|hours|into|lines?|minutes|more|"
    "only|other|over|reason|same|sentence|short|should|shows|some|such|than|that|their|them|then|there|these|"
    "they|this|what|when|which|while|will|with|would"
).fullmatch
_STEM = 4


def claim_of(cast: Cast, ballot: Ballot) -> Claim | None:
    """Return the cast's reason if it is about lines that the seat was shown, and invents nothing."""
    shown = {ballot.label(line): line for line in (*ballot.lines, *ballot.found)}
    labels = list(dict.fromkeys([ballot.choice] * ballot.lettered + cast.cites))
    if not (labels and all(label in shown for label in labels) and (text := sentence(cast.reason, ballot))):
        return None
    cited = [shown[label] for label in labels[:MAX_CITES]]
    if not ballot.lettered:  # The line that the reason says most about comes first.
        cited.sort(key=lambda line: -len(_stems(text) & _stems(line.text)))
    holds = _is_about(text, cited, ballot) and _quotes_hold(text, cited, ballot)
    return Claim(text, cited) if holds else None


def sentence(text: str, ballot: Ballot) -> str:
    """Return the text in one line, or nothing if it is junk or has a number or a path of its own making."""
    text = " ".join(text.split())
    if len(text) >= MAX_SENTENCE - 2:  # The grammar has cut it off.
        text = text[:MAX_SENTENCE].rpartition(". ")[0]
    words = _WORD.findall(text.lower())
    is_short = len(set(words)) < 3 if _has_spaces(text) else len(set(text)) < 8
    if is_short or 2 * len(set(words)) <= len(words):
        return ""
    lines = [f"{x.line} {x.text}" for x in (*ballot.lines, *ballot.found)]
    known = _plain(" ".join([ballot.question, ballot.subject, ballot.brief, *lines]))
    copied = (
        set(_WORD.findall(x.lower())) for x in (ballot.question, ballot.follow_up, ballot.subject, *lines)
    )
    if _has_spaces(text) and any(len(set(words) - each) < 2 for each in copied):  # A copy explains nothing.
        return ""
    particulars = (re.escape(x.lower()) for x in _PARTICULAR.findall(text))
    return text if all(re.search(rf"(?<!\d){x}(?!\d)", known) for x in particulars) else ""


def follow_up_of(cast: Cast, ballot: Ballot, claim: Claim | None) -> str:
    """Return the answer to the ballot's follow-up, unless it is junk or about other lines than the claim."""
    text = sentence(cast.follow_up, ballot)
    about = (
        claim.cites
        if claim
        else [x for x in ballot.lines if ballot.lettered and ballot.label(x) == ballot.choice]
    )
    holds = text != " ".join(cast.reason.split()) and _quotes_hold(text, about, ballot)
    return text if about and holds and _is_about(text, [*about, Line(0, ballot.subject)], ballot) else ""


def _is_about(text: str, cited: Sequence[Line], ballot: Ballot) -> bool:
    """It shares words with the cited lines, and has no more from any other line that those lack."""
    words, known = _stems(text), _stems(" ".join(line.text for line in cited))
    foreign = words - known - _stems(f"{ballot.question} {ballot.subject}")
    most = max((len(foreign & _stems(line.text)) for line in (*ballot.lines, *ballot.found)), default=0)
    return not _has_spaces(text) or len(words & known) >= max(most, 1)


def _stems(text: str) -> set[str]:
    words = [x for x in re.findall(r"[^\W_]{2,}", text.lower()) if not _IS_COMMON(x)]
    return {x[:_STEM] for x in words if len(x) >= _STEM or x.isdecimal()} or set(words)


def _has_spaces(text: str) -> bool:
    """Some scripts write none, so that their words cannot be told apart here."""
    return text.isascii() or text.count(" ") > len(text) // 12


def _quotes_hold(text: str, cited: Sequence[Line], ballot: Ballot) -> bool:
    sources = [_plain(x) for x in (ballot.subject, *ballot.options, *(line.text for line in cited))]
    quotes = [_plain("".join(found)).strip(" .,") for found in _QUOTED.findall(text)]
    return all(any(quote in source for source in sources) for quote in quotes)


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
