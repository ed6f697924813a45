"""Matching texts by their words. No I/O."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

_COMMON_WORDS = """
    a about after again all also am an and any are as at be because been before being but by can could
    did do does for from get had has have he her here him his how i if in into is it its just me more
    most my new no not now of on one only or other our out over please said say she should so some tell
    than that the their them then there these they this those to too up us very was we were what when
    where which while who why will with would you your
"""
_COMMON = frozenset(_COMMON_WORDS.split())
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]{2,}")


def terms(text: str) -> frozenset[str]:
    """Return a text's words without stop words. Scripts that have no spaces give pairs of characters."""
    text = _folded(text)
    pairs = [run[at : at + 2] for run in _UNSPACED.findall(text) for at in range(len(run) - 1)]
    words = re.findall(r"[^\W_]+", _UNSPACED.sub(" ", text))
    kept = (word for word in words if word not in _COMMON and (len(word) > 1 or word.isdigit()))
    return frozenset([*pairs, *map(_singular, kept)])


def shared_terms(query: frozenset[str], text: str) -> frozenset[str]:
    """A term is a prefix of its word, so a substring test rules out most texts before they are split."""
    folded = _folded(text)
    return query & terms(text) if any(term in folded for term in query) else frozenset()


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(maxsize=4096)
def _singular(word: str) -> str:
    if len(word) <= 3:
        return word
    word = re.sub(r"(?<![su])s$", "", word)
    return re.sub(r"(?<=...)(ie|e|y)$", "", word)


def term_overlap(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / len(one | other) if one or other else 1.0


def scores(query: frozenset[str], texts: Sequence[str]) -> list[float]:
    """Return the share of the query's words that each text has. Rare words count for more."""
    shared = [shared_terms(query, text) for text in texts]
    seen = Counter(word for words in shared for word in words)
    weights = {word: math.log(1 + len(texts) / max(seen[word], 1)) for word in query}
    whole = math.fsum(weights.values())
    return [math.fsum(weights[word] for word in words) / whole if words else 0.0 for words in shared]
