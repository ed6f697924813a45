"""The page's own panels: KV slots, traces, held messages, dead letters and the mutation log."""

from collections.abc import Iterator, Sequence

import anyio
import msgspec

from colony.graph import Graph
from colony.ledger.views import Hop, addressee
from colony.llm import metrics as models
from colony.messages import Envelope
from colony.page import Badge, Bar, Block, Entry, Link, Record, Time, Value, Verbatim

LATEST = 12
MAX_HOPS = 200
_PATIENCE = 0.5


def kv_slots(graph: Graph) -> Iterator[Entry]:
    for number, model in enumerate(models.loaded()):
        size = model.size
        rows = [
            (index, _holder(slot.lane, graph), Bar(slot.tokens, size.tokens_per_slot, f"{slot.tokens:,}"))
            for index, slot in enumerate(model.slots)
        ]
        share = sum(slot.tokens for slot in model.slots) / (size.slots * size.tokens_per_slot)
        mebibytes = size.kv_bytes_per_slot / 2**20
        note = f"{size.tokens_per_slot:,} tokens and {mebibytes:,.1f} MiB a slot"
        block = Block("", ("Slot", "Lane", "Tokens held"), rows)
        name = model.name.rpartition("/")[2]
        yield Entry(str(number), Badge(f"{share:.0%} used"), name, note, blocks=[block], opened=True)


def _holder(lane: str | None, graph: Graph) -> str:
    cell, _, name = (lane or "").partition("/")
    node = graph.by_id.get(int(cell)) if cell.isdecimal() else None
    return f"{node.path} · {name}" if node else lane or "none"


async def trace(record: Record, number: int | None) -> list[Entry]:
    """Show the trace that was asked for, or else the newest in which one cell wrote to another."""
    firsts, hops = list[Envelope](), list[Hop]()
    # One trace may run through the whole ledger, and the page asks again every two seconds.
    with anyio.move_on_after(_PATIENCE if number is None else 10 * _PATIENCE) as search:
        if number is not None:
            hops = await record.ledger.trace(number, limit=MAX_HOPS + 1)
        firsts = await record.ledger.recent_traces(limit=LATEST)
        for first in firsts if number is None else ():
            hops = max(hops, await record.ledger.trace(first.trace, limit=MAX_HOPS + 1), key=len)
            if len({hop.envelope.target for hop in hops}) > 1:
                break
    if search.cancelled_caught and not hops:
        return [Entry("slow", Badge("not read", "warn"), "It takes too long to find; use `colony trace`")]
    return list(_trace_entries(number, hops, firsts))


def _trace_entries(number: int | None, hops: Sequence[Hop], firsts: Sequence[Envelope]) -> Iterator[Entry]:
    if hops:
        first, more = hops[0], f"; the first {MAX_HOPS} hops" * (len(hops) > MAX_HOPS)
        told = [_row(hop, first.at) for hop in hops[:MAX_HOPS]]
        block = Block("", ("After", "Message", "From → to", "Turn", "Body"), told)
        title, note = f"Trace {first.envelope.trace}", f"began with {first.envelope.hop['route']}{more}"
        yield Entry("shown", Badge(f"{len(told)} hops"), title, note, first.at, [block], opened=True)
    elif number is not None:
        yield Entry("shown", Badge("missing", "warn"), f"There is no trace {number}")
    if firsts:
        rows = [(_link(x.trace), str(x.hop["route"]), _way(x)) for x in firsts]
        yield Entry(
            "latest",
            Badge("list"),
            "The latest traces",
            blocks=[Block("", ("Trace", "Message", "From → to"), rows)],
        )


def _row(hop: Hop, began: float) -> Sequence[Value]:
    fate: dict[str, Value] = {
        "handled": f"{(hop.seconds or 0) * 1000:,.1f} ms",
        "dead": Badge(hop.code or "dead", "bad"),
        "dropped": Badge("dropped"),
        "waiting": Badge("waiting", "warn"),
    }
    after, route = f"{hop.at - began:.3f} s", str(hop.envelope.hop["route"])
    return after, route, _way(hop.envelope), fate[hop.outcome], _json(hop.body, 200)


async def held(record: Record) -> list[Entry]:
    entries = []
    for x in sorted(await record.ledger.held(), key=lambda x: not x.stuck_since):
        facts: list[Sequence[Value]] = [
            ("Failed attempts", x.attempts),
            *([("Next attempt", Time(x.next_attempt))] if x.next_attempt else ()),
            ("Waiting mail", x.waiting),
            ("Try it now", Verbatim(f"colony stuck --retry {x.id}")),
            ("Give up on it", Verbatim(f"colony stuck --give-up {x.id}")),
        ]
        badge = Badge("stuck", "bad") if x.stuck_since else Badge("retrying", "warn")
        title = f"{addressee(x.path, x.key)}: {x.type}"
        entries.append(Entry(str(x.id), badge, title, x.cause, x.stuck_since, [Block("", (), facts)]))
    return entries


async def dead_letters(record: Record) -> list[Entry]:
    entries = []
    for x in reversed(await record.ledger.dead_letters(limit=LATEST)):
        facts: list[Sequence[Value]] = [
            ("Trace", _link(x.envelope.trace)),
            ("Cause", Verbatim(x.detail[-3000:])),
            ("Body", _json(x.body, 1000)),
            ("Run it again", Verbatim(f"colony dead-letters --retry {x.id}")),
        ]
        title = f"{x.envelope.hop['route']}: {_way(x.envelope)}"
        entries.append(Entry(str(x.id), Badge(x.code, "bad"), title, "", x.at, [Block("", (), facts)]))
    return entries


async def mutations(record: Record) -> list[Entry]:
    entries = []
    for x in reversed(await record.ledger.mutations(limit=LATEST)):
        faults = [(each["code"], each["place"], each["message"]) for each in x.details[:10]]
        blocks = [Block("Faults", ("Code", "Place", "Cause"), faults)] if faults else []
        blocks.append(Block("", (), [("Digest", Verbatim(x.digest)), ("Body", Verbatim(x.body))]))
        badge = Badge(x.error_code, "bad") if x.error_code else Badge("committed", "good")
        entries.append(
            Entry(
                str(x.id), badge, f"Mutation {x.id} by {x.requester}", f"revision {x.revision}", x.at, blocks
            )
        )
    return entries


def _way(envelope: Envelope) -> str:
    return f"{envelope.sender or 'outside'} → {addressee(envelope.target, envelope.key) or 'nowhere'}"


def _link(number: int) -> Link:
    return Link(str(number), {"trace": number})


def _json(body: object, width: int) -> Verbatim:
    text = msgspec.json.encode(body).decode()
    return Verbatim(text if len(text) <= width else f"{text[:width]}…")
