"""The request headers that go with a message. No I/O."""

import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from colony.runtime.idempotency import checked_name

EVENT_STREAM = "text/event-stream"

_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')
_ZERO_QUALITY = re.compile(r";\s*q=0(\.0*)?\s*(;|$)")

# From W3C Trace Context. A later version of traceparent may have more fields.
_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-[!-+\--~]{0,200})?"
)
_STATE_MEMBER = re.compile(r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -+\--<>-~]{1,256}")
_MAX_STATE_MEMBERS = 32
_MAX_STATE_CHARACTERS = 2048


def idempotency_key(headers: Headers) -> str | None:
    """Accept the key quoted, as the IETF draft specifies, or unquoted, as most clients send it."""
    if not (given := headers.getlist("idempotency-key")):
        return None
    try:
        if len(given) > 1:
            raise ValueError("it is given more than once")
        text = given[0].encode("latin-1").decode().strip(" \t")
        if text.startswith('"'):
            if not (quoted := _QUOTED.fullmatch(text)):
                raise ValueError(f"{text!r:.80} begins with a quote, but is not a valid quoted string")
            text = re.sub(r"\\(.)", r"\1", quoted[1])
        return checked_name(text)
    except ValueError as error:
        raise HTTPException(400, f"in the header Idempotency-Key: {error}") from None


def trace_context(headers: Headers) -> dict[str, str]:
    """Return the W3C trace headers. Malformed ones are dropped, because tracing must not fail a request."""
    parent = ",".join(headers.getlist("traceparent")).strip(" \t")
    if not (found := _TRACEPARENT.fullmatch(parent)) or (found[1] == "00" and found[2]):
        return {}
    members = [x for each in ",".join(headers.getlist("tracestate")).split(",") if (x := each.strip(" \t"))]
    state = ",".join(members)
    fits = 0 < len(members) <= _MAX_STATE_MEMBERS and len(state) <= _MAX_STATE_CHARACTERS
    if fits and all(map(_STATE_MEMBER.fullmatch, members)):
        return {"traceparent": parent, "tracestate": state}
    return {"traceparent": parent}


def wants_events(headers: Headers) -> bool:
    accepted = ",".join(headers.getlist("accept")).lower().split(",")
    return any(x.partition(";")[0].strip() == EVENT_STREAM and not _ZERO_QUALITY.search(x) for x in accepted)
