"""The gate's review: sends the pushes and the digest that are due, and sets the timer for the next."""

from typing import get_args

from cells.alerts.gate import push_text
from cells.alerts.gate.incidents import HANDED_ON, Incident
from cells.alerts.gate.policy import (
    Defer,
    HoldPush,
    Policy,
    PushKind,
    SendPush,
    after_quiet_hours,
    decide,
    may_remind_early,
    room_for_warnings,
)
from cells.alerts.gate.quiet_hours import next_time
from cells.alerts.gate.store import GateState, GateStore
from cells.text import moment
from colony import Context, Message

_SECONDS_AFTER_A_FAILED_REVIEW = 300.0
_SOON = 900.0


class Review(Message):
    """The gate's own timer."""


async def review(policy: Policy, ctx: Context[GateState], *, everything: bool = False) -> None:
    store = GateStore(ctx)
    state, now = store.state, store.now
    if now < state.reviewed:  # The clock has been set back.
        everything, state.digest_due = True, None
    state.reviewed = now
    state.history.forget(now)
    due = [number for number, at in state.held.items() if at <= now or everything]
    ready: dict[PushKind, list[int]] = {kind: [] for kind in get_args(PushKind)}
    for incident in await store.load(due):
        if kind := _apply_policy(policy, store, incident):
            ready[kind].append(incident.number)
    if ready["reminder"]:
        waiting = await store.load(number for number, at in list(state.held.items()) if at > now)
        ready["reminder"] += [x.number for x in waiting if may_remind_early(state.history, x, now)]
    for kind, numbers in ready.items():
        if numbers:
            await _push(policy, store, kind, numbers)
    if state.digest_due is not None and after_quiet_hours(policy, max(state.digest_due, now)) <= now:
        state.digest_due = None
        await _digest(policy, store)
    _set_timer(policy, ctx)


def _apply_policy(policy: Policy, store: GateStore, incident: Incident) -> PushKind | None:
    """Save the incident with its next time, and return the kind of push that is due now."""
    now = store.now
    while True:
        match decide(policy, store.state.history, incident, now):
            case Defer(facts, reason):
                incident.leave_to_digest(facts, now, reason)
            case SendPush(kind):
                store.put(incident, now)
                return kind
            case HoldPush(until, reason):
                if reason:
                    incident.note(now, f"held until {moment(until, policy.zone)}, because {reason}")
                store.put(incident, until)
                return None
            case None:
                store.put(incident)
                return None


async def _push(policy: Policy, store: GateStore, kind: PushKind, numbers: list[int]) -> None:
    state, now = store.state, store.now
    number = numbers[0] if len(numbers) == 1 else await store.next_number()
    if not (incidents := await store.load(numbers)):
        return
    lost = state.crowded_out if len(numbers) > 1 and kind == "critical" else 0
    alert = push_text.push_of(kind, number, incidents, lost, now, policy.zone)
    if kind == "cap":
        alert = push_text.cap_notice(alert, policy, room_for_warnings(policy, state.history))
    store.send(alert)
    if not all(incident.drill for incident in incidents):
        state.history.record(kind, alert.severity == "critical", now)
    how = f"{HANDED_ON} as {'a reminder' if kind == 'reminder' else alert.severity}"
    for incident in incidents:
        incident.mark_sent(now, how if len(numbers) == 1 else f"{how}, in push {number}")
        _apply_policy(policy, store, incident)


async def _digest(policy: Policy, store: GateStore) -> None:
    """Send a digest of the incidents that need one, and of every open incident."""
    state, now = store.state, store.now

    def may_list(incident: Incident) -> bool:
        # Leave out one whose recovery is waiting: it may fail again, and "over" would be the last message.
        settling = incident.told and not incident.closed and not incident.is_open(now) and incident.recovered
        pushed_soon = incident.news and state.held.get(incident.number, now) <= now + _SOON
        if settling or pushed_soon:
            return False
        return state.history.muted_until(incident, incident.news or incident.facts) <= now

    if not state.crowded_out and not any(map(may_list, await store.load(state.digest))):
        return
    number, called = await store.next_number(), set(state.digest)
    incidents = await store.all()
    new = [x for x in incidents if x.number in called and may_list(x)]
    still_open = [x for x in incidents if x.number not in called and x.is_open(now) and not x.drill]
    store.send(push_text.digest_of(number, new, still_open, state.crowded_out, now))
    state.crowded_out = 0
    for incident in new:
        incident.mark_digested(now, f"{HANDED_ON} in digest {number}")
        _apply_policy(policy, store, incident)
    for incident in incidents:
        await store.delete_if_done(incident)


def _set_timer(policy: Policy, ctx: Context[GateState]) -> None:
    state, now = ctx.state, ctx.now()
    times = list(state.held.values())
    if state.digest or state.crowded_out:
        state.digest_due = state.digest_due or next_time(policy.digest_at, policy.zone, now)
        times.append(after_quiet_hours(policy, max(state.digest_due, now)))
    else:
        state.digest_due = None
    if times:
        # A review that succeeds replaces the timer, so it repeats only after one that failed.
        ctx.schedule(Review(), after=min(times) - now, every=_SECONDS_AFTER_A_FAILED_REVIEW, key="review")
    else:
        ctx.unschedule("review")
