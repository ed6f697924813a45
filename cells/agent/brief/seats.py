"""The four perspectives, and what each chooses to read. No I/O."""

import math
import re
from collections import Counter
from typing import NamedTuple

from cells.agent.brief.tree import Excerpt, Tree


class Seat(NamedTuple):
    name: str
    brief: str
    question: str
    files: str
    """A pattern of the paths that it turns to first."""
    signs: str
    """A pattern of what draws its eye."""
    bad: str
    good: str
    """An example of each kind. The seat's leaning is measured on them."""
    may_praise: bool = True


_CODE = r"\.(py|rs|go|[jt]sx?|c|cc|cpp|h|java|kt|rb|php|cs|swift|sh|lua|exs?)$"
_MACHINE_MADE = re.compile(
    r"(^|/)(vendor|node_modules|third_party|dist)/|\.(lock|sum|svg|log|csv|map)$|-lock\.|\.min\.|LICENSE"
)
_TESTS = re.compile(r"(^|/)(tests?|spec)/|_test\.|\.(test|spec)\.")

SEATS = (
    Seat(
        "architect",
        "You are a software architect. You care for clear structure, small parts and little shared state.",
        "Is this well structured?",
        _CODE,
        r"^\s*(class|struct|interface|trait|impl|type|global|export|pub)\b",
        "global a, b, c\nif a:\n  if b:\n    if c: a = b = do_all(a, b, c, 1, 0)",
        "def area(width: float, height: float) -> float:\n    return width * height",
    ),
    Seat(
        "operator",
        "You run this software in production. You care for errors, limits, time-outs and safe settings.",
        "Is this safe to run unattended?",
        rf"{_CODE}|\.(toml|ya?ml|ini|conf|service)$|Dockerfile|Makefile",
        r"\b(except|catch|retry|timeout|sleep|open|connect|request|socket|exec|spawn|while)\b",
        "while True:\n    try: data += fetch(url)\n    except: pass",
        "reply = fetch(url, timeout=10)\nif not reply.ok:\n    log.error('fetch failed: %s', reply.status)",
    ),
    Seat(
        "newcomer",
        "You are new to this project. You care for plain names, true documents and an easy start.",
        "Is this easy to understand?",
        r"(?i)readme|contributing|\.(md|rst)$|(^|/)(main|cli|app|index)\.",
        r"(?i)\b(install|usage|example|main|run|start)\b",
        "x=f(q,z2,0,0,1)  # ???\nTODO: explain. See the other thing.",
        "To start the server, run `make serve`. It listens on port 8000.",
    ),
    Seat(
        "critic",
        "You are a critic. You look only for bugs and security holes, and you never praise.",
        "Is this free of bugs and security holes?",
        _CODE,
        r"(?i)\b(todo|fixme|hack|eval|exec|system|shell|password|secret|pickle|unsafe|unwrap|select|md5)\b",
        "db.execute('SELECT * FROM users WHERE name=' + name)\nos.system('rm -rf ' + path)",
        "db.execute('SELECT * FROM users WHERE name=?', [name])",
        may_praise=False,
    ),
)


def choose(seat: Seat, tree: Tree, count: int) -> list[Excerpt]:
    """Take the excerpts that draw the seat most, from as many files as it can."""

    def draw(excerpt: Excerpt) -> float:
        path, signs = excerpt.path, sum(bool(re.search(seat.signs, line)) for line in excerpt.lines)
        worth = (
            3 * bool(re.search(seat.files, path))
            + math.log1p(signs)
            + math.log1p(tree.changes.get(path, 0)) / 2
        )
        return (
            worth
            - 10 * bool(_MACHINE_MADE.search(path))
            - 2 * bool(_TESTS.search(path))
            - path.count("/") / 4
        )

    taken: Counter[str] = Counter()
    ranked = []
    for worth, excerpt in sorted(((draw(x), x) for x in tree.excerpts), key=lambda pair: -pair[0]):
        ranked.append((worth - 2 * taken[excerpt.path], excerpt))
        taken[excerpt.path] += 1
    return [excerpt for _, excerpt in sorted(ranked, key=lambda pair: -pair[0])[:count]]
