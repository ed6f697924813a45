"""The gate's storage: its state, and its tables of incidents and sent alerts."""

from collections.abc import Iterable

from msgspec import Struct, field

from cells.alerts.gate.incident_updates import inherit_history
from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.mute_patterns import Ignored
from cells.alerts.gate.policy import PushHistory
from cells.alerts.messages import RANK, Alert, Flag
from colony import Context, State, Table

_LATEST_INCIDENTS = 2000
_OLDER_OPEN_INCIDENTS = 1000
MAX_INCIDENTS = _LATEST_INCIDENTS + _OLDER_OPEN_INCIDENTS
MAX_ALERTS = 2000
KEPT = (
    f"A gate keeps its last {_LATEST_INCIDENTS:,} incidents and alerts, "
    f"and up to {_OLDER_OPEN_INCIDENTS:,} older incidents that are still open."
)


class Current(Struct):
    key: str
    number: int


class Sent(Struct):
    serial: int
    alert: Alert


class Muted(Struct):
    pattern: str
    until: float


MUTES = Table("mutes", Muted, key="pattern")
IGNORED = Table("ignored", Ignored, key="pattern")
INCIDENTS = Table("incidents", Incident, key="number")
CURRENT = Table("current", Current, key="key")
SENT = Table("sent", Sent, key="serial")


class GateState(State):
    numbers: int = 0
    serials: int = 0
    history: PushHistory = field(default_factory=PushHistory)
    held: dict[int, float] = {}
    """When to apply the policy again to each incident that has, or will have, something to send."""
    digest: list[int] = []
    """The incidents that need a digest."""
    digest_due: float | None = None
    crowded_out: int = 0
    """How many incidents were deleted to make room, before any alert had mentioned them."""
    stuck: dict[str, int] = {}
    """By the key of its incident, the message that a cell is stuck on."""
    ignored: dict[str, Ignored] = {}
    kept: dict[int, int] = {}
    """Open incidents that are older than the latest, each with the rank of its severity."""
    reviewed: float = 0.0
    revision: int = 0
    """Grows with each change of the labels."""
    flags: int = 0
    """How many flags the gate has received."""


class GateStore:
    """Per-turn access to the gate's state and tables."""

    def __init__(self, ctx: Context[GateState]) -> None:
        self.now = ctx.now()
        self.state = ctx.state
        self._ctx = ctx
        self._incidents = ctx.table(INCIDENTS)

    async def get(self, number: int) -> Incident | None:
        if incident := await self._incidents.get(number):
            incident.clamp_times(self.now)
        return incident

    async def load(self, numbers: Iterable[int]) -> list[Incident]:
        return [incident for number in numbers if (incident := await self.get(number))]

    async def all(self) -> list[Incident]:
        return await self._incidents.scan(limit=MAX_INCIDENTS)

    async def current(self, key: str) -> Incident | None:
        row = await self._ctx.table(CURRENT).get(key)
        return await self.get(row.number) if row else None

    async def open(self, flag: Flag, before: Incident | None) -> Incident:
        incident = Incident(await self.next_number(), flag, self.now, self.now)
        if before and await self.get(before.number):
            inherit_history(incident, before, self.now)
            self.put(before)
        self._ctx.table(CURRENT).put(Current(flag.key, incident.number))
        return incident

    def put(self, incident: Incident, again_at: float | None = None) -> None:
        """Save an incident, with the time at which to apply the policy to it again."""
        state, number = self.state, incident.number
        self._incidents.put(incident)
        self._unlist(number)
        if again_at is not None:
            state.held[number] = again_at
        if incident.needs_digest or incident.news:
            state.digest.append(number)

    def amend(self, incident: Incident) -> None:
        """Save a change that does not affect what is sent, or when."""
        self._incidents.put(incident)

    def send(self, alert: Alert) -> None:
        self.state.serials += 1
        sent = self._ctx.table(SENT)
        sent.put(Sent(self.state.serials, alert))
        if self.state.serials > MAX_ALERTS:
            sent.delete(self.state.serials - MAX_ALERTS)
        self._ctx.emit(alert)

    def ignores(self, flag: Flag) -> Ignored | None:
        return next((rule for rule in self.state.ignored.values() if rule.catches(flag)), None)

    def count_ignored(self, rule: Ignored, flag: Flag) -> None:
        rule.flags, rule.last = rule.flags + flag.count, flag.summary[:200]
        self._ctx.table(IGNORED).put(rule)

    async def publish_mutes_and_ignores(self) -> None:
        """Copy the mutes and what is ignored to tables, where `colony status` can read them."""
        mutes, ignored = self._ctx.table(MUTES), self._ctx.table(IGNORED)
        for muted in await mutes.scan():
            mutes.delete(muted.pattern)
        for pattern, until in self.state.history.mutes.items():
            mutes.put(Muted(pattern, until))
        for rule in await ignored.scan():
            ignored.delete(rule.pattern)
        for rule in self.state.ignored.values():
            ignored.put(rule)

    async def next_number(self) -> int:
        """This may delete an incident, so save those that are loaded first."""
        state = self.state
        state.numbers += 1
        if old := await self.get(state.numbers - _LATEST_INCIDENTS):
            if old.number not in state.held and not old.is_open(self.now):
                await self._delete(old)
            else:
                state.kept[old.number] = RANK[old.severity]
        if len(state.kept) > _OLDER_OPEN_INCIDENTS:
            for least in await self.load([min(state.kept, key=state.kept.__getitem__)]):
                await self._delete(least)
        return state.numbers

    async def delete_if_done(self, incident: Incident) -> None:
        """Delete an old incident that was kept only because it was open, once it no longer is."""
        listed = incident.number in self.state.held or incident.number in self.state.digest
        if incident.number in self.state.kept and not (listed or incident.is_open(self.now)):
            await self._delete(incident)

    async def _delete(self, incident: Incident) -> None:
        self.state.crowded_out += incident.number in self.state.digest
        self.state.kept.pop(incident.number, None)
        self._unlist(incident.number)
        self._incidents.delete(incident.number)
        row = await self._ctx.table(CURRENT).get(incident.flag.key)
        if row and row.number == incident.number:
            self._ctx.table(CURRENT).delete(row.key)

    def _unlist(self, number: int) -> None:
        self.state.held.pop(number, None)
        if number in self.state.digest:
            self.state.digest.remove(number)
