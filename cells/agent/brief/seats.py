"""The four perspectives, and what each chooses to read. No I/O."""

import math
import re
from collections import Counter
from typing import NamedTuple

from cells.agent.brief.tree import Excerpt, Tree


class Seat(NamedTuple):
    name: str
    brief: str
    words: tuple[str, str]
    """Its answer for a problem, and for none."""
    files: str
    """A pattern of the paths that it turns to first."""
    signs: str
    """A pattern of what draws its eye."""
    bad: tuple[str, ...]
    good: tuple[str, ...]
    """Lines of each kind. The first three teach the seat, and its leaning is measured on the rest."""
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
        ("messy", "clean"),
        _CODE,
        r"^\s*(class|struct|interface|trait|impl|type|global|export|pub)\b",
        (
            "global counter, cache, mode",
            "if a: x = y = run(a, b, c, d, 1, 0, True, None)",
            "app.db.pool._conns[0]._state.dirty = 1",
            "from everything import *",
            "def do_all(a, b, c, d, e, f, g, h, flag2):",
            "setattr(sys.modules[m], n, globals()[n])",
        ),
        (
            "def area(width: float, height: float) -> float:",
            "return self.names.get(key)",
            "for (const item of items) {",
            "class Invoice(Document):",
            "if not entries:",
            "total = sum(line.price for line in lines)",
        ),
    ),
    Seat(
        "operator",
        "You run this software in production. You care for errors, limits, time-outs and safe settings.",
        ("fragile", "robust"),
        rf"{_CODE}|\.(toml|ya?ml|ini|conf|service)$|Dockerfile|Makefile",
        r"\b(except|catch|retry|timeout|sleep|open|connect|request|socket|exec|spawn|while)\b",
        (
            "except: pass",
            "while True: data += fetch(url)",
            "chmod -R 777 /srv",
            "sock.settimeout(None)",
            "catch (e) {}",
            "debug = true  # in production",
        ),
        (
            "reply = fetch(url, timeout=10)",
            "raise ValueError('n must be positive')",
            "for (const item of items) {",
            "with open(path) as file:",
            "if not entries:",
            "log.error('save failed: %s', error)",
        ),
    ),
    Seat(
        "newcomer",
        "You are new to this project. You care for plain names, true documents and an easy start.",
        ("confusing", "clear"),
        r"(?i)readme|contributing|\.(md|rst)$|(^|/)(main|cli|app|index)\.",
        r"(?i)\b(install|usage|example|main|run|start)\b",
        (
            "x=f(q,z2,0,0,1)  # ???",
            "TODO: explain. See the other thing.",
            "t = [a[i^1] for i in r if i&m>>k]",
            "do the usual with the stuff, as before",
            "tmp2 = g(tmp1)[3][7] * 86.4",
            "# XXX no idea why this works",
        ),
        (
            "To start the server, run `make serve`.",
            "total = sum(prices)",
            "for (const item of items) {",
            "The settings are in config.toml.",
            "if not entries:",
            "def send_invoice(customer):",
        ),
    ),
    Seat(
        "critic",
        "You are a critic. You look only for bugs and security holes, and you never praise.",
        ("risky", "safe"),
        _CODE,
        r"(?i)\b(todo|fixme|hack|eval|exec|system|shell|password|secret|pickle|unsafe|unwrap|select|md5)\b",
        (
            "db.execute('SELECT * FROM t WHERE n=' + name)",
            "os.system('rm -rf ' + path)",
            "strcpy(buffer, input);",
            "page.innerHTML = location.hash;",
            "exec(untrusted_code)",
            "admin = cookies['is_admin']",
        ),
        (
            "total = sum(prices)",
            "raise ValueError('n must be positive')",
            "for (const item of items) {",
            "return self.names.get(key)",
            "if not entries:",
            "def send_invoice(customer):",
        ),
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
