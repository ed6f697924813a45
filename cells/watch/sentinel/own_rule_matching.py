"""Matching a line against the owner's own rules, and building the flag. No I/O."""

import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cells.alerts.incident_keys import service_key, service_name
from cells.alerts.messages import Flag, Floor, changed
from cells.alerts.redaction import redact
from cells.text import span
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.flags import FlagDetails, flag_of
from cells.watch.sentinel.own_rule_config import OwnRule
from cells.watch.sentinel.re2_patterns import PatternSet, from_python
from cells.watch.sentinel.window_counts import Tallies, tally
from colony import seconds

# Keep IP addresses, and numbers inside names, which identify something. Mask other numbers and ids.
_ADDRESS = r"\d{1,3}(?:\.\d{1,3}){3}\b|(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|[0-9a-f:]{0,30}::[0-9a-f:]{1,30}"
_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]+|[0-9a-f]{8,64}\b"
_NUMBER = re.compile(rf"(?<![a-z\d])(?:({_ADDRESS})|{_ID}|\d+(?:[.,:TZhms+-]{{1,2}}\d+)*)", re.IGNORECASE)


class Match(NamedTuple):
    rule: OwnRule
    group: str
    """The text captured by the named groups."""
    times: int


class OwnRules:
    def __init__(self, rules: tuple[OwnRule, ...]) -> None:
        self.broken = [rule for rule in rules if rule.problem]
        self._rules = [rule for rule in rules if not rule.problem]
        self._patterns = PatternSet([from_python(rule.match) for rule in self._rules])

    def first(self, record: LogRecord, tallies: Tallies) -> Match | None:
        """Return the first rule that matches the line and has reached its count."""
        for index in self._patterns.matching(record.text):
            rule = self._rules[index]
            if rule.severity == "ignore" and not rule.unless:
                return Match(rule, "", 1)
            if (captured := rule.search(record.text)) is None:
                continue
            group = _group(record, captured)
            if rule.count == 1:
                return Match(rule, group, 1)
            name = service_key(record.host, f"{rule.name} {group}")
            if (count := tally(tallies, name, record.at, seconds(rule.within))) >= rule.count:
                del tallies[name]
                return Match(rule, group, count)
        return None

    def broken_rule_flags(self, source: str, record: LogRecord) -> Iterator[Flag]:
        for rule in self.broken:
            summary = f"{rule.problem}. Until then it is off"
            claim = FlagDetails("broken_rule", rule.name, "warning", summary, "alert")
            yield changed(flag_of(source, record, service_key("", f"(rule {rule.name})"), claim), quotes=[])


@lru_cache(maxsize=8)
def compiled(rules: tuple[OwnRule, ...]) -> OwnRules:
    return OwnRules(rules)


def flag_for(source: str, record: LogRecord, match: Match, key: str | None = None) -> Flag:
    """By default the flag has its own key, so that a recovery of the line's program cannot end it."""
    rule, group, count = match
    title = f"{group}: " if group else ""
    if rule.count > 1:
        title += f"{count:,} times within {span(seconds(rule.within))}: "
    message = redact(record.message)
    detail = group or ("" if rule.count > 1 else _short(f"{service_name(record.program)} {masked(message)}"))
    floor: Floor = "none" if rule.severity == "notice" else "alert"
    assert rule.severity != "ignore"
    summary, fact = f"{rule.name}: {title}{message[:160]}", f"{rule.name} {detail}".strip()
    claim = FlagDetails("rule", rule.name, rule.severity, summary, floor, fact=fact)
    key = key or service_key(record.host, f"(rule {f'{rule.name} {group}'.strip()})")
    return changed(flag_of(source, record, key, claim), count=count)


def masked(message: str) -> str:
    return " ".join(_NUMBER.sub(lambda found: found[1] or "#", message).split())


def _group(record: LogRecord, captured: dict[str, str]) -> str:
    # A group may capture a secret without the neighbouring name that would get it redacted.
    safe = redact(record.text) if captured else ""
    return _short(", ".join(f"{name}={text}" for name, text in sorted(captured.items()) if text in safe))


def _short(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:110]} {zlib.crc32(text.encode()):08x}"
