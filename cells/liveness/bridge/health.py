"""Raise flags when a bridge stays disconnected from its server, or cannot publish to a peer."""

from collections.abc import Iterator, Sequence

from cells.alerts.alarms import alarms
from cells.alerts.gate.stuck import reporter
from cells.alerts.messages import Check
from cells.alerts.redaction import redact
from cells.liveness.bridge.link import BridgeState
from colony import Context

CHECK_EVERY = 60.0
_CHECKS_BEFORE_A_FLAG = 5
_STABLE_AFTER = 30.0


async def check(node: str, peers: Sequence[str], ctx: Context[BridgeState]) -> None:
    """Emit along the bridge's edges. If it has none, tell the nearest gate, so that no wiring is needed."""
    if not (messages := alarms(ctx, *_checks(node, peers, ctx.state, ctx.now()))):
        return
    graph = await ctx.graph()
    gates = [each.path for each in graph.nodes if each.type == "gate"]
    for message in messages:
        if any(edge.source == ctx.path for edge in graph.edges):
            ctx.emit(message)
        elif gates:
            ctx.tell(reporter(gates, ctx.path), message)


def _checks(node: str, peers: Sequence[str], state: BridgeState, now: float) -> Iterator[Check]:
    # A new connection still counts as down, so that one that keeps dropping is flagged.
    down = state.connected_since is None or 0 <= now - state.connected_since < _STABLE_AFTER
    why = redact(state.trouble or "the connection does not hold")
    summary = f"is cut off from NATS: {why}" if down else "is connected to NATS again"
    yield Check("bridge_down", node, down, f"the bridge of {node} {summary}", patience=_CHECKS_BEFORE_A_FLAG)
    for peer in peers:
        link, known = state.links.get(peer), state.sense.failing.get(f"peer_blocked {peer}")
        if down:  # Nothing new can be learnt of the peer.
            if known and known.flagged:
                yield Check("peer_blocked", peer, True, known.summary)
        elif link and link.trouble and link.staged:
            summary = f"{node} cannot send to {peer}, with {link.staged:,} waiting: {redact(link.trouble)}"
            yield Check("peer_blocked", peer, True, summary, patience=_CHECKS_BEFORE_A_FLAG)
        elif known:
            yield Check("peer_blocked", peer, False, f"{node} can send to {peer} again")
