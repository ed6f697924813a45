"""Check a model's reasons against the evidence, since agreement between seats proves nothing. No I/O."""

import re
from collections.abc import Sequence

from cells.council.ballots import Ballot, BallotAnswer, Claim, Line

MAX_SENTENCE = 240
MAX_CITES = 3

_WORD = re.compile(r"[^\W\d_]{2,}")
_QUOTED = re.compile(r"\"([^\"]+)\"|`([^`]+)`|“([^”]+)”|(?<!\w)'([^']+)'(?!\w)")
_NUMBER_OR_PATH = re.compile(r"\d+(?:[.,:]\d+)*|(?<![\w/])/\w+(?:[./-]\w+)*")
_IS_COMMON = re.compile(
    "about|after|also|because|been|before|being|could|does|evidence|from|have|hours|into|lines?|minutes|more|"
    "only|other|over|reason|same|sentence|short|should|shows|some|such|than|that|their|them|then|there|these|"
    "they|this|what|when|which|while|will|with|would"
).fullmatch
_STEM_LENGTH = 4


def claim_of(answer: BallotAnswer, ballot: Ballot) -> Claim | None:
    """Return the seat's reason if it is about lines that the seat was shown, and invents nothing."""
    shown = {ballot.label(line): line for line in (*ballot.lines, *ballot.found)}
    labels = list(dict.fromkeys([ballot.choice] * ballot.lettered + answer.cites))
    if not (labels and all(label in shown for label in labels) and (text := sentence(answer.reason, ballot))):
        return None
    cited = [shown[label] for label in labels[:MAX_CITES]]
    if not ballot.lettered:  # The line that the reason says most about comes first.
        cited.sort(key=lambda line: -len(_stems(text) & _stems(line.text)))
    is_valid = _is_about(text, cited, ballot) and _quotes_are_found(text, cited, ballot)
    return Claim(text, cited) if is_valid else None


def sentence(text: str, ballot: Ballot) -> str:
    """Return the text in one line, or "" if it is junk or has an invented number or path."""
    text = " ".join(text.split())
    if len(text) >= MAX_SENTENCE - 2:  # The grammar has cut it off.
        text = text[:MAX_SENTENCE].rpartition(". ")[0]
    words = _WORD.findall(text.lower())
    is_short = len(set(words)) < 3 if _has_spaces(text) else len(set(text)) < 8
    if is_short or 2 * len(set(words)) <= len(words):
        return ""
    lines = [f"{x.line} {x.text}" for x in (*ballot.lines, *ballot.found)]
    known = _normalised(" ".join([ballot.question, ballot.subject, ballot.brief, *lines]))
    copied = (
        set(_WORD.findall(x.lower())) for x in (ballot.question, ballot.follow_up, ballot.subject, *lines)
    )
    if _has_spaces(text) and any(len(set(words) - each) < 2 for each in copied):  # A copy explains nothing.
        return ""
    numbers_and_paths = (re.escape(x.lower()) for x in _NUMBER_OR_PATH.findall(text))
    return text if all(re.search(rf"(?<!\d){x}(?!\d)", known) for x in numbers_and_paths) else ""


def follow_up_of(answer: BallotAnswer, ballot: Ballot, claim: Claim | None) -> str:
    """Return the answer to the ballot's follow-up, unless it is junk or about other lines than the claim."""
    text = sentence(answer.follow_up, ballot)
    about = (
        claim.cites
        if claim
        else [x for x in ballot.lines if ballot.lettered and ballot.label(x) == ballot.choice]
    )
    is_valid = text != " ".join(answer.reason.split()) and _quotes_are_found(text, about, ballot)
    return text if about and is_valid and _is_about(text, [*about, Line(0, ballot.subject)], ballot) else ""


def _is_about(text: str, cited: Sequence[Line], ballot: Ballot) -> bool:
    """Whether it shares words with the cited lines, at least as many as it takes from any one other line."""
    words, known = _stems(text), _stems(" ".join(line.text for line in cited))
    foreign = words - known - _stems(f"{ballot.question} {ballot.subject}")
    most = max((len(foreign & _stems(line.text)) for line in (*ballot.lines, *ballot.found)), default=0)
    return not _has_spaces(text) or len(words & known) >= max(most, 1)


def _stems(text: str) -> set[str]:
    words = [x for x in re.findall(r"[^\W_]{2,}", text.lower()) if not _IS_COMMON(x)]
    return {x[:_STEM_LENGTH] for x in words if len(x) >= _STEM_LENGTH or x.isdecimal()} or set(words)


def _has_spaces(text: str) -> bool:
    """Some writing systems use no spaces, so their text cannot be split into words here."""
    return text.isascii() or text.count(" ") > len(text) // 12


def _quotes_are_found(text: str, cited: Sequence[Line], ballot: Ballot) -> bool:
    sources = [_normalised(x) for x in (ballot.subject, *ballot.options, *(line.text for line in cited))]
    quotes = [_normalised("".join(found)).strip(" .,") for found in _QUOTED.findall(text)]
    return all(any(quote in source for source in sources) for quote in quotes)


def _normalised(text: str) -> str:
    return " ".join(text.lower().split())
