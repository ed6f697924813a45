"""The four perspectives, and what each chooses to read. No I/O."""

import math
import re
from collections import Counter
from itertools import chain
from typing import NamedTuple

from cells.agent.brief.excerpts import Excerpt, Tree


class Perspective(NamedTuple):
    name: str
    brief: str
    """The seat's prompt. Keep it short: the exam measures a model's bias with the critic's prompt only."""
    files: str
    """A pattern for the paths that it prefers."""
    signs: str
    """A pattern for the lines that make it prefer an excerpt."""
    may_praise: bool = True


_CODE = r"\.(py|rs|go|[jt]sx?|c|cc|cpp|h|java|kt|rb|php|cs|swift|sh|lua|exs?)$"
_GENERATED = re.compile(
    r"(^|/)(vendor|node_modules|third_party|dist)/|\.(lock|sum|svg|log|csv|map)$|-lock\.|\.min\.|LICENSE"
)
_TESTS = re.compile(r"(^|/)(tests?|spec)/|_test\.|\.(test|spec)\.")

SEATS = (
    Perspective(
        "architect",
        "You are an architect.",
        _CODE,
        r"^\s*(class|struct|interface|trait|impl|type|global|export|pub)\b",
    ),
    Perspective(
        "operator",
        "You are an operator.",
        rf"{_CODE}|\.(toml|ya?ml|ini|conf|service)$|Dockerfile|Makefile",
        r"\b(except|catch|retry|timeout|sleep|open|connect|request|socket|exec|spawn|while)\b",
    ),
    Perspective(
        "newcomer",
        "You are a newcomer.",
        r"(?i)readme|contributing|\.(md|rst)$|(^|/)(main|cli|app|index)\.",
        r"(?i)\b(install|usage|example|main|run|start)\b",
    ),
    Perspective(
        "critic",
        "You are a critic.",
        _CODE,
        r"(?i)\b(todo|fixme|hack|eval|exec|system|shell|password|secret|pickle|unsafe|unwrap|select|md5)\b",
        may_praise=False,
    ),
)
CRITIC = SEATS[-1]


def reading_list(tree: Tree, count: int) -> list[Excerpt]:
    """Every seat's first choice comes before any second one, since the time may run out."""
    choices = zip(*(_choose(seat, tree, count) for seat in SEATS), strict=True)
    return list(dict.fromkeys(chain.from_iterable(choices)))


def _choose(seat: Perspective, tree: Tree, count: int) -> list[Excerpt]:
    """Return the excerpts that score highest for the seat, from as many files as possible."""

    def score_of(excerpt: Excerpt) -> float:
        path, signs = excerpt.path, sum(bool(re.search(seat.signs, line)) for line in excerpt.lines)
        score = (
            3 * bool(re.search(seat.files, path))
            + math.log1p(signs)
            + math.log1p(tree.changes.get(path, 0)) / 2
        )
        return (
            score - 10 * bool(_GENERATED.search(path)) - 2 * bool(_TESTS.search(path)) - path.count("/") / 4
        )

    taken: Counter[str] = Counter()
    ranked = []
    for score, excerpt in sorted(((score_of(x), x) for x in tree.excerpts), key=lambda pair: -pair[0]):
        ranked.append((score - 2 * taken[excerpt.path], excerpt))
        taken[excerpt.path] += 1
    return [excerpt for _, excerpt in sorted(ranked, key=lambda pair: -pair[0])[:count]]
