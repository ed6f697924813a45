"""The council's queries to the gate: past incidents, and the operator's labels."""

from msgspec import Struct

from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.labels import LABELS, Label
from cells.alerts.gate.mute_patterns import normal
from cells.alerts.gate.store import GateState, GateStore
from cells.alerts.messages import Finding, Observation, summary_without_host
from colony import Context, Message

MAX_PAST = 3


class Recall(Message):
    key: str
    """The key of the current incident, which is left out of the answer."""
    words: str = ""
    """If set, find any incidents with these words instead of the earlier incidents of `key`."""
    revision: int | None = None
    """The revision of the labels that the caller already has. None asks for no labels."""
    causes: bool = True
    """Whether past incidents come with their causes."""


class CountFlags(Message):
    at: float
    """Makes each ask unique, so that a retried turn does not get a recorded answer."""


class RecalledIncidents(Struct, frozen=True):
    past: list[Observation] = []
    """Latest first."""
    finding: Finding | None = None
    """The last finding of the current incident."""
    labels: list[Label] | None = None
    """None if they have not changed."""
    revision: int = 0


async def recall(query: Recall, ctx: Context[GateState]) -> RecalledIncidents:
    store, past = GateStore(ctx), list[Incident]()
    last = current = await store.current(query.key)
    if words := normal(query.words[:200]).split():
        others = (x for x in reversed(await store.all()) if not (current and x.number == current.number))
        past = [x for x in others if all(word in normal(x.flag.summary) for word in words)][:MAX_PAST]
    else:
        while len(past) < MAX_PAST and last and last.follows and (last := await store.get(last.follows)):
            past.append(last)
    revision = ctx.state.revision
    labels = None if query.revision in (None, revision) else [label async for label in ctx.table(LABELS)]
    seen = [_observed(each, query.causes) for each in past]
    return RecalledIncidents(seen, current.finding if current else None, labels, revision)


def _observed(incident: Incident, with_cause: bool) -> Observation:
    flag, notes = incident.flag, [f"incident {incident.number}"]
    found = incident.finding and incident.finding.investigation
    notes += [f"likely cause: {found.cause.text}"] if with_cause and found and found.cause else []
    notes += [f"over: {incident.recovered.summary}"] if incident.recovered else []
    return Observation(
        flag.at,
        flag.file or flag.source,
        flag.line,
        summary_without_host(flag)[:200],
        "; ".join(notes)[:300],
        flag.host,
    )
