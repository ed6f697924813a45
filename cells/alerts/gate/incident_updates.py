"""Applies a flag, a finding or a recovery to an incident, and decides whether that is news. No I/O."""

from collections.abc import Callable

from cells.alerts.gate.facts import HOUR, STALE_AFTER, Fact
from cells.alerts.gate.incidents import FAILURES_TO_FLAP, STEADY_SECONDS, Incident
from cells.alerts.messages import RANK, Finding, Flag, Recovered, changed, weight

MAX_FACTS = 50
_MAX_LOG_LAG = 600.0
"""How much later than the first log a second log may report the same event."""


def belongs_to(incident: Incident, flag: Flag, now: float) -> bool:
    """Whether the flag belongs to this incident. If not, it starts a new one."""
    if incident.closed:
        return False
    owed = incident.news or (incident.told and incident.recovered)
    return bool(owed) or not flag.count or not all(incident.is_past(fact, now) for fact in incident.facts)


def is_late_copy(incident: Incident, flag: Flag, now: float) -> bool:
    """Whether a second log reports something that the first has already reported as ended."""
    fact = incident.fact_of(flag)
    just_ended = (
        incident.recovered and not incident.recovered.probed and now - incident.changed_at < _MAX_LOG_LAG
    )
    return bool(just_ended and incident.recovered and fact and flag.line and flag.at < incident.recovered.at)


def inherit_history(incident: Incident, before: Incident, now: float) -> None:
    """Carry over the flapping count and the last recovery from the previous incident with the same key."""
    incident.follows = before.number
    if before.said_over_at is not None and now - before.said_over_at < STALE_AFTER["warning"]:
        incident.said_over_at = before.said_over_at
    if before.recovered and now - before.changed_at < STEADY_SECONDS:
        incident.failures, incident.changed_at = min(before.failures, FAILURES_TO_FLAP - 1), before.changed_at
        incident.failed_as = before.failed_as
    for fact in before.facts:
        fact.recurred = False


def add_flag(incident: Incident, flag: Flag, now: float, *, ignored: bool = False) -> None:
    was_open = _has_trouble(incident, now)
    fact = incident.fact_of(flag) or _new_fact(incident, flag, now)
    if flag.count and incident.is_past(fact, now):
        fact.known, fact.ended, fact.first, fact.count = None, True, now, 0
    fact.add(flag, now)
    fact.ignored = ignored
    incident.flags, incident.last = incident.flags + flag.count, now
    if flag.count:
        incident.note(now, f"flagged as {flag.kind}: {flag.summary}")
    if flag.floor == "alert":
        _decide_if_news(incident, fact, was_open, now, recurs=flag.count > 0)
    else:
        incident.unreported += flag.count
        fact.unsaid |= flag.count > 0 and not fact.alerts
        if not any(each.alerts for each in incident.facts):
            incident.recovered = None
        elif incident.recovered:
            fact.end(now)  # A line about the restart must not undo the recovery.
    _choose_flag(incident, now)


def add_finding(incident: Incident, finding: Finding, now: float) -> None:
    incident.note(now, f"the council: {finding.outcome} ({finding.reason})")
    fact = incident.fact_of(finding.flag)
    if fact and finding.flag.floor != "alert":
        if finding.reopened:
            incident.cleared = 0
        if finding.outcome == "nothing_wrong" and finding.flag.floor == "none":
            incident.cleared += finding.flags
        elif finding.outcome == "candidate" and not (fact.ended or incident.closed):
            was_open = _has_trouble(incident, now)
            fact.alerts = True
            if fact.flag.floor != "alert":
                fact.flag = finding.flag
            _decide_if_news(incident, fact, was_open, now, recurs=True)
            _choose_flag(incident, now)
    if incident.finding is None or (fact and fact.is_about(incident.flag)) or _reopens(incident, finding):
        last = incident.finding
        earlier = last.investigation if last and last.is_about(finding.flag) else None
        incident.finding = finding if finding.investigation else changed(finding, investigation=earlier)


def add_recovery(incident: Incident, recovery: Recovered, now: float) -> None:
    """The incident is over when no lasting fact is left. Its event facts then end too."""
    ending = [fact for fact in incident.facts if not fact.ended and recovery.ends(fact.flag)]
    for fact in ending:
        fact.end(now)
    if incident.recovered or not ending:
        return
    if any(fact.is_open and fact.flag.lasting for fact in incident.facts):
        incident.note(now, f"over in part: {recovery.summary}")
        incident.unreported += any(fact.known and fact.flag.lasting for fact in ending)
        _choose_flag(incident, now)
        return
    for fact in incident.facts:
        if not fact.ended:
            fact.end(now)
    if now - incident.changed_at >= STEADY_SECONDS:
        incident.failures = 1
    incident.recovered, incident.changed_at = recovery, now
    incident.note(now, f"over: {recovery.summary}")
    incident.closed = not (
        incident.news or incident.needs_digest or (incident.told and not (incident.drill or incident.ignored))
    )


def apply_ignore_rules(incident: Incident, is_noise: Callable[[Flag], bool], now: float) -> bool:
    """Apply a change of the ignore rules, and return whether it affects this incident."""
    touched = [fact for fact in incident.facts if fact.ignored != is_noise(fact.flag)]
    for fact in touched:
        fact.ignored, fact.news = not fact.ignored, False
        if fact.is_open and fact.flag.lasting:
            _decide_if_news(incident, fact, True, now, recurs=False)
        elif not fact.flag.lasting:
            fact.known, fact.recurred = None, False
        incident.note(now, f"{'ignored' if fact.ignored else 'no longer ignored'}: {fact.flag.summary}")
    if touched:
        incident.unreported *= not incident.ignored
        _choose_flag(incident, now)
    return bool(touched)


def _reopens(incident: Incident, finding: Finding) -> bool:
    return finding.reopened and not any(fact.alerts for fact in incident.facts)


def _has_trouble(incident: Incident, now: float) -> bool:
    return not incident.recovered and incident.is_open(now)


def _new_fact(incident: Incident, flag: Flag, now: float) -> Fact:
    if len(incident.facts) >= MAX_FACTS:
        least = min(incident.facts, key=_eviction_rank)
        incident.unlisted += least.alerts and (least.news or least.unsaid)
        incident.facts.remove(least)
    incident.facts.append(Fact(flag, now, now))
    return incident.facts[-1]


def _decide_if_news(incident: Incident, fact: Fact, was_open: bool, now: float, *, recurs: bool) -> None:
    """Decide whether a fact that is worth a push is news."""
    if fact.ignored:
        return
    incident.recovered, begins_to_flap = None, False
    if not was_open and not fact.flag.ended:
        again = now - incident.changed_at < STEADY_SECONDS and incident.failed_as == fact.flag.fact_name
        incident.failures, incident.failed_as = incident.failures + 1 if again else 1, fact.flag.fact_name
        incident.changed_at, begins_to_flap = now, incident.failures == FAILURES_TO_FLAP
    # A log and a check may both report the same fact.
    alike = [x for x in incident.facts if x.is_open and x.flag.fact_name == fact.flag.fact_name]
    known = max((x.known for x in alike if not incident.is_past(x, now)), key=RANK.__getitem__, default=None)
    if begins_to_flap and not incident.acked:
        _make_news(incident, fact, now)
    elif RANK[fact.level] <= RANK[known]:
        fact.known = known
        _handle_repeat(incident, fact, now, recurs)
    elif fact.level == "warning" and any(_just_told_critical(x, now) for x in incident.facts):
        fact.unsaid = True
        incident.note(now, "left to the digest, because it is lesser news of a critical incident")
    else:
        incident.acked = False
        _make_news(incident, fact, now)


def _handle_repeat(incident: Incident, fact: Fact, now: float, recurs: bool) -> None:
    if not recurs or fact.news:
        return
    # A repeat within an hour of the push counts as part of the same event.
    fact.recurred |= now - incident.told_at > HOUR and not (incident.acked or fact.flag.lasting)
    if fact.recurred and fact.level == "critical" and now >= incident.told_at + incident.remind_after:
        _make_news(incident, fact, now)
    else:
        incident.note(now, "counted, and not sent again now, because it is no news")


def _make_news(incident: Incident, fact: Fact, now: float) -> None:
    incident.asked_at = incident.asked_at if incident.news else now
    fact.news = True


def _choose_flag(incident: Incident, now: float) -> None:
    def rank(x: Fact) -> tuple[object, ...]:
        live = not (x.ended or x.ignored or incident.is_past(x, now))
        return live and x.alerts, x.alerts and bool(incident.recovered), live, weight(x.flag), x.last

    incident.flag = max(reversed(incident.facts), key=rank).flag


def _eviction_rank(fact: Fact) -> tuple[object, ...]:
    return fact.is_open and fact.flag.lasting, fact.news, fact.alerts and fact.unsaid, weight(fact.flag)


def _just_told_critical(fact: Fact, now: float) -> bool:
    return fact.is_open and fact.known == fact.level == "critical" and now - fact.last < HOUR
