"""Which messages may cross a bridge, and the headers that a crossing adds. No I/O."""

from cells.liveness.bridge.wire import MAX_BODY_BYTES, MAX_CROSSINGS, Headers

PEER, WAY_BACK, CROSSINGS = "peer", "peer_way_back", "peer_crossings"

# The runtime's own types. A relay that is wired to the door would pass a Proposal on as a local one.
_RESERVED = {"Started", "Tune", "Proposal", "Answered", "DiskAlarm", "StuckAlarm"}


def why_cannot_cross(route: str, body: bytes, context: Headers) -> str | None:
    if route in _RESERVED or route.startswith("_") or not route.isidentifier():
        return f"a {route!r} never crosses a bridge"
    if len(body) > MAX_BODY_BYTES:
        return too_large(route, body)
    if _crossings(context) >= MAX_CROSSINGS:
        return f"its trace has crossed bridges {MAX_CROSSINGS} times; look for a loop between the nodes"
    return None


def too_large(what: str, body: bytes) -> str:
    return f"this {what} takes {len(body):,} bytes, and a bridge carries at most {MAX_BODY_BYTES:,}"


def with_peer_headers(context: Headers, peer: str, origin: str | None = None) -> Headers:
    """Return the headers of what has come from `peer`. With `origin`, add a return route for emissions."""
    stamps: Headers = {PEER: peer, CROSSINGS: _crossings(context) + 1}
    if origin is not None:
        stamps[WAY_BACK] = f"{context.get(WAY_BACK, '')}\n{peer} {origin}"
    return context | stamps


def return_route(context: Headers) -> tuple[str, str, Headers]:
    """Return the peer and the cell that this trace last came from, and its headers as they were there."""
    earlier, _, last = str(context.get(WAY_BACK, "")).rpartition("\n")
    peer, _, origin = last.partition(" ")
    before = {name: value for name, value in context.items() if name != WAY_BACK}
    return peer, origin, before | ({WAY_BACK: earlier} if earlier else {})


def _crossings(context: Headers) -> int:
    count = context.get(CROSSINGS, 0)
    return min(max(count, 0), MAX_CROSSINGS) if isinstance(count, int) else 0
