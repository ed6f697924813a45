"""Rank the anomalies before a failure by how well each would explain it.

Weights are log-odds.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import structs

from cells.alerts.messages import Observation
from cells.text import span
from cells.watch.archive import topics
from cells.watch.archive.anomalies import BURST
from cells.watch.archive.messages import Suspect
from cells.watch.archive.relatedness import FailureMatcher, Terms, terms_of
from cells.watch.archive.rows import MAX_TEXT
from cells.watch.reading.message_shapes import Level
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.noise import is_noise

MAX_SUSPECTS = 6
LEAST_SCORE = -4.5
SAME_MOMENT = 5.0
_CHANGE, _FAULT, _TROUBLE, _HARMLESS, _LAST_ERROR = 1.2, 1.1, 0.2, -2.0, 2.0
_AFTER_ONSET, _SAME_EVENT, _UNTROUBLED = -2.5, -1.2, -2.5
_NOISE, _SAME_EVENT_AT_MOST, _HARMLESS_AT_LEAST = -0.4, -1.6, -2.0
_MANY_KINDS = 12
_STRONG_LINK = 1.7
_SYSTEMD_STATUS = re.compile(
    r"systemd: (?:start(?:ed|ing) |failed to start |\S+: (?:(?:main|control) process exited"
    r"|failed with|scheduled restart|consumed|start request repeated|deactivated|service hold-off"
    r"|triggering))"
).match
_ENDED_BY = re.compile(r"killed process|segfault|general protection").search


class SuspectContext(NamedTuple):
    """A flag, as the ranking sees it."""

    terms: Terms
    onset: float
    """When the first of its run came."""
    is_trouble: bool
    is_exit: bool
    """The flag reports that a service ended, in the words of the program that noticed it."""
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
    """It is a gauge or a number in a line, so its words name a resource and describe no event."""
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


def rank(context: SuspectContext, candidates: list[Candidate]) -> list[Suspect]:
    term_counts = Counter[str]()
    for terms in {each.kind: each.terms for each in candidates}.values():
        term_counts.update((*terms.words, *terms.things))
    failure = FailureMatcher(context.terms, term_counts)
    candidates = [each for each in candidates if not _is_part_of(context, failure, each)]
    # Among many new lines, as at a boot, any one is less likely to matter.
    dilution = math.log(max(len({each.kind for each in candidates if each.weight > -4}) / _MANY_KINDS, 1)) / 2
    for each in candidates:
        each.link, each.why = failure.link(each.terms)
        each.score = (
            each.weight
            + each.link
            + _content_weight(each)
            + _timing_weight(context, failure, each)
            - dilution
        )
    best = sorted(candidates, key=lambda each: -each.score)[:40]
    for symptom in [each for each in best if _is_symptom(context, failure, each)][:3]:
        _credit_causes_of(symptom, FailureMatcher(symptom.terms, term_counts), best)
    for each in best:
        if _is_same_event(context, failure, each):
            # It describes the failure itself, so it should rank below the failure's cause.
            is_its_end = context.is_exit and failure.is_about(each.terms) and _ENDED_BY(each.terms.lowered)
            most = 0.0 if is_its_end else _SAME_EVENT_AT_MOST
            each.score = min(each.score, most + 0.1 * each.score)
    best = [each for each in best if each.score >= _HARMLESS_AT_LEAST or _content_weight(each) != _HARMLESS]
    suspects = _diverse(sorted(best, key=lambda each: -each.score), context.onset)
    if context.is_trouble or not suspects:
        return suspects
    penalty = min(_UNTROUBLED, -0.5 - suspects[0].score)
    return [Suspect(each.observation, round(each.score + penalty, 2)) for each in suspects]


def _is_part_of(context: SuspectContext, failure: FailureMatcher, each: Candidate) -> bool:
    if _SYSTEMD_STATUS(each.terms.lowered) and failure.is_about(each.terms):
        return each.began >= context.onset - 60 or not each.is_troubled
    return not context.is_exit and (each.observation.source, each.observation.line) in context.quoted


def _is_same_event(context: SuspectContext, failure: FailureMatcher, each: Candidate) -> bool:
    """If the flag says what went wrong, the lines that were written with it are of the same event."""
    if context.onset - each.began > SAME_MOMENT or _is_last_error(context, failure, each):
        return False
    is_a_change = topics.matches(topics.CHANGE, each.terms.lowered) and each.level < Level.WARNING
    if is_a_change and each.began <= context.onset and not failure.is_from(each.terms):
        return False  # Someone else's command can break a thing at once.
    return bool(failure.topics or not context.is_exit)


def _is_last_error(context: SuspectContext, failure: FailureMatcher, each: Candidate) -> bool:
    is_near = -SAME_MOMENT <= context.onset - each.until <= 30
    return context.is_exit and is_near and failure.is_from(each.terms) and each.is_troubled


def _is_symptom(context: SuspectContext, failure: FailureMatcher, each: Candidate) -> bool:
    is_linked = each.link >= _STRONG_LINK and context.onset - each.until <= 1800 and each.is_troubled
    return is_linked or _is_last_error(context, failure, each)


def _content_weight(each: Candidate) -> float:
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


def _record(terms: Terms) -> LogRecord:
    message = terms.lowered.removeprefix(f"{terms.program}: ")
    return LogRecord(0, 0.0, "", terms.program, "", 6, message, terms.lowered)


def _timing_weight(context: SuspectContext, failure: FailureMatcher, each: Candidate) -> float:
    if each.began > context.onset + SAME_MOMENT:
        return _AFTER_ONSET
    if _is_same_event(context, failure, each):
        return _SAME_EVENT
    nearness = 0.5 - 0.45 * math.log1p(max(context.onset - each.until, 0) / 900)
    return nearness + _LAST_ERROR * _is_last_error(context, failure, each)


def _credit_causes_of(symptom: Candidate, failure: FailureMatcher, candidates: list[Candidate]) -> None:
    """Credit a symptom's cause as a cause of the failure, such as a full disk before a last error."""
    for each in candidates:
        if each.began < symptom.began - SAME_MOMENT and each.template != symptom.template:
            weight, why = failure.link(each.terms)
            if weight >= _STRONG_LINK and (gain := 0.7 * weight - 0.5 * each.link) > 0:
                each.score, each.link = each.score + gain, each.link + 2 * gain
                each.why = each.why or [reason for reason in why if reason.startswith("concerns")]


def _diverse(ranked: list[Candidate], onset: float) -> list[Suspect]:
    """Keep at most one line per kind, and two per template or per program at one moment."""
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
