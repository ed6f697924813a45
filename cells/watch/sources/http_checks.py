"""HTTP checks. httpx is imported on first use, so a watch with no such checks does not load it."""

from functools import cache
from ssl import SSLContext
from typing import Annotated

import anyio
from msgspec import Meta

from cells.alerts.messages import Check, SourceReading
from cells.host import read_limited
from cells.watch.sources.addresses import TIMEOUT, Url, why_failed
from cells.watch.sources.probe import CheckSeverity, Kept

MAX_BODY_BYTES = 8 << 20


class HttpCheck(Url, frozen=True):
    status: Annotated[int, Meta(ge=100, le=599)] | None = None
    """None means any status below 400."""
    contains: str = ""
    severity: CheckSeverity = "warning"


@cache
def _ssl_context() -> SSLContext:
    import httpx

    return httpx.create_ssl_context()


async def get(url: str) -> tuple[int, str]:
    """Return the status and body, or raise `OSError` with the cause.

    Redirects are not followed, so that only the URLs that the owner configured are called.
    """
    import httpx

    try:
        with anyio.fail_after(TIMEOUT):
            async with (
                httpx.AsyncClient(verify=_ssl_context(), timeout=None) as client,
                client.stream("GET", url) as reply,
            ):
                body = await read_limited(reply.aiter_bytes(), MAX_BODY_BYTES)
    except (OSError, httpx.HTTPError) as error:
        raise OSError(why_failed(error)) from None
    if body is None:
        raise OSError(f"its answer is over {MAX_BODY_BYTES >> 20} MiB")
    return reply.status_code, body.decode(errors="replace")


async def look(page: HttpCheck, source: str, kept: Kept, now: float) -> SourceReading:
    try:
        status, text = await get(page.url)
    except OSError as error:
        fault: str | None = f"is down: {error}"
    else:
        fault = f"lacks the text {page.contains!r}" if page.contains not in text else None
        if status != page.status if page.status else status >= 400:
            fault = f"answers with status {status}"
    summary = f"{page.shown} {fault or 'answers'}"
    return SourceReading(
        source, None, [Check("http", page.shown, bool(fault), summary, page.severity, patience=2)]
    )
