"""Score how a line relates to a failure: by a shared service, device, path, address, rare word or topic."""

import re
from collections import Counter
from typing import NamedTuple

from cells.watch.archive import topics
from cells.watch.reading.message_shapes import LEVEL_WORDS
from cells.watch.sentinel.flags import NO_SERVICE

_WORDS = re.compile(r"[a-z]{3,}").findall
_PATHS = re.compile(r"(?<![\w/.])(?<!pwd=)(?<!command=)(?:/[\w.@+-]+)+").findall
_IDENTIFIERS = re.compile(
    r"(?<![\w.])(?:\d{1,3}(?:\.\d{1,3}){3}|(?:[a-z0-9-]+\.){2,}[a-z]{2,}|(?:sd|vd|xvd)[a-z](?=\d*\b)|nvme\d+"
    r"|(?:md|dm-|ata|eth|en[ops]|wl[a-z]+|wg|tun|bond|br|tty[a-z]+)\d\w*|[0-9a-f]{2}:[0-9a-f]{2}\.\d)"
    r"|(?<=0000:)[0-9a-f]{2}:[0-9a-f]{2}\.\d"
).findall
_PORTS = re.compile(r"(?:port[ =:]+|(?:[a-z\]*:]|\.\d{1,3}|\s):)(\d{2,5})(?![\w:.]\w|\w)").findall
_PIDS = re.compile(r"(?:pid|process)[ =:]+(\d{3,7})\b").findall
_UNITS = re.compile(r"([a-z][\w-]*)(?:@[\w-]+)?\.service|process \d+ \(([\w.-]+)\)").findall
_SUFFIX = re.compile(r"(?<=...)(?:ing|ed|es|s|d|e)$")
_SYSTEM_FOLDER = re.compile(
    r"/(?:usr|var|etc|dev|run|proc|sys|s?bin|lib|opt|srv|home|mnt|tmp)(?:/(?:s?bin|lib|log|local))?"
)
_COMMON = frozenset(
    _WORDS(
        f"{LEVEL_WORDS} "
        "the and for from with not was has have are been this that will while after into out but can cannot "
        "could unable fail failed failure errors level msg log service server system systemd kernel user "
        "root process main file files code status result exit exited start started starting request time "
        "times seconds minutes hours like lines new too still any all its usr var etc bin sbin lib srv opt "
        "mnt run dev com org net example http https www pid uid died total used percent data done completed "
        "command pwd daemon logger component tcp connection device "
    )
)


class Terms(NamedTuple):
    lowered: str
    program: str
    words: dict[str, str]
    """By their stems."""
    things: set[str]


class Relatedness(NamedTuple):
    weight: float
    why: list[str]


def _stem(word: str) -> str:
    return _SUFFIX.sub("", word)[:7]


def _service_stem(name: str) -> str:
    return next((_stem(word) for word in _WORDS(name) if word not in _COMMON), "")


def terms_of(text: str, program: str = "") -> Terms:
    """`text` begins with the program, if there is one."""
    lowered = text.lower()
    program = program.lower() or (head if " " not in (head := lowered.partition(": ")[0]) else "")
    message = lowered.removeprefix(f"{program}: ")
    things = {
        *_IDENTIFIERS(message),
        *(f"port {x}" for x in _PORTS(message)),
        *(f"process {x}" for x in _PIDS(message)),
    }
    for path in _PATHS(message):
        parts = path.rstrip(".").split("/")
        folders = ("/".join(parts[:depth]) for depth in range(2, min(len(parts), 7) + 1))
        things.update(each for each in folders if not _SYSTEM_FOLDER.fullmatch(each))
    words = {_stem(word): word for word in _WORDS(message) if word not in _COMMON}
    return Terms(lowered, "" if program in NO_SERVICE else program, words, things)


class FailureMatcher:
    """Scores lines against one failure's text. `term_counts` is how many nearby lines have each term."""

    def __init__(self, terms: Terms, term_counts: Counter[str]) -> None:
        self._terms, self._term_counts = terms, term_counts
        self.topics = topics.topics_of(terms.lowered.removeprefix(f"{terms.program}: "))
        names = [terms.program, *(unit or process for unit, process in _UNITS(terms.lowered))]
        ports = [int(each[5:]) for each in terms.things if each.startswith("port ")]
        self._dependencies = {
            _stem(x): x for port in ports for x in topics.SERVICES_BY_PORT.get(port, "").split()
        }
        self._services = {stem: name for name in names if (stem := _service_stem(name))}

    def is_from(self, other: Terms) -> bool:
        return _service_stem(other.program) in self._services

    def is_about(self, other: Terms) -> bool:
        return any(stem in other.words for stem in self._services)

    def link(self, other: Terms) -> Relatedness:
        terms, weight, why = self._terms, 0.0, []
        if things := terms.things & other.things:
            thing = max(things, key=lambda each: (self._rarity(each), len(each), each))
            weight += 2.2 * self._rarity(thing)
            why.append(f"also names {thing}")
        program = _service_stem(other.program)
        if program in self._services:
            weight += 0.6
            why.append("same service")
        elif named := next((name for stem, name in self._services.items() if stem in other.words), None):
            weight += 1.6
            why.append(f"names {named}")
        elif program in terms.words:
            weight += 1.4
            why.append(f"the flag names {other.program}")
        elif needed := next(
            (x for stem, x in self._dependencies.items() if stem in (program, *other.words)), None
        ):
            weight += 1.4
            why.append(f"the flag names the port of {needed}")
        stems = (terms.words.keys() & other.words.keys()) - self._services.keys()
        if stems:
            weight += min(0.7 * sum(map(self._rarity, stems)), 0.7 if things else 1.6)
            rarest = max(sorted(stems), key=self._rarity)
            why += [] if why else [f'also says "{other.words[rarest]}"']
        found = [
            (x.weight + 0.6 * (n > 1), x.name)
            for x in self.topics
            if (n := topics.matches(x.causes, other.lowered))
        ]
        if found:
            weight += max(found)[0]
            why.append(f"concerns {max(found)[1]}")
        return Relatedness(weight, why)

    def _rarity(self, term: str) -> float:
        return 1 / (1 + max(self._term_counts[term] - 2, 0) / 4)
