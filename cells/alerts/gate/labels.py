"""Labels: the operator's commands mark a kind of line as trouble or noise, and the council learns from it."""

from collections.abc import Iterable

from msgspec import Struct

from cells.alerts.gate.store import GateState
from cells.alerts.messages import Flag, changed, summary_without_host
from colony import Context, Message, Table

MAX_LABELS = 500
MAX_LABELS_PER_COMMAND = 20


class Label(Struct, frozen=True):
    name: str
    """Identifies the fact that it labels."""
    text: str
    trouble: bool
    firm: bool
    """It comes from `mattered` or `ignore`. An `ack` says less: the operator may only want quiet."""
    order: str
    at: float
    flag: Flag | None = None
    """Kept for a line that mattered and that the sentinel will not flag again."""


class Relabelled(Message):
    """Tells a council that the operator has said that something mattered, or has taken that back."""


LABELS = Table("labels", Label, key="name")


def name_of(flag: Flag) -> str:
    return f"{flag.key} {flag.fact_name}"[:900]


async def add_labels(
    ctx: Context[GateState], flags: Iterable[Flag], order: str, *, trouble: bool, firm: bool
) -> list[Label]:
    """Label the flags, and return the labels that were added.

    A firm label replaces any other for its fact. Over the limit, weak labels go first, then the oldest.
    """
    table, given = ctx.table(LABELS), []
    known = {label.name: label async for label in table}
    for flag in list(flags)[-MAX_LABELS_PER_COMMAND:]:
        name = name_of(flag)
        is_followed = firm and trouble and flag.kind in ("new_error", "new_template")
        kept = changed(flag, quotes=[]) if is_followed else None
        if firm or name not in known:
            known[name] = Label(name, summary_without_host(flag)[:240], trouble, firm, order, ctx.now(), kept)
            table.put(known[name])
            given.append(known[name])
            ctx.state.revision += 1
    for label in sorted(known.values(), key=lambda x: (x.firm, x.at))[:-MAX_LABELS]:
        table.delete(label.name)
    return given


async def remove_labels(ctx: Context[GateState], order: str) -> bool:
    """Remove the labels that a command added, and return whether there were any."""
    table = ctx.table(LABELS)
    given = [label async for label in table if label.order == order]
    for label in given:
        table.delete(label.name)
        ctx.state.revision += 1
    return bool(given)


async def tell_councils(ctx: Context[GateState], *messages: Message) -> None:
    graph = await ctx.graph()
    senders = {edge.source for edge in graph.edges if edge.target == ctx.path}
    for node in graph.nodes:
        if node.type == "council" and node.path in senders:
            for message in messages:
                ctx.tell(node.path, message)
