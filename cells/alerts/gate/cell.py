"""The gate cell: the only cell that may alert the operator. Handles flags and the operator's commands."""

from typing import Annotated

from msgspec import Meta, field

from cells.alerts.gate import incident_updates, stuck
from cells.alerts.gate.council_queries import CountFlags, Recall, RecalledIncidents, recall
from cells.alerts.gate.council_scores import CauseRating, score_cause, score_verdicts, why_no_cause
from cells.alerts.gate.dispatch import Review, review
from cells.alerts.gate.formatting import full_text
from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.labels import Label, Relabelled, add_labels, remove_labels, tell_councils
from cells.alerts.gate.mute_patterns import MAX_PATTERN, Ignored, as_pattern
from cells.alerts.gate.policy import Policy
from cells.alerts.gate.quiet_hours import hours_of_day, time_of_day, zone_named
from cells.alerts.gate.store import SENT, GateState, GateStore
from cells.alerts.incident_keys import source_key
from cells.alerts.messages import Alert, Explained, Finding, Flag, Ping, Recovered, changed
from cells.text import short_line
from colony import Cell, Context, DiskAlarm, Message, Started, StuckAlarm, Supervision, handler, seconds
from colony.paths import seen_from

MAX_MUTES = 100
MAX_IGNORED = 500
Cap = Annotated[int, Meta(ge=1, le=1000)]


class Ack(Message):
    """Acknowledge an incident. It alerts again only for a new or more severe fact, or when it recovers."""

    number: int
    cause: CauseRating | None = None
    """The operator's rating of the cause that it shows."""


class Ignore(Message):
    """Treat flags that match a pattern as noise, until this is undone."""

    pattern: str
    undo: bool = False


class Mattered(Message):
    """This incident was real trouble, so the council should raise similar lines."""

    number: int
    undo: bool = False


class Mute(Message):
    """Hold alerts that match a pattern for a time. 0 seconds ends the mute."""

    pattern: str
    seconds: float


class Tell(Message):
    """Send an incident's full text to the sinks."""

    number: int


class Show(Message):
    """Ask for the full text of an incident or a digest. Nothing is sent."""

    number: int


class Gate(Cell):
    """Decides what reaches the operator, and when."""

    daily_cap: Cap = 5
    critical_cap: Cap = 3
    quiet_hours: str | None = None
    time_zone: str | None = None
    digest_at: str = "09:00"
    settle: str = "2m"
    deputies: Annotated[list[str], Meta(max_length=10)] = field(default_factory=list)
    """Cells that may forward the operator's commands, such as a chat bridge."""
    report_stuck: bool = True
    """Whether a cell that is stuck on a message is an incident."""

    emits = (Alert,)
    guarded = True
    # A critical alert may be next in line, so a message that fails or hangs soon becomes a dead letter.
    supervision = Supervision(retry_for=30, rest=5, timeout=120)

    def __post_init__(self) -> None:
        if self.policy().settle > 86400:
            raise ValueError("settle may be at most a day")

    def policy(self) -> Policy:
        quiet = hours_of_day(self.quiet_hours) if self.quiet_hours else None
        timing = seconds(self.settle), time_of_day(self.digest_at), quiet, zone_named(self.time_zone)
        return Policy(self.daily_cap, self.critical_cap, *timing)

    @handler
    async def flagged(self, flag: Flag, ctx: Context[GateState]) -> None:
        store = GateStore(ctx)
        ctx.state.flags += flag.count > 0
        if (rule := store.ignores(flag)) and not rule.flags:
            await _label_as_noise(rule, [flag], ctx)
        if incident := await _add_to_incident(store, flag):
            await self._save(incident, ctx)

    @handler
    async def judged(self, finding: Finding, ctx: Context[GateState]) -> None:
        store = GateStore(ctx)
        if store.ignores(finding.flag):
            return
        incident = await store.current(finding.flag.key)
        # A flag from the patrol, or one that keeps recurring, reaches the gate only inside its finding.
        is_news = finding.reopened or finding.own
        if incident is None or incident.fact_of(finding.flag) is None or is_news:
            incident = await _add_to_incident(store, finding.flag)
        if incident:
            incident_updates.add_finding(incident, finding, store.now)
            await self._save(incident, ctx)

    @handler
    async def explained(self, news: Explained, ctx: Context[GateState]) -> None:
        """The council's tunables affect this message, so it must not trigger a review."""
        store = GateStore(ctx)
        incident = await store.current(news.flag.key)
        if incident and (finding := incident.finding) and finding.is_about(news.flag):
            cost = {"tokens": finding.tokens + news.tokens, "seconds": finding.seconds + news.seconds}
            incident.finding = changed(finding, investigation=news.investigation, **cost)
            store.amend(incident)

    @handler
    async def recovered(self, recovery: Recovered, ctx: Context[GateState]) -> None:
        if incident := await GateStore(ctx).current(recovery.key):
            incident_updates.add_recovery(incident, recovery, ctx.now())
            await self._save(incident, ctx)

    @handler
    async def _disk(self, alarm: DiskAlarm, ctx: Context[GateState]) -> None:
        key, now = source_key(alarm.path, "own disk"), ctx.now()
        if alarm.full:
            said = f"the disk of {alarm.path} is full, and the watch is paused until there is room"
            flag = Flag(alarm.path, 0, now, "disk_full", "colony", "critical", key, said, [], "alert")
            await self.flagged(changed(flag, lasting=True), ctx)
        else:
            await self.recovered(Recovered(key, now, "there is room again, and the watch goes on", True), ctx)

    @handler
    async def _stuck(self, alarm: StuckAlarm, ctx: Context[GateState]) -> None:
        known, key, now = ctx.state.stuck, stuck.stuck_key(alarm.path), ctx.now()
        if not alarm.stuck:
            # Match by message too, since the mail may have moved to a cell with another path.
            for each in [x for x, envelope in known.items() if x == key or envelope == alarm.envelope]:
                del known[each]
                incident = await GateStore(ctx).current(each)
                lost = alarm.dead_letter and incident is not None and incident.told is not None
                if lost:
                    await self.flagged(stuck.dead_letter_flag(alarm, now), ctx)
                await self.recovered(stuck.recovery_for(alarm, each, now, with_cause=not lost), ctx)
        elif self.report_stuck:
            graph = await ctx.graph()
            gates = stuck.gates_of(graph, ctx.path)
            if stuck.reporter(gates, alarm.path) == ctx.path:
                known[key], flag = alarm.envelope, stuck.flag_for(alarm, now)
                if alarm.path in stuck.sinks_of(graph, gates):
                    await self._sink_stuck(flag, ctx)
                else:
                    await self.flagged(flag, ctx)

    async def _sink_stuck(self, flag: Flag, ctx: Context[GateState]) -> None:
        """A sink may get stuck on the alert that says it was stuck. Sending another would loop for ever."""
        store = GateStore(ctx)
        last = await store.current(flag.key)
        if not (last and last.closed and store.now - last.changed_at < stuck.SINK_ECHO_SECONDS):
            await self.flagged(flag, ctx)
        elif incident := await _add_to_incident(store, changed(flag, floor="digest")):
            incident.unreported = 0
            incident.note(store.now, f"not sent, because this sink was stuck in incident {last.number} too")
            store.put(incident)

    @handler
    async def ack(self, command: Ack, ctx: Context[GateState]) -> str | None:
        """Return None, or why it is refused, as all commands do. A merged push's number acks all in it."""
        if refusal := self._refusal(ctx):
            return refusal
        store = GateStore(ctx)
        incidents = await store.load([command.number])
        if not incidents and (push := await _find_sent_alert(ctx, command.number)):
            current = [await store.current(key) for key in push.keys]
            incidents = [each for each in current if each and each.number < push.number]
        if command.cause and incidents:
            if refusal := why_no_cause(command.number, incidents):
                return refusal
            await score_cause(ctx, incidents[0], command.cause)
        if told := [each.flag for each in incidents if each.told and not each.drill]:
            labels = await add_labels(ctx, told, f"ack {command.number}", trouble=True, firm=False)
            await score_verdicts(ctx, labels, incidents)
        for incident in incidents:
            incident.acknowledge(store.now)
            store.put(incident, store.now)
        await review(self.policy(), ctx)
        return None if incidents else _no_such_incident(command.number)

    @handler
    async def mattered(self, command: Mattered, ctx: Context[GateState]) -> str | None:
        store, name = GateStore(ctx), f"mattered {command.number}"
        if refusal := self._refusal(ctx):
            return refusal
        if command.undo:
            await tell_councils(ctx, Relabelled())
            return (
                None
                if await remove_labels(ctx, name)
                else f"you have not said that {command.number} mattered"
            )
        if (incident := await store.get(command.number)) is None:
            return _no_such_incident(command.number)
        if rule := store.ignores(incident.flag):
            return f"that incident is ignored; first undo that with `colony ignore {rule.pattern!r} --off`"
        labels = await add_labels(ctx, [incident.flag], name, trouble=True, firm=True)
        await score_verdicts(ctx, labels, [incident])
        await tell_councils(ctx, Relabelled())
        incident.note(store.now, "the operator says that it mattered")
        store.put(incident, store.now)
        await review(self.policy(), ctx)
        return None

    @handler
    async def recall(self, query: Recall, ctx: Context[GateState]) -> RecalledIncidents:
        """Only the gate's own hive may read this."""
        hive = ctx.path.rpartition("/")[0]
        return (
            await recall(query, ctx) if (ctx.sender or "").rpartition("/")[0] == hive else RecalledIncidents()
        )

    @handler
    async def count_flags(self, _: CountFlags, ctx: Context[GateState]) -> int:
        """A council cannot see its own mailbox, and learns here that a flag waits in it."""
        return ctx.state.flags

    @handler
    async def mute(self, command: Mute, ctx: Context[GateState]) -> str | None:
        store, history, pattern = GateStore(ctx), ctx.state.history, as_pattern(command.pattern)
        history.forget(store.now)
        if refusal := self._refusal(ctx):
            return refusal
        if not 0 < len(pattern) <= MAX_PATTERN or not 0 <= command.seconds <= 366 * 86400:
            return f"a mute has a pattern of 1 to {MAX_PATTERN} characters, and lasts at most 366 days"
        if not command.seconds and pattern not in history.mutes:
            return f"{command.pattern!r} is not muted; muted are: {', '.join(history.mutes) or 'none'}"
        if pattern not in history.mutes and len(history.mutes) >= MAX_MUTES:
            return f"there may be at most {MAX_MUTES} mutes; lift one with --off"
        history.mutes[pattern] = store.now + command.seconds
        await store.publish_mutes_and_ignores()
        await review(self.policy(), ctx, everything=True)
        return None

    @handler
    async def ignore(self, command: Ignore, ctx: Context[GateState]) -> str | None:
        store, rules, pattern = GateStore(ctx), ctx.state.ignored, as_pattern(command.pattern)
        if refusal := self._refusal(ctx):
            return refusal
        if command.undo:
            if rules.pop(pattern, None) is None:
                return f"{command.pattern!r} is not ignored; `colony ignore` lists what is"
        elif not 0 < len(pattern) <= MAX_PATTERN:
            return f"a pattern has 1 to {MAX_PATTERN} characters"
        elif not any(character.isalnum() for character in pattern):
            return f"{command.pattern!r} would match nearly everything; `colony mute` does that for a time"
        elif pattern not in rules and len(rules) >= MAX_IGNORED:
            return f"at most {MAX_IGNORED} patterns may be ignored; undo one with --off"
        elif not pattern.isdecimal():
            rules.setdefault(pattern, Ignored(pattern, store.now))
        elif len(pattern) < 19 and (named := await store.get(int(pattern))):
            facts = {fact.flag.fact_name: fact.flag.severity for fact in named.facts}
            rules[pattern] = Ignored(pattern, store.now, named.flag.key, facts, last=named.flag.summary[:200])
        else:
            return f"there is no incident {pattern}; to match a number in a line, give a word with it"
        await store.publish_mutes_and_ignores()
        incidents = await store.all()
        if command.undo:
            await remove_labels(ctx, f"ignore {pattern}")
        else:
            flags = [fact.flag for x in incidents for fact in x.facts]
            await score_verdicts(ctx, await _label_as_noise(rules[pattern], flags, ctx), incidents)
        for incident in incidents:
            if incident_updates.apply_ignore_rules(
                incident, lambda flag: store.ignores(flag) is not None, store.now
            ):
                store.put(incident, store.now)
        await review(self.policy(), ctx)
        return None

    @handler
    async def tell(self, command: Tell, ctx: Context[GateState]) -> str | None:
        store = GateStore(ctx)
        incident = await store.get(command.number)
        if (refusal := self._refusal(ctx)) or incident is None:
            return refusal or _no_such_incident(command.number)
        teaser, text = short_line(incident.flag.summary), full_text(incident, self.policy().zone)
        store.send(Alert(incident.number, store.now, "reply", teaser, text))
        return None

    @handler
    async def show(self, command: Show, ctx: Context[GateState]) -> str:
        if refusal := self._refusal(ctx):
            return refusal
        if incident := await GateStore(ctx).get(command.number):
            return f"{short_line(incident.flag.summary)}\n{full_text(incident, self.policy().zone)}"
        alert = await _find_sent_alert(ctx, command.number)
        return f"{alert.teaser}\n{alert.text}" if alert else _no_such_incident(command.number)

    @handler
    async def ping(self, _: Ping) -> None:
        pass

    @handler
    async def _started(self, _: Started, ctx: Context[GateState]) -> None:
        await review(self.policy(), ctx, everything=True)

    @handler
    async def _review(self, _: Review, ctx: Context[GateState]) -> None:
        await review(self.policy(), ctx)

    async def _save(self, incident: Incident, ctx: Context[GateState]) -> None:
        GateStore(ctx).put(incident, 0.0)
        await review(self.policy(), ctx)

    def _refusal(self, ctx: Context[GateState]) -> str | None:
        if ctx.sender in (None, *(seen_from(ctx.path, x) for x in self.deputies)):
            return None
        return f"only the operator gives the gate orders, and {ctx.sender} is a cell"


async def _add_to_incident(store: GateStore, flag: Flag) -> Incident | None:
    """Add a flag to its incident. An ignored flag is only counted, but a lasting one is kept for an undo."""
    if rule := store.ignores(flag):
        store.count_ignored(rule, flag)
        if not flag.lasting:
            return None
    incident = await store.current(flag.key)
    if incident and incident_updates.is_late_copy(incident, flag, store.now):
        return None
    if incident is None or not incident_updates.belongs_to(incident, flag, store.now):
        incident = await store.open(flag, incident)
    incident_updates.add_flag(incident, flag, store.now, ignored=rule is not None)
    if flag.ended:
        incident_updates.add_recovery(incident, flag.ended, store.now)
    return incident


async def _label_as_noise(rule: Ignored, flags: list[Flag], ctx: Context[GateState]) -> list[Label]:
    meant = list(filter(rule.is_about_the_line, flags))
    return await add_labels(ctx, meant, f"ignore {rule.pattern}", trouble=False, firm=True) if meant else []


async def _find_sent_alert(ctx: Context[GateState], number: int) -> Alert | None:
    async for sent in ctx.table(SENT):
        if sent.alert.number == number:
            return sent.alert
    return None


def _no_such_incident(number: int) -> str:
    return f"there is no incident {number}; `colony status --all` lists them"
