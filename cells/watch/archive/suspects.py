"""Ranking what was unusual before a failure by how well it would explain it.

Weights are logarithms of odds.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import structs

from cells.alerts.messages import Observation
from cells.watch.archive import topics
from cells.watch.archive.links import Failure, Terms, terms_of
from cells.watch.archive.messages import Suspect
from cells.watch.archive.oddities import BURST
from cells.watch.archive.rows import MAX_TEXT
from cells.watch.reading.records import Record
from cells.watch.reading.shapes import Level
from cells.watch.sentinel.noise import is_noise
from cells.words import span

MAX_SUSPECTS = 6
LEAST_SCORE = -4.5
SAME_MOMENT = 5.0
_CHANGE, _FAULT, _TROUBLE, _HARMLESS, _LAST_WORDS = 1.2, 1.1, 0.2, -2.0, 2.0
_AFTER_ONSET, _SAME_EVENT, _UNTROUBLED = -2.5, -1.2, -2.5
_NOISE, _SAME_EVENT_AT_MOST, _HARMLESS_AT_LEAST = -0.4, -1.6, -2.0
_CROWD = 12
_STRONG_LINK = 1.7
_BOOKKEEPING = re.compile(
    r"systemd: (?:start(?:ed|ing) |failed to start |\S+: (?:(?:main|control) process exited"
    r"|failed with|scheduled restart|consumed|start request repeated|deactivated|service hold-off"
    r"|triggering))"
).match
_ENDED_BY = re.compile(r"killed process|segfault|general protection").search


class Case(NamedTuple):
    """A flag, as the ranking sees it."""

    terms: Terms
    onset: float
    """When the first of its run came."""
    is_trouble: bool
    is_exit: bool
    """It tells that a service ended, in the words of whatever saw that."""
    quoted: frozenset[tuple[str, int]]
    """The source and the number of each line that it quotes."""


@dataclass
class Candidate:
    observation: Observation
    """Its note says what is unusual about it."""
    weight: float
    kind: str
    template: str
    level: int
    began: float
    until: float
    """The time by which its nearness to the failure is judged."""
    is_amount: bool = False
    """It is a gauge or a number in a line, so its words name a resource and tell of no event."""
    terms: Terms = field(init=False)
    link: float = 0.0
    why: list[str] = field(default_factory=list)
    score: float = 0.0

    def __post_init__(self) -> None:
        each = self.observation
        self.terms = terms_of(each.text if each.line else f"{each.source.partition(':')[0]} {each.text}")

    @property
    def is_troubled(self) -> bool:
        return self.level >= Level.WARNING or topics.matches(topics.FAULT, self.terms.lowered) > 0


def rank(case: Case, candidates: list[Candidate]) -> list[Suspect]:
    spread = Counter[str]()
    for terms in {each.kind: each.terms for each in candidates}.values():
        spread.update((*terms.words, *terms.things))
    failure = Failure(case.terms, spread)
    candidates = [each for each in candidates if not _is_part_of(case, failure, each)]
    # Among many new lines, as at a boot, any one is less likely to matter.
    crowd = math.log(max(len({each.kind for each in candidates if each.weight > -4}) / _CROWD, 1)) / 2
    for each in candidates:
        each.link, each.why = failure.link(each.terms)
        each.score = each.weight + each.link + _nature(each) + _timing(case, failure, each) - crowd
    best = sorted(candidates, key=lambda each: -each.score)[:40]
    for sign in [each for each in best if _is_sign(case, failure, each)][:3]:
        _credit_causes_of(sign, Failure(sign.terms, spread), best)
    for each in best:
        if _says_it_again(case, failure, each):
            # It shows how the failure went, and should give way to what brought it about.
            is_its_end = case.is_exit and failure.is_about(each.terms) and _ENDED_BY(each.terms.lowered)
            most = 0.0 if is_its_end else _SAME_EVENT_AT_MOST
            each.score = min(each.score, most + 0.1 * each.score)
    best = [each for each in best if each.score >= _HARMLESS_AT_LEAST or _nature(each) != _HARMLESS]
    suspects = _varied(sorted(best, key=lambda each: -each.score), case.onset)
    if case.is_trouble or not suspects:
        return suspects
    doubt = min(_UNTROUBLED, -0.5 - suspects[0].score)
    return [Suspect(each.observation, round(each.score + doubt, 2)) for each in suspects]


def _is_part_of(case: Case, failure: Failure, each: Candidate) -> bool:
    if _BOOKKEEPING(each.terms.lowered) and failure.is_about(each.terms):
        return each.began >= case.onset - 60 or not each.is_troubled
    return not case.is_exit and (each.observation.source, each.observation.line) in case.quoted


def _says_it_again(case: Case, failure: Failure, each: Candidate) -> bool:
    """If the flag says what went wrong, the lines that were written with it are of the same event."""
    if case.onset - each.began > SAME_MOMENT or _is_last_word(case, failure, each):
        return False
    is_a_change = topics.matches(topics.CHANGE, each.terms.lowered) and each.level < Level.WARNING
    if is_a_change and each.began <= case.onset and not failure.is_from(each.terms):
        return False  # Someone else's command can break a thing at once.
    return bool(failure.topics or not case.is_exit)


def _is_last_word(case: Case, failure: Failure, each: Candidate) -> bool:
    is_near = -SAME_MOMENT <= case.onset - each.until <= 30
    return case.is_exit and is_near and failure.is_from(each.terms) and each.is_troubled


def _is_sign(case: Case, failure: Failure, each: Candidate) -> bool:
    is_linked = each.link >= _STRONG_LINK and case.onset - each.until <= 1800 and each.is_troubled
    return is_linked or _is_last_word(case, failure, each)


def _nature(each: Candidate) -> float:
    text = each.terms.lowered
    if each.is_amount:
        return 0.0
    if topics.matches(topics.HARMLESS, text):
        return _HARMLESS
    if each.weight < BURST - 0.5 and is_noise(_record(each.terms)):
        return _NOISE
    if topics.matches(topics.FAULT, text):
        return _FAULT
    if each.level >= Level.WARNING:
        return _TROUBLE
    is_a_units_name = text.startswith(("systemd: start", "systemd: finished"))
    return _CHANGE if topics.matches(topics.CHANGE, text) and not is_a_units_name else 0.0


def _record(terms: Terms) -> Record:
    message = terms.lowered.removeprefix(f"{terms.program}: ")
    return Record(0, 0.0, "", terms.program, "", 6, message, terms.lowered)


def _timing(case: Case, failure: Failure, each: Candidate) -> float:
    if each.began > case.onset + SAME_MOMENT:
        return _AFTER_ONSET
    if _says_it_again(case, failure, each):
        return _SAME_EVENT
    nearness = 0.5 - 0.45 * math.log1p(max(case.onset - each.until, 0) / 900)
    return nearness + _LAST_WORDS * _is_last_word(case, failure, each)


def _credit_causes_of(sign: Candidate, failure: Failure, candidates: list[Candidate]) -> None:
    """What explains a sign of the failure explains the failure, as a full disk does a last error."""
    for each in candidates:
        if each.began < sign.began - SAME_MOMENT and each.template != sign.template:
            weight, why = failure.link(each.terms)
            if weight >= _STRONG_LINK and (gain := 0.7 * weight - 0.5 * each.link) > 0:
                each.score, each.link = each.score + gain, each.link + 2 * gain
                each.why = each.why or [reason for reason in why if reason.startswith("concerns")]


def _varied(ranked: list[Candidate], onset: float) -> list[Suspect]:
    """Take one line of a kind, and two of a template or of one program's moment."""
    taken, suspects = Counter[object](), list[Suspect]()
    for each in ranked:
        seen = each.observation
        moment = seen.source, seen.text.partition(": ")[0], each.began // SAME_MOMENT
        if each.score < LEAST_SCORE or taken[each.kind] or taken[each.template] >= 2 or taken[moment] >= 2:
            continue
        taken.update({each.kind, each.template, moment})
        before = onset - seen.at
        when = (
            f"{span(before)} before"
            if before >= 1
            else "at that moment"
            if before > -SAME_MOMENT
            else "later"
        )
        note = "; ".join([seen.note, *([] if each.is_amount else [when]), *each.why])
        suspects.append(Suspect(structs.replace(seen, note=note[:MAX_TEXT]), round(each.score, 2)))
    return suspects[:MAX_SUSPECTS]
