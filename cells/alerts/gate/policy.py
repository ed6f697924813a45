"""The gate's rules for when to send: caps, quiet hours, mutes, merging and reminders. No I/O.

The gate may merge news and hold a warning. It drops nothing, and holds a critical alert only to merge it,
or for a mute. Each kind of push has its own rate limit, so that no kind can crowd out another:

| Kind | Carries | Rate limit |
|---|---|---|
| critical | A new critical fact | At once up to `critical_cap` a day, and then every `MERGE` seconds |
| warning | A new non-critical fact | After `settle`, up to `daily_cap` a day |
| cap | What the cap holds when it is first reached | Once a day |
| correction | A non-critical fact after a RECOVERED, or a critical one that is long over | `_BURST` an hour |
| recovered | The end of an incident that was sent | `_BURST` an hour |
| reminder | What lasts or recurs | At doubling intervals, and `_REMINDERS_APART` at least |
"""

from collections.abc import Iterable
from datetime import time, tzinfo
from typing import Literal

from msgspec import Struct

from cells.alerts.gate.facts import DAY, HOUR, STALE_AFTER, Fact
from cells.alerts.gate.incidents import STEADY_SECONDS, Incident
from cells.alerts.gate.mute_patterns import matches
from cells.alerts.gate.quiet_hours import end_of_quiet

MERGE = 240.0
FOLLOW_UP = 60.0
"""News this soon after a push is probably related, and is merged into one more push."""
_BURST, _GAP_AFTER_BURST = 5, 900.0
_REMINDERS_APART = 2 * HOUR
_STAYS_DOWN = 1800.0

PushKind = Literal["critical", "warning", "cap", "correction", "recovered", "reminder"]


class Policy(Struct, frozen=True):
    daily_cap: int
    critical_cap: int
    settle: float
    digest_at: time
    quiet_hours: tuple[time, time] | None = None
    zone: tzinfo | None = None


class PushHistory(Struct):
    """When pushes went out in the last day, and what the operator has muted until when."""

    ordinary: list[float] = []
    """Those that count against `daily_cap`."""
    critical: list[float] = []
    mutes: dict[str, float] = {}
    others: dict[PushKind, list[float]] = {}

    def record(self, kind: PushKind, critical: bool, now: float) -> None:
        if kind == "critical":
            self.critical.append(now)
        if kind == "warning" or (kind == "reminder" and not critical):
            self.ordinary.append(now)
        if kind not in ("critical", "warning"):
            self.others.setdefault(kind, []).append(now)

    def forget(self, now: float) -> None:
        for times in self.ordinary, self.critical, *self.others.values():
            times[:] = [min(at, now) for at in times if at > now - DAY]
        self.mutes = {pattern: until for pattern, until in self.mutes.items() if until > now}

    def muted_until(self, incident: Incident, facts: Iterable[Fact]) -> float:
        """Return when the first of these facts is no longer muted."""

        def until(fact: Fact) -> float:
            mutes = self.mutes.items()
            return max(
                (at for pattern, at in mutes if matches(pattern, fact.flag, incident.number)), default=0
            )

        return min(map(until, facts), default=0.0)


class SendPush(Struct, frozen=True):
    kind: PushKind


class HoldPush(Struct, frozen=True):
    until: float
    reason: str = ""
    """Empty if nothing is held back, and it is only too early for a reminder."""


class Defer(Struct, frozen=True):
    """Leave these facts to the digest."""

    facts: list[Fact]
    reason: str


GateDecision = SendPush | HoldPush | Defer


def decide(policy: Policy, history: PushHistory, incident: Incident, now: float) -> GateDecision | None:
    """Return what to do next about an incident, or None if nothing is due until a new flag or a command."""
    if incident.closed or incident.ignored:
        return None
    rulings = [rule(policy, history, incident, now) for rule in (_news, _recovery, _stays_down, _reminder)]
    holds = [each for each in rulings if isinstance(each, HoldPush)]
    acts = (each for each in rulings if isinstance(each, SendPush | Defer))
    return next(acts, None) or min(holds, key=lambda hold: hold.until, default=None)


def may_remind_early(history: PushHistory, incident: Incident, now: float) -> bool:
    """Whether to join a reminder that goes out anyway, so that open incidents come to share one."""
    facts = _worth_a_reminder(incident, now)
    halfway = now >= incident.told_at + incident.remind_after / 2
    return bool(facts) and halfway and not incident.news and history.muted_until(incident, facts) <= now


def room_for_warnings(policy: Policy, history: PushHistory) -> float:
    """The cap holds for any 24 hours, not only from midnight to midnight."""
    return _next_free_slot(history.ordinary, policy.daily_cap, DAY)


def after_quiet_hours(policy: Policy, at: float) -> float:
    return end_of_quiet(policy.quiet_hours, policy.zone, at) if policy.quiet_hours else at


def _news(policy: Policy, history: PushHistory, incident: Incident, now: float) -> GateDecision | None:
    if not incident.news:
        return None
    news = [fact for fact in incident.news if history.muted_until(incident, [fact]) <= now]
    over = all(fact.ended for fact in news or incident.news) and not incident.is_flapping(now)
    if not news:
        muted = HoldPush(history.muted_until(incident, incident.news), "it is muted")
        return Defer(incident.news, "it began and ended while it was muted") if over else muted
    critical = [fact for fact in news if fact.level == "critical"]
    if any(not fact.flag.ended for fact in critical):
        ruling = _critical(policy, history, incident, now)
    elif over and not critical:
        ruling = Defer(news, "it was over before it was sent")
    else:
        corrects = incident.said_over_at or (incident.told and incident.is_flapping(now))
        ruling = _warning(policy, history, incident, now, capped=not (critical or corrects))
    if not isinstance(ruling, HoldPush):
        return ruling
    # Decide again sooner if another fact's mute ends, or the flapping does.
    changes = [history.muted_until(incident, [fact]) for fact in incident.news if fact not in news]
    changes += (
        [incident.changed_at + STEADY_SECONDS] if incident.recovered and incident.is_flapping(now) else []
    )
    return HoldPush(min([ruling.until, *changes]), ruling.reason)


def _critical(policy: Policy, history: PushHistory, incident: Incident, now: float) -> GateDecision:
    capped = f"more than {policy.critical_cap} critical alerts a day are merged"
    return _send_unless_held(
        "critical",
        now,
        HoldPush(_rate_limited_until(history.critical, policy.critical_cap, DAY, MERGE), capped),
        HoldPush(incident.told_at + FOLLOW_UP if incident.told == "critical" else 0, "it was sent just now"),
    )


def _warning(
    policy: Policy, history: PushHistory, incident: Incident, now: float, *, capped: bool
) -> GateDecision:
    settled = incident.asked_at + (0 if incident.is_flapping(now) else policy.settle)
    holds = [HoldPush(settled, "the gate waits to see whether it lasts"), _hold_for_quiet_hours(policy, now)]
    if not capped:
        return _send_unless_held("correction", now, *holds, _hold_for_merging(policy, history, "correction"))
    gathered = history.ordinary[-1] + min(FOLLOW_UP, policy.settle) if history.ordinary else 0
    holds.append(HoldPush(gathered, "warnings that come close together are merged"))
    if (room := room_for_warnings(policy, history)) <= now:
        return _send_unless_held("warning", now, *holds)
    if not history.others.get("cap"):
        return _send_unless_held("cap", now, *holds)
    return _send_unless_held(
        "warning", now, *holds, HoldPush(room, f"the cap of {policy.daily_cap} warnings a day is reached")
    )


def _recovery(policy: Policy, history: PushHistory, incident: Incident, now: float) -> GateDecision | None:
    if not (incident.recovered and incident.told) or incident.news:
        return None
    wait = max(policy.settle, STEADY_SECONDS * incident.is_flapping(now))
    # If the alert was sent during these quiet hours, send its recovery during them too.
    woken = after_quiet_hours(policy, incident.told_at) > now
    return _send_unless_held(
        "recovered",
        now,
        HoldPush(history.muted_until(incident, (x for x in incident.facts if x.alerts)), "it is muted"),
        HoldPush(incident.changed_at + wait, "the gate waits to see whether the recovery lasts"),
        HoldPush(0) if woken else _hold_for_quiet_hours(policy, now),
        _hold_for_merging(policy, history, "recovered"),
    )


def _stays_down(policy: Policy, history: PushHistory, incident: Incident, now: float) -> GateDecision | None:
    """Send one more push if a flapping service stays down, since "flapping" is then no longer true."""
    facts = [fact for fact in incident.facts if fact.is_open and fact.flag.lasting]
    if (
        not (facts and incident.is_flapping(now))
        or incident.said_stays_down
        or incident.acked
        or incident.news
    ):
        return None
    if (due := max(incident.changed_at + _STAYS_DOWN, history.muted_until(incident, facts))) > now:
        return HoldPush(due)
    if incident.severity == "critical":
        return _critical(policy, history, incident, now)
    return _warning(policy, history, incident, now, capped=False)


def _reminder(policy: Policy, history: PushHistory, incident: Incident, now: float) -> GateDecision | None:
    if not (facts := _worth_a_reminder(incident, now)):
        past = [x for x in incident.facts if x.recurred and not x.news and incident.is_past(x, now)]
        return Defer(past, "it recurred, and then stopped") if past else None
    last = history.others.get("reminder", [])[-1:]
    due = max(
        incident.told_at + incident.remind_after,
        incident.asked_at + policy.settle if incident.news else 0,
        history.muted_until(incident, facts),
        *(at + _REMINDERS_APART for at in last),
        room_for_warnings(policy, history) if incident.severity == "warning" else 0,
    )
    if (due := after_quiet_hours(policy, max(due, now))) <= now:
        return SendPush("reminder")
    if not any(fact.flag.lasting for fact in facts):
        due = min(due, max(fact.last + STALE_AFTER[fact.level] for fact in facts) + 1)
    return HoldPush(due)


def _worth_a_reminder(incident: Incident, now: float) -> list[Fact]:
    if incident.acked or incident.drill or not incident.told:
        return []
    facts = (x for x in incident.facts if x.is_open and not x.news and not incident.is_past(x, now))
    return [fact for fact in facts if fact.flag.lasting or fact.recurred]


def _send_unless_held(kind: PushKind, now: float, *holds: HoldPush) -> SendPush | HoldPush:
    return next((hold for hold in holds if hold.until > now), SendPush(kind))


def _hold_for_quiet_hours(policy: Policy, now: float) -> HoldPush:
    return HoldPush(after_quiet_hours(policy, now), "of the quiet hours")


def _hold_for_merging(policy: Policy, history: PushHistory, kind: PushKind) -> HoldPush:
    sent = history.others.get(kind, [])
    gathered = sent[-1] + min(FOLLOW_UP, policy.settle) if sent else 0
    until = max(gathered, _rate_limited_until(sent, _BURST, HOUR, _GAP_AFTER_BURST))
    return HoldPush(until, "such pushes are merged when they come close together")


def _next_free_slot(sent: list[float], cap: int, window: float) -> float:
    return sent[-cap] + window if len(sent) >= cap else 0.0


def _rate_limited_until(sent: list[float], cap: int, window: float, gap: float) -> float:
    """Return when one more may go: at once up to the cap, and beyond it `gap` after the last."""
    return min(_next_free_slot(sent, cap, window), sent[-1] + gap) if sent else 0.0
